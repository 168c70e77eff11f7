"""What `predict` reads, answers and writes, in one process or on a runner's workers."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from etl.files.listing import InputFile
from etl.predict.answering import Answers, RowAnswerer, WindowAnswerer
from etl.predict.inputs import COPIED, ERROR, FILE, ROW, input_batches, plan_reading
from etl.read.read_tasks import ReadTask
from etl.read.reading import Reading
from etl.staging.row_keys import RowKeys
from fullpass.prediction.outputs import open_output, writer_for
from fullpass.prediction.protection import refuse_harmful_output
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, log
from fullpass_common.terminal.text import plain
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import current_id


@dataclasses.dataclass(frozen=True)
class Prediction:
    export: Export
    reading: Reading
    window: int | None
    """Its length."""
    keep: list[str]
    has_many_files: bool
    has_positions: bool = False

    @classmethod
    def plan(
        cls,
        out: str,
        source: str,
        output: str,
        written: list[str],
        keep: list[str],
        stated: dict[str, Any] | None = None,
    ) -> tuple["Prediction", list[InputFile]]:
        """`written` are the files that `output` stands for."""
        export = Export(out)
        if (data := current_id(storage.absolute(out))) not in (None, export.manifest["data_id"]):
            cause = f"{storage.shown(export.folder)} was trained on other data ({export.manifest['data_id']})"
            log.warning(plain(f"{cause} than is prepared now ({data}). It answers by its own statistics"))
        files, reading = plan_reading(export, source, keep, stated)
        writer_for(output)
        refuse_harmful_output(output, written, export, files)
        reading.open(files[0])
        length = export.job.window.length if export.job.window else None
        # A new `Export` holds no job, whose list of training files the workers should not be sent.
        return cls(Export(export.folder), reading, length, keep, len(files) > 1), files

    @property
    def keys(self) -> RowKeys:
        return RowKeys(self.reading.request.fields, is_windowed=self.window is not None)

    def batches(self, task: ReadTask) -> Iterator[pa.RecordBatch]:
        converters = task.converters(self.reading)
        return input_batches(converters, self.keys, self.has_many_files, self.has_positions, task.span)

    def answerer(self) -> RowAnswerer:
        return (WindowAnswerer if self.window else RowAnswerer)(self.export)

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
                answers = answerer.placed([], 0)
                write(pa.record_batch(dict.fromkeys(columns, pa.array([], pa.string())) | answers).select(order))
        return count, failed
