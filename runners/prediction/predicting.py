"""`predict`: one output row for each input row, in order, from the export."""

import dataclasses
import os
from collections.abc import Iterable, Iterator

import pyarrow as pa

from etl.files.listing import InputFile
from etl.read.read_tasks import ReadTask
from etl.read.reading import Reading
from etl.staged.placing import Placer
from runners.prediction.answering import Answers, RowAnswerer, WindowAnswerer
from runners.prediction.inputs import COPIED, ERROR, FILE, ROW, input_batches, plan_reading
from runners.prediction.outputs import open_output, working_folder, writer_for
from transforms.errors import JobError
from transforms.exports import Export
from transforms.files import storage
from transforms.prepared import current_id
from transforms.terminal.interruptions import exhaustion_explained
from transforms.terminal.progress import advance, log, progress_bar
from transforms.terminal.text import plain


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What to read, answer and write."""

    export: Export
    reading: Reading
    window: int | None
    """Its length."""
    keep: list[str]
    has_many_files: bool
    has_positions: bool = False

    @classmethod
    def plan(cls, out: str, source: str, output: str, keep: list[str]) -> tuple["Prediction", list[InputFile]]:
        export = Export(out)
        if (data := current_id(storage.absolute(out))) not in (None, export.manifest["data_id"]):
            cause = f"{storage.shown(export.folder)} was trained on other data ({export.manifest['data_id']})"
            log.warning(plain(f"{cause} than is prepared now ({data}). It answers by its own statistics"))
        files, reading = plan_reading(export, source, keep)
        if any(os.path.realpath(file.path) == os.path.realpath(output) for file in files):
            raise JobError(f"--output {output} is the input. Choose another file.")
        writer_for(output)
        reading.open(files[0])
        length = export.job.window.length if export.job.window else None
        # A new `Export` holds no job, whose list of training files the workers should not be sent.
        return cls(Export(export.folder), reading, length, keep, len(files) > 1), files

    @property
    def placer(self) -> Placer:
        return Placer(self.reading.request.fields, is_windowed=self.window is not None)

    def batches(self, task: ReadTask) -> Iterator[pa.RecordBatch]:
        converters = task.converters(self.reading)
        return input_batches(converters, self.placer, self.has_many_files, self.has_positions, task.span)

    def answerer(self) -> RowAnswerer:
        if self.window:
            return WindowAnswerer(self.export, self.window, self.placer.needs_sorting)
        return RowAnswerer(self.export)

    def write(
        self, path: str, answerer: RowAnswerer, answered: Iterable[tuple[pa.RecordBatch, Answers]]
    ) -> tuple[int, int]:
        """Returns how many rows were written, and how many of them could not be read."""
        outputs = answerer.outputs
        positions = {"input_file": FILE, "input_row": ROW} if self.has_positions else {}
        own = {f"row_{name}" if name in outputs else name: key for name, key in (positions | {"error": ERROR}).items()}
        # A kept field is often the label, whose name the prediction has.
        copied = {f"{name}_input" if name in (*outputs, *own) else name: COPIED + name for name in self.keep}
        *first, last = own
        columns, count, failed = own | copied, 0, 0
        order = [*first, *copied, *outputs, last]
        with open_output(path, self.export.manifest["heads"]) as write:
            for rows, answers in answered:
                write(pa.record_batch({name: rows[key] for name, key in columns.items()} | answers).select(order))
                count, failed = count + len(rows), failed + len(rows) - rows[ERROR].null_count
                advance(len(rows))
            if not count:
                answers = {name: answerer.placed(name, [], 0) for name in outputs}
                write(pa.record_batch(dict.fromkeys(columns, pa.array([], pa.string())) | answers).select(order))
        return count, failed


def predict_file(out: str, source: str, output: str, keep: list[str]) -> tuple[int, int]:
    """In this process. Returns how many rows were written, and how many of them could not be read."""
    prediction, files = Prediction.plan(out, source, output, keep)
    output = storage.absolute(output)
    with exhaustion_explained(output), working_folder(output) as folder, progress_bar("Predicting", None, " rows"):
        batches = prediction.batches(ReadTask(0, files))
        answerer = prediction.answerer()
        draft = output if storage.is_url(output) else f"{folder}/{os.path.basename(output)}"
        counts = prediction.write(draft, answerer, answerer.answers(batches))
        if draft != output:
            storage.move(draft, output)
    return counts
