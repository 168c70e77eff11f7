"""The first pass: read the source once, check every row, and stage the fields of those that are kept."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl import splitting
from etl.cells.converter import Converter
from etl.ledger import Ledger, Rejections
from etl.listing import InputFile
from etl.reading import Reading, first_rows
from etl.sources.base import Fault, Rows
from etl.splitting import POSITION
from etl.staged import StagedFile, write_staged
from transforms.progress import advance

_MAX_FILES_IN_A_TASK = 512


@dataclasses.dataclass(frozen=True)
class Task:
    """Some small files, or a span of one large file."""

    group: int
    files: list[InputFile]
    index: int = 0
    converter: Converter | None = None
    span: Any = None

    @property
    def key(self) -> str:
        return f"{self.group:06}-{self.index:06}"


@dataclasses.dataclass
class Report:
    """What a task found."""

    group: int
    rows_read: int = 0
    staged: list[StagedFile] = dataclasses.field(default_factory=list)
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    filled_fields: set[str] = dataclasses.field(default_factory=set)
    order_sketches: list[tuple[np.ndarray, int]] = dataclasses.field(default_factory=list)
    detected: set[tuple[str, Any]] = dataclasses.field(default_factory=set)
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Stager:
    reading: Reading
    staging_folder: str
    ledger_folder: str
    limit: int | None = None

    def group(self, files: list[InputFile]) -> list[Task]:
        """Gather small files. With a limit, one task reads all of a split's files until it has enough."""
        groups: list[list[InputFile]] = []
        for _, of_split in itertools.groupby(files, lambda file: file.split):
            size = None
            for file in of_split:
                is_full = size is not None and (
                    size + file.size > self.reading.request.batch_bytes or len(groups[-1]) == _MAX_FILES_IN_A_TASK
                )
                if size is None or (is_full and not self.limit):
                    groups.append([])
                    size = 0
                groups[-1].append(file)
                size += file.size
        return [Task(number, group) for number, group in enumerate(groups)]

    def cut(self, task: Task) -> Iterator[Task]:
        """Divide a large file among tasks, which all read it by the conventions of its first rows."""
        (file, *others), request = task.files, self.reading.request
        if others or self.limit or file.size <= request.batch_bytes:
            yield task
            return
        converter = self.reading.open(file)
        spans = list(converter.reader.spans())
        if len(spans) > 1 and (rows := first_rows(converter.reader.read(spans[0]))):
            converter.learn(rows)
        for index, span in enumerate(spans):
            yield dataclasses.replace(task, index=index, converter=converter, span=span)

    def stage(self, task: Task) -> Report:
        report = Report(task.group)
        waiting: list[pa.RecordBatch] = []

        def flush() -> None:
            path = f"{self.staging_folder}/{task.key}-{len(report.staged):06}.arrow"
            report.staged.append(write_staged(path, task.files[0].split, waiting))
            waiting.clear()

        with Ledger(f"{self.ledger_folder}/rejected-{task.key}.jsonl") as ledger:
            for file, rows in self._read(task, report):
                ledger.enter(file.path, rows)
                if len(kept := _kept(rows)):
                    self._take_stock(kept, file, report)
                    waiting.append(kept)
                if sum(batch.nbytes for batch in waiting) >= self.reading.request.batch_bytes * 3 // 4:
                    flush()
        if waiting:
            flush()
        report.rejections = ledger.rejections
        return report

    def _read(self, task: Task, report: Report) -> Iterator[tuple[InputFile, Rows]]:
        for file in task.files:
            converter = task.converter or self.reading.open(file)
            before = report.rows_read
            for rows in converter.reader.read(task.span):
                rows = converter.convert(rows.first(self.limit - report.rows_read) if self.limit else rows)
                yield file, self._with_positions(rows, file, report.rows_read - before)
                report.rows_read += len(rows)
                if report.rows_read == self.limit:
                    break
            report.detected |= converter.detected().items()
            report.notes += converter.reader.notes
            advance(task.span.size if task.span else file.size)
            if report.rows_read == self.limit:
                return

    def _with_positions(self, rows: Rows, file: InputFile, first: int) -> Rows:
        field, faults = self.reading.request.fields.get(POSITION), rows.faults
        if field is None:
            positions = splitting.row_positions(file.identity, first, len(rows))
        elif field.form == "text":
            positions = splitting.group_positions(rows.columns[POSITION])
        else:
            positions = rows.columns[POSITION].to_numpy()
            timeless = np.flatnonzero(~np.isfinite(positions)).tolist() if file.split == "train" else []
            faults = dict.fromkeys(timeless, Fault("no value to order it by", "", field.name)) | faults
        return Rows(rows.columns | {POSITION: pa.array(positions)}, rows.places, faults)

    def _take_stock(self, kept: pa.RecordBatch, file: InputFile, report: Report) -> None:
        if file.split != "train":
            return
        for name in set(kept.column_names) - report.filled_fields:
            column = kept[name].flatten() if pa.types.is_nested(kept[name].type) else kept[name]
            if pc.any(pc.not_equal(column, "") if pa.types.is_string(column.type) else pc.is_finite(column)).as_py():
                report.filled_fields.add(name)
        if pa.types.is_floating(kept[POSITION].type):
            report.order_sketches.append((splitting.sketch(kept[POSITION].to_numpy()), len(kept)))


def staged_files(reports: list[Report], numbered: bool) -> list[StagedFile]:
    """All staged files. Where rows are `numbered`, a span learns only now how many came before it in its file."""
    files = []
    before: collections.Counter[int] = collections.Counter()
    for report in reports:
        files += [dataclasses.replace(file, offset=before[report.group] * numbered) for file in report.staged]
        before[report.group] += report.rows_read
    return files


def _kept(rows: Rows) -> pa.RecordBatch:
    batch = pa.record_batch(rows.columns)
    if not rows.faults:
        return batch
    keep = np.ones(len(rows), bool)
    keep[list(rows.faults)] = False
    return batch.filter(keep)
