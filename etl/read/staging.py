"""The first pass: read the source once, check every row, and stage the fields of those that are kept."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.formats.base import Rows
from etl.parsing.conventions import Use
from etl.parsing.converter import Converter
from etl.read.ledger import JsonLines, Ledger, Rejections
from etl.read.read_tasks import ReadTask
from etl.read.reading import Reading
from etl.read.rejection_watch import RejectionWatch
from etl.staging import borders, sorting
from etl.staging.files import STAGED_BYTES, StagedFile, joined, shuffled, widening, write_staged
from etl.staging.repeats import Variety
from etl.staging.row_keys import CONTENT, INPUTS, KEPT, POSITION, Counters, RowKeys, is_field
from fullpass_common.terminal.progress import advance


@dataclasses.dataclass
class ReadReport:
    """What a task found."""

    group: int
    rows_read: int = 0
    rows_kept: int = 0
    staged: list[StagedFile] = dataclasses.field(default_factory=list)
    part_keys: dict[str, list[sorting.Key]] = dataclasses.field(default_factory=dict)
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    filled_fields: set[str] = dataclasses.field(default_factory=set)
    order_sketches: list[borders.Sketch] = dataclasses.field(default_factory=list)
    orders_by_time: bool = False
    """Whether the field that orders the rows holds times, and not plain numbers."""
    variety: Variety = dataclasses.field(default_factory=Variety)
    rows_by_file: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    hashes_by_file: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Where rows are split in the order of the files: how many each has, and the sum of their hashes."""
    detected: set[tuple[str, Any]] = dataclasses.field(default_factory=set)
    conventions: dict[Use, None] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    listed: str | None = None
    """A file with the state of each file that its rows name."""


@dataclasses.dataclass(frozen=True)
class Stager:
    reading: Reading
    keys: RowKeys
    staging_folder: str
    ledger_folder: str
    limit: int | None = None
    watch: RejectionWatch | None = None

    def stage(self, task: ReadTask) -> ReadReport:
        report = ReadReport(task.group)
        waiting: list[pa.RecordBatch] = []
        held = 0
        with (
            Ledger(f"{self.ledger_folder}/rejected-{task.key}.jsonl") as ledger,
            JsonLines(f"{self.ledger_folder}/listed-{task.key}.jsonl") as listed,
        ):
            for converter, rows, in_file in self._read(task, report):
                file = converter.reader.file
                for entry in converter.listing.seen.items():
                    listed.append(entry)
                rows = self.keys.reject_timeless(rows, file)
                ledger.enter(converter.reader, rows)
                serial = task.serial(report.rows_read)
                if len(batch := self.keys.with_keys(rows, file, Counters(in_file, report.rows_kept, serial))):
                    waiting.append(batch)
                    held += batch.nbytes
                    if self.keys.splits_in_order and file.split == "train":
                        report.rows_by_file[file.path] += len(rows) - len(rows.faults)
                        report.hashes_by_file[file.path] += int(batch[CONTENT].to_numpy().sum())
                report.rows_read += len(rows)
                report.rows_kept += len(rows) - len(rows.faults)
                if self.watch and rows.faults:
                    self.watch.check(task.key, ledger.rejections, report.rows_read, len(rows.faults))
                if held >= STAGED_BYTES * widening(len(rows.columns)):
                    self._write(joined(waiting), task, report)
                    waiting, held = [], 0
        if waiting:
            self._write(joined(waiting), task, report)
        report.rejections, report.listed = ledger.rejections, listed.path
        return report

    def _read(self, task: ReadTask, report: ReadReport) -> Iterator[tuple[Converter, Rows, int]]:
        """Rows as fields, each batch with the number of rows that this task read from its file before it."""
        for converter in task.converters(self.reading):
            before = report.rows_read
            for rows in converter.batches(task.span):
                rows = rows.cut(0, self.limit - report.rows_read) if self.limit else rows
                yield converter, converter.convert(rows), report.rows_read - before
                if report.rows_read == self.limit:
                    break
            report.detected |= converter.detected().items()
            report.conventions |= dict.fromkeys(converter.conventions.uses(converter.reader.name))
            if position := self.keys.fields.get(POSITION):
                report.orders_by_time |= position.name in converter.time_fields
            report.notes += converter.reader.notes
            advance(task.span.size if task.span else converter.reader.file.size)
            if report.rows_read == self.limit:
                return

    def _write(self, rows: pa.RecordBatch, task: ReadTask, report: ReadReport) -> None:
        name, split = f"{task.key}-{len(report.staged):06}", task.files[0].split
        if split == "train":
            self._take_stock(rows.filter(rows[KEPT]) if self.keys.needs_sorting else rows, report)
        rows = rows.drop_columns([INPUTS])
        if self.keys.needs_sorting:
            rows = sorting.in_order(rows)
        elif not self.keys.is_windowed:
            rows = shuffled(rows, name)
        report.staged.append(file := write_staged(f"{self.staging_folder}/{name}.arrow", split, rows))
        if self.keys.needs_sorting:
            report.part_keys[file.path] = sorting.part_keys(rows, file)

    def _take_stock(self, kept: pa.RecordBatch, report: ReadReport) -> None:
        for name in set(filter(is_field, kept.column_names)) - report.filled_fields:
            column = kept[name].flatten() if pa.types.is_nested(kept[name].type) else kept[name]
            is_number = pa.types.is_floating(column.type)
            if pc.any(pc.is_finite(column) if is_number else pc.greater(pc.binary_length(column), 0)).as_py():
                report.filled_fields.add(name)
        if len(kept) and POSITION in self.keys.fields and pa.types.is_floating(kept[POSITION].type):
            report.order_sketches.append(borders.sketch(kept[POSITION].to_numpy()))
        if self.keys.splits_by_content:
            report.variety = Variety.merge(
                [report.variety, Variety.of(kept[CONTENT].to_numpy(), kept[INPUTS].to_numpy())]
            )


def staged_files(reports: list[ReadReport], keys: RowKeys) -> list[StagedFile]:
    """All staged files. A span learns only now how many rows came before it, in its file and in the source."""
    files, kept = [], 0
    read: collections.Counter[int] = collections.Counter()
    for report in reports:
        position = kept if keys.splits_in_order else 0
        files += [
            dataclasses.replace(file, position_offset=position, step_offset=read[report.group])
            for file in report.staged
        ]
        read[report.group] += report.rows_read
        kept += report.rows_kept
    return files
