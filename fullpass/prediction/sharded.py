"""`predict --runner`: one Beam job, each of whose tasks answers a piece of the input and writes one shard."""

import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from etl.predict.inputs import POSITIONS, NewRows
from etl.predict.sequence_pieces import Piece, StagedRows, stage_rows
from etl.read.read_tasks import ReadPlan, ReadTask, TaskId, expected_tasks, most_tasks
from etl.stages.look_up import LookUp
from etl.stages.predict import answerer_of
from etl.stages.read import Divide, Start
from etl.stages.sequences import CutSequences
from fullpass.prediction.mask_files import MaskFiles
from fullpass.prediction.outputs import working_folder, writer_for
from fullpass.prediction.plan import Prediction, export_to_predict_with
from fullpass.prediction.protection import refuse_harmful_output
from fullpass_common.files import storage
from fullpass_common.terminal.interruptions import exhaustion_explained, uninterrupted
from fullpass_common.terminal.progress import progress_bar
from runners.launch import check_submission, dry_run_folder, is_dry_run, run_pipeline
from runners.steps import incomplete, require_visible, step

Shard = tuple[str, int, int]
"""Its path, its rows, and how many of those could not be read."""


def predict_shards(
    out: str,
    given: NewRows,
    output: str,
    keep: list[str] | None,
    options: Any,
    embeddings: bool = False,
    top: int | None = None,
) -> tuple[int, int, str] | None:
    """The rows written, those of them that could not be read, and the shards' pattern. None after a dry run."""
    output, source = storage.absolute(output), storage.absolute(str(given.input))
    given, tables = (
        dataclasses.replace(given, input=source),
        [storage.absolute(str(path)) for path in given.tables.values()],
    )
    paths = [("DIR", storage.absolute(out)), ("INPUT", source), ("--output", output)]
    check_submission(options, [*paths, *(("--table", path) for path in tables)])
    (stem, extension), export = os.path.splitext(output), export_to_predict_with(out, embeddings)
    writer_for(output)
    prediction, plan, files = Prediction.plan(export, given, keep, top=top)
    masks = MaskFiles.of(export, output)
    written = [*_shards_of(output), *masks.earlier(), f"{stem}-00000-of-00001{extension}"]
    refuse_harmful_output(output, written, export, [*files, *plan.reading.table_files])

    with exhaustion_explained(output), dry_run_folder() if is_dry_run(options) else working_folder(output) as folder:
        placed = dataclasses.replace(prediction, positions=tuple(POSITIONS))
        writer = _ShardWriter(placed, folder, extension, masks, Shared())
        storage.write_json(writer.list_path, None)
        with progress_bar("Predicting", None, " rows"):
            tasks = most_tasks(files, plan.reading)

            def build(pipeline: beam.Pipeline) -> beam.PCollection:
                return pipeline | "Predict" >> _WriteShards(plan, LookUp.of(export.job, f"{folder}/lookups"), writer)

            run_pipeline(options, "predict", build, tasks)
        if (shards := storage.read_json(writer.list_path)) is None:
            raise incomplete(0, 1, "lists of shards")
        names = {path: f"{stem}-{index:05}-of-{len(shards):05}{extension}" for index, (path, *_) in enumerate(shards)}
        refuse_harmful_output(output, list(names.values()), export, files)
        with uninterrupted():
            # The earlier shards go first, so that a full set never mixes two runs.
            storage.for_each(storage.remove_file, _shards_of(output))
            masks.put_in_place(folder)
            storage.for_each(lambda path: storage.move(path, names[path]), names)
        pattern = f"{stem}-{'*' if shards[1:] else '00000'}-of-{len(shards):05}{extension}"
        return sum(rows for _, rows, _ in shards), sum(failed for *_, failed in shards), pattern
    return None


def _shards_of(output: str) -> list[str]:
    """Those that are there."""
    folder, (stem, extension) = os.path.dirname(output), os.path.splitext(os.path.basename(output))
    is_shard = re.compile(rf"{re.escape(stem)}-\d{{5,}}-of-\d{{5,}}{re.escape(extension)}").fullmatch
    return [f"{folder}/{name}" for name in filter(is_shard, storage.names_in(folder))]


@dataclasses.dataclass(frozen=True)
class _ShardWriter:
    prediction: Prediction
    folder: str
    extension: str
    masks: MaskFiles
    loaded: Shared

    @property
    def list_path(self) -> str:
        return f"{self.folder}/shards.json"

    def of_rows(self, task: ReadTask) -> tuple[TaskId, Shard]:
        return task.id, self._write(str(task.id), self._answerer().answers(self.prediction.batches(task)))

    def stage(self, task: ReadTask) -> tuple[TaskId, list[StagedRows]]:
        require_visible(self.list_path)
        batches, stem = self.prediction.batches(task), f"{self.folder}/{task.id}"
        return task.id, stage_rows(batches, task.id, stem, task.plan.keys.needs_sorting)

    def of_windows(self, piece: Piece) -> tuple[TaskId, Shard]:
        return piece.id, self._write(str(piece.id), piece.answered(self._answerer()))

    def save_list(self, done: list[tuple[TaskId, Shard]]) -> None:
        """Of the shards that have rows, or else of one with the header alone."""
        shards = [shard for shard in _in_order(done) if shard[1]] if done else []
        storage.write_json(self.list_path, shards or [self._write("empty", [])])

    def _write(self, key: str, answered: Iterable[Any]) -> Shard:
        require_visible(self.list_path)
        path = f"{self.folder}/shard-{key}{self.extension}"
        batches = self.masks.named(self.prediction.output(self._answerer(), answered), self.folder, f"{key}-")
        return path, *self.prediction.write(path, batches)

    def _answerer(self) -> Any:
        return answerer_of(self.prediction.export, self.loaded)


class _WriteShards(beam.PTransform):
    def __init__(self, plan: ReadPlan, look_up: LookUp | None, writer: _ShardWriter) -> None:
        super().__init__()
        self._plan, self._look_up, self._writer = plan, look_up, writer

    def expand(self, pipeline: Any) -> beam.PCollection:
        writer, window = self._writer, self._writer.prediction.window
        tasks = pipeline | "Plan" >> Start(self._plan) | (self._look_up or Divide())
        if window is None:
            shards = tasks | "Answer" >> step(writer.of_rows)
        else:
            shards = (
                tasks
                | "Stage" >> step(writer.stage)
                | "GatherFiles" >> beam.combiners.ToList()
                | "ListFiles" >> step(lambda done: [staged for of_task in _in_order(done) for staged in of_task])
                | "CutSequences" >> CutSequences(window, self._plan.keys.needs_sorting, writer.folder)
                | "Answer" >> step(writer.of_windows)
            )
        return shards | "GatherShards" >> beam.combiners.ToList() | "SaveList" >> step(writer.save_list)


def _in_order(done: list[tuple[TaskId, Any]]) -> list[Any]:
    if len(done) != (expected := expected_tasks([task for task, _ in done])):
        raise incomplete(len(done), expected)
    return [result for _, result in sorted(done, key=lambda each: each[0])]
