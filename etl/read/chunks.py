"""Reads a task's rows, converts and checks them, and hands them on in chunks of a size that is good to stage."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from etl.files.listing import require_unchanged
from etl.formats.base import Rows
from etl.parsing.conventions import Use, require_agreement
from etl.parsing.converter import Converter
from etl.read.ledger import Rejections, rejected_entries
from etl.read.read_tasks import ReadTask, TaskId
from etl.read.reading import Reading
from etl.staging.files import STAGED_BYTES, joined, widening
from etl.staging.row_keys import CONTENT, Counters, RowKeys
from fullpass_common.errors import DataError
from fullpass_common.files.stores.base import FileState
from fullpass_common.terminal.progress import advance
from transforms.user_code import watching

_MAX_ENTRIES = 2**16


@dataclasses.dataclass
class ReadReport:
    """What was found in some rows."""

    rows_read: int = 0
    """Without those that `where` has left out."""
    rows_kept: int = 0
    rows_filtered: int = 0
    unmatched: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Of the kept rows, by join."""
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    detected: set[tuple[str, Any]] = dataclasses.field(default_factory=set)
    conventions: dict[Use, None] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    time_fields: set[str] = dataclasses.field(default_factory=set)
    """The fields of numbers, such as one that orders the rows, that were written as times."""
    rows_by_file: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    hashes_by_file: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Where rows are split in the order of the files: how many each has, and the sum of their hashes."""

    @classmethod
    def merge(cls, parts: Sequence["ReadReport"]) -> "ReadReport":
        whole = cls(rejections=Rejections.merge([part.rejections for part in parts]))
        for part in parts:
            whole.rows_read += part.rows_read
            whole.rows_kept += part.rows_kept
            whole.rows_filtered += part.rows_filtered
            whole.unmatched.update(part.unmatched)
            whole.detected |= part.detected
            whole.conventions |= part.conventions
            whole.notes += part.notes
            whole.time_fields |= part.time_fields
            whole.rows_by_file.update(part.rows_by_file)
            whole.hashes_by_file.update(part.hashes_by_file)
        return whole

    def check(self, max_rejected: float) -> None:
        """Of a whole source."""
        require_agreement(list(self.conventions))
        if self.rows_filtered and not self.rows_read:
            raise DataError(f"where: it holds for none of the {self.rows_filtered:,} rows. Check the expression.")
        self.rejections.refuse_if_too_many(self.rows_read, max_rejected)


@dataclasses.dataclass
class ChunkHeader:
    """All that is known of a chunk but its rows."""

    task: TaskId
    number: int
    """Within its task."""
    is_last: bool = False
    is_known: bool = False
    """Whether an earlier run has analyzed its rows."""
    report: ReadReport = dataclasses.field(default_factory=ReadReport)
    reading: Reading | None = None
    """In the first chunk of a source."""
    source: int = 0
    """Above 0 for a source whose rows the user's own steps have passed on, and whose rejected rows still count."""

    @property
    def name(self) -> str:
        return f"{self.source}-" * bool(self.source) + f"{self.task}-{self.number:06}"


@dataclasses.dataclass
class Chunk:
    header: ChunkHeader
    split: str
    """The one that its files were given for."""
    keys: RowKeys
    rows: pa.RecordBatch | None = None
    """The fields, and the columns of `RowKeys`."""
    rejected: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    listed: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    """The path and state of each file that its rows name."""
    time_fields: set[str] = dataclasses.field(default_factory=set)
    """Those whose numbers were written as times."""


def read_chunks(task: ReadTask) -> Iterator[Chunk]:
    """At least one, so that the task is known to be done."""
    keys, limit = task.plan.keys, task.plan.limit
    chunk, done = _new_chunk(task, 0), ReadReport()
    waiting: list[pa.RecordBatch] = []
    opened, held, seen = [], 0, 0
    for converter in task.converters():
        opened.append(file := converter.reader.file)
        first_of_file = done.rows_read
        for written in converter.batches(task.span):
            written = written.cut(0, limit - seen) if limit else written
            rows, seen = keys.reject_unplaced(converter.convert(written), file), seen + len(written)
            chunk.header.report.rows_filtered += len(written) - len(rows)
            before = Counters(done.rows_read - first_of_file, done.rows_kept, task.id.serial(done.rows_read))
            if len(batch := keys.with_keys(rows, file, before)):
                waiting.append(batch)
                held += batch.nbytes
            _note_rows(chunk, done, converter, rows, batch)
            if task.watch and rows.faults:
                task.watch.check(str(task.id), done.rejections, done.rows_read)
            has_many_entries = len(chunk.rejected) + len(chunk.listed) >= _MAX_ENTRIES
            if held >= STAGED_BYTES * widening(len(rows.columns)) or has_many_entries:
                chunk.rows, waiting, held = joined(waiting) if waiting else None, [], 0
                yield chunk
                chunk = _new_chunk(task, chunk.header.number + 1)
            if seen == limit:
                break
        _note_file(chunk, converter)
        advance(task.span.size if task.span else file.size)
        if seen == limit:
            break
    require_unchanged(opened)
    chunk.rows, chunk.header.is_last = joined(waiting) if waiting else None, True
    waiting.clear()
    yield chunk


def watched_chunks(task: ReadTask) -> Iterator[tuple[Chunk, dict[str, FileState | None]]]:
    """For another process to read. With the last chunk come the files that the job's code has read there."""
    return ((chunk, watching.files_read() if chunk.header.is_last else {}) for chunk in read_chunks(task))


def _new_chunk(task: ReadTask, number: int) -> Chunk:
    is_first = not (task.id.group or task.id.span or number)
    header = ChunkHeader(task.id, number, is_known=task.is_known, reading=task.plan.reading if is_first else None)
    return Chunk(header, task.files[0].split, task.plan.keys)


def _note_rows(chunk: Chunk, of_task: ReadReport, converter: Converter, rows: Rows, batch: pa.RecordBatch) -> None:
    rejected, kept = list(rejected_entries(converter.reader, rows)), len(rows) - len(rows.faults)
    chunk.rejected += rejected
    chunk.time_fields.update(converter.time_fields)
    chunk.listed += converter.listing.seen.items()
    for report in (chunk.header.report, of_task):
        report.rows_read += len(rows)
        report.rows_kept += kept
        for entry in rejected:
            report.rejections.add(entry)
    for join, is_unmatched in rows.unmatched.items():
        chunk.header.report.unmatched[join] += int(is_unmatched.sum() - is_unmatched[list(rows.faults)].sum())
    if chunk.keys.splits_in_order and chunk.split == "train" and len(batch):
        chunk.header.report.rows_by_file[converter.reader.file.path] += kept
        chunk.header.report.hashes_by_file[converter.reader.file.path] += int(batch[CONTENT].to_numpy().sum())


def _note_file(chunk: Chunk, converter: Converter) -> None:
    report = chunk.header.report
    report.detected |= converter.detected().items()
    report.conventions |= dict.fromkeys(converter.conventions.uses(converter.reader.name))
    report.notes += converter.reader.notes
    report.time_fields |= converter.time_fields
