"""What `predict` reads, answers and writes, in one process or on a runner's workers."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import pyarrow as pa

from etl.files.listing import InputFile
from etl.predict.answering import Answers, RowAnswerer
from etl.predict.inputs import NewRows, fields_to_predict, find_input, input_batches, output_batch, plan_reading
from etl.predict.sequence_pieces import Reach
from etl.read.read_tasks import ReadPlan, ReadTask, for_a_graph
from fullpass.prediction.outputs import open_output
from fullpass.prediction.top_classes import require_classes, with_top_classes
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, log
from fullpass_common.terminal.text import plain
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import current_id
from transforms.fields import Field


def export_to_predict_with(out: str, embeddings: bool = False) -> Export:
    export = Export(out, embeddings)
    if (data := current_id(storage.absolute(out))) not in (None, export.manifest["data_id"]):
        cause = f"{storage.shown(export.folder)} was trained on other data ({export.manifest['data_id']})"
        log.warning(plain(f"{cause} than is prepared now ({data}). It answers by its own statistics"))
    return export


@dataclasses.dataclass(frozen=True)
class Prediction:
    export: Export
    window: Reach | None
    keep: list[str]
    has_many_files: bool
    top: int | None = None
    positions: tuple[str, ...] = ()

    @classmethod
    def plan(
        cls,
        export: Export,
        given: NewRows,
        keep: list[str] | None,
        more: dict[str, Field] | None = None,
        top: int | None = None,
    ) -> tuple["Prediction", ReadPlan, list[InputFile]]:
        require_classes(export, top)
        files, reading = plan_reading(export, given, keep, more)
        reach, keep = Reach.of(export), export.job.keep if keep is None else keep
        # Nothing else would say which file a row answers.
        names_files = reading.open(files[0]).reader.is_one_example and "path" not in keep
        find_files = for_a_graph(files, functools.partial(_input_files, export.folder, given))
        # A new `Export` holds no job, whose list of training files the workers should not be sent.
        light = Export(export.folder, export.with_embedding)
        prediction = cls(light, reach, keep, len(files) > 1, top, ("input_file",) if names_files else ())
        return prediction, ReadPlan(reading, find_files, reach is not None), files

    def batches(self, task: ReadTask) -> Iterator[pa.RecordBatch]:
        return input_batches(task.converters(), task.plan.keys, self.has_many_files, bool(self.positions), task.span)

    def output(
        self, answerer: RowAnswerer, answered: Iterable[tuple[pa.RecordBatch, Answers]]
    ) -> Iterator[pa.RecordBatch]:
        """At least one batch, so that an output without rows has its columns."""
        batch = None
        for rows, answers in answered:
            yield (batch := self._batch(rows, answers))
            advance(len(rows))
        if batch is None:
            yield self._batch(None, answerer.placed([], 0))

    def _batch(self, rows: pa.RecordBatch | None, answers: Answers) -> pa.RecordBatch:
        return output_batch(rows, with_top_classes(answers, self.export, self.top), self.keep, self.positions)

    def write(self, path: str, batches: Iterable[pa.RecordBatch]) -> tuple[int, int]:
        """Returns how many rows were written, and how many of them could not be read."""
        count = failed = 0
        with open_output(path, self.export.manifest["heads"]) as write:
            for batch in batches:
                write(batch)
                count, failed = count + len(batch), failed + len(batch) - batch.columns[-1].null_count
        return count, failed


def _input_files(folder: str, given: NewRows) -> list[InputFile]:
    export = Export(folder)
    return find_input(export, given, [field.name for field in fields_to_predict(export).values()])[0]
