"""The first pass: read the source once, check every row, and stage the fields of those that are kept."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl import sorting, splitting
from etl.cells.converter import Converter
from etl.ledger import Ledger, Rejections
from etl.listing import InputFile
from etl.placing import KEPT, POSITION, Counters, Placer, is_field
from etl.reading import Reading, first_rows
from etl.sources.base import Rows
from etl.staged import STAGED_BYTES, StagedFile, joined, shuffled, write_staged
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
    rows_kept: int = 0
    staged: list[StagedFile] = dataclasses.field(default_factory=list)
    part_keys: dict[str, list[sorting.Key]] = dataclasses.field(default_factory=dict)
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    filled_fields: set[str] = dataclasses.field(default_factory=set)
    order_sketches: list[tuple[np.ndarray, int]] = dataclasses.field(default_factory=list)
    detected: set[tuple[str, Any]] = dataclasses.field(default_factory=set)
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Stager:
    reading: Reading
    placer: Placer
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
        if len(spans) > 1 and (rows := first_rows(converter.batches(spans[0]))):
            converter.learn(rows)
        for index, span in enumerate(spans):
            yield dataclasses.replace(task, index=index, converter=converter, span=span)

    def stage(self, task: Task) -> Report:
        report = Report(task.group)
        waiting: list[pa.RecordBatch] = []
        held = 0
        with Ledger(f"{self.ledger_folder}/rejected-{task.key}.jsonl") as ledger:
            for file, rows, in_file in self._read(task, report):
                rows = self.placer.reject_timeless(rows, file)
                ledger.enter(file.path, rows)
                serial = (task.group << 44) + (task.index << 28) + report.rows_read
                if len(batch := self.placer.place(rows, file, Counters(in_file, report.rows_kept, serial))):
                    waiting.append(batch)
                    held += batch.nbytes
                report.rows_read += len(rows)
                report.rows_kept += len(rows) - len(rows.faults)
                if held >= STAGED_BYTES:
                    self._write(joined(waiting), task, report)
                    waiting, held = [], 0
        if waiting:
            self._write(joined(waiting), task, report)
        report.rejections = ledger.rejections
        return report

    def _read(self, task: Task, report: Report) -> Iterator[tuple[InputFile, Rows, int]]:
        """Rows as fields, each batch with the number of rows that this task read from its file before it."""
        for file in task.files:
            converter = task.converter or self.reading.open(file)
            before = report.rows_read
            for rows in converter.batches(task.span):
                rows = rows.cut(0, self.limit - report.rows_read) if self.limit else rows
                yield file, converter.convert(rows), report.rows_read - before
                if report.rows_read == self.limit:
                    break
            report.detected |= converter.detected().items()
            report.notes += converter.reader.notes
            advance(task.span.size if task.span else file.size)
            if report.rows_read == self.limit:
                return

    def _write(self, rows: pa.RecordBatch, task: Task, report: Report) -> None:
        name, split = f"{task.key}-{len(report.staged):06}", task.files[0].split
        if split == "train":
            self._take_stock(rows.filter(rows[KEPT]) if self.placer.needs_sorting else rows, report)
        if self.placer.needs_sorting:
            rows = sorting.in_order(rows)
        elif not self.placer.is_windowed:
            rows = shuffled(rows, name)
        report.staged.append(file := write_staged(f"{self.staging_folder}/{name}.arrow", split, rows))
        if self.placer.needs_sorting:
            report.part_keys[file.path] = sorting.part_keys(rows, file)

    def _take_stock(self, kept: pa.RecordBatch, report: Report) -> None:
        for name in set(filter(is_field, kept.column_names)) - report.filled_fields:
            column = kept[name].flatten() if pa.types.is_nested(kept[name].type) else kept[name]
            is_number = pa.types.is_floating(column.type)
            if pc.any(pc.is_finite(column) if is_number else pc.greater(pc.binary_length(column), 0)).as_py():
                report.filled_fields.add(name)
        if len(kept) and POSITION in self.placer.fields and pa.types.is_floating(kept[POSITION].type):
            report.order_sketches.append((splitting.sketch(kept[POSITION].to_numpy()), len(kept)))


def staged_files(reports: list[Report], placer: Placer) -> list[StagedFile]:
    """All staged files. A span learns only now how many rows came before it, in its file and in the source."""
    files, kept = [], 0
    read: collections.Counter[int] = collections.Counter()
    for report in reports:
        position = 0 if POSITION in placer.fields else kept if placer.is_windowed else read[report.group]
        files += [
            dataclasses.replace(file, position_offset=position, step_offset=read[report.group])
            for file in report.staged
        ]
        read[report.group] += report.rows_read
        kept += report.rows_kept
    return files
