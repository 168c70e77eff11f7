"""A text file, read as runs of whole records."""

import codecs
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.files import streams
from etl.formats.text_files.encoding import Utf8Stream, encoding_of, not_valid, require_utf8
from etl.formats.text_files.records import Syntax, TextRecords, find_records
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms import limits

LINE_ENDS = (b"\n", b"\r")
_NOT_ASCII = bytes(range(128, 256))
_SAMPLED_OFFSETS = 8
_SAMPLED_BYTES = 2**16
_LINES_IN_A_CELL = 32


@dataclasses.dataclass(frozen=True)
class ByteRange:
    start: int
    size: int
    first_line: int
    is_last: bool


@dataclasses.dataclass(frozen=True)
class Run:
    """Whole records, in UTF-8."""

    records: TextRecords
    first_line: int
    is_last: bool

    def filled_lines(self, comment: str | None) -> tuple[pa.Array, np.ndarray]:
        """Where each line is a record: those that are neither blank nor comments, and their numbers."""
        lines = self.records.as_array()
        is_row = pc.match_substring_regex(lines, r"[^\s\x1a]")
        if comment:
            is_row = pc.and_not(is_row, pc.starts_with(lines, comment))
        return lines.filter(is_row), self.first_line + pc.indices_nonzero(is_row).to_numpy().astype(np.int64)


class TextFile:
    def __init__(self, path: str, encoding: str | None) -> None:
        self.path = path
        self.compression = streams.compression_of(path)
        if self.compression:
            streams.refuse_a_bomb(path, self.compression)
        with streams.open_plain(path, self.compression) as stream:
            head = stream.read(16)
        if head.startswith((b"PAR1", b"\x89HDF", b"\x93NUMPY", b"\xd0\xcf\x11\xe0")):
            raise DataError(f"{storage.shown(path)} is not a text file. Check `format` in the source.")
        self.encoding = encoding_of(head, encoding)
        if self.encoding == "utf-8" and head.count(0) > 2:  # as in UTF-16 with no byte order mark
            raise not_valid(path, 1, self.encoding, head)
        self.detected: dict[str, Any] = {} if encoding or self.encoding == "utf-8" else {"encoding": self.encoding}

    @property
    def can_be_cut(self) -> bool:
        return self.encoding == "utf-8" and not self.compression

    def head(self, size: int) -> tuple[str, bool]:
        """The first lines, and whether they are all."""
        with contextlib.closing(self.runs(Syntax(), size)) as runs:
            run = next(runs, None)
        return (run.records.data[: run.records.bounds[-1]].decode(), run.is_last) if run else ("", True)

    def blocks(self, size: int) -> Iterator[str]:
        """All of the text, cut anywhere."""
        with self._in_utf8() as stream:
            data, line = stream.read(max(size, 4)).removeprefix(codecs.BOM_UTF8), 1
            while True:
                ahead = stream.read(size)
                whole = data.rstrip(_NOT_ASCII) if ahead else data
                if ahead and len(data) > limits.LINE_BYTES:
                    raise too_long(self.path, None)
                if whole:
                    require_utf8(whole, self.path, line, self.encoding)
                    yield whole.decode()
                    line += whole.count(b"\n")
                if not ahead:
                    return
                data = data[len(whole) :] + ahead

    def estimated_marks(self, *marks: bytes) -> float:
        """How often the commonest of these occurs. A plain file is taken to be as dense as its densest sample."""

        def counts(stream: IO[bytes]) -> Iterator[int]:
            return (max(map(block.count, marks)) for block in iter(lambda: stream.read(_SAMPLED_BYTES), b""))

        if self.compression:
            return streams.estimated_count(self.path, self.compression, counts)
        size, most = storage.state_of(self.path).size, 0
        with streams.open_plain(self.path, None) as stream:
            for start in range(0, size, max(size // _SAMPLED_OFFSETS, _SAMPLED_BYTES)):
                stream.seek(start)
                most = max(most, next(counts(stream), 0) + 1)
        return most * max(size / _SAMPLED_BYTES, 1)

    def ranges(self, syntax: Syntax, size: int, skip: int = 0) -> Iterator[ByteRange]:
        """Cut the file between records. This reads all of it, since a quote far back may hide a line end."""
        return (byte_range for byte_range, _ in self._scan(syntax, size, skip))

    def sampled_ranges(self, syntax: Syntax, size: int, skip: int, count: int) -> list[Any]:
        """The first range, and others found by seeking, whose lines are unknown. A small file is read whole: [None]."""
        total = storage.state_of(self.path).size
        if not self.can_be_cut or total <= size * count or not (first := next(self.ranges(syntax, size, skip), None)):
            return [None]
        found = [first]
        with streams.open_plain(self.path, None) as stream:
            for start in np.linspace(first.start, total - size, count, dtype=np.int64)[1:].tolist():
                stream.seek(start := max(start, found[-1].start + found[-1].size - 1))
                data, is_last = stream.read(size), start + size >= total
                starts = find_records(data, Syntax(), is_last).bounds[1 : _LINES_IN_A_CELL + 1].tolist()
                # A line may begin inside a quoted cell. The quotes that follow are then out of place.
                is_outside = (not find_records(data[at:], syntax, is_last).irregular for at in starts)
                at = next(itertools.compress(starts, is_outside), starts[0] if starts else len(data))
                if length := int(find_records(data[at:], syntax, is_last).bounds[-1]):
                    found.append(ByteRange(start + at, length, 1, is_last))
        return found if len(found) > 1 else [None]

    def runs(self, syntax: Syntax, size: int, skip: int = 0, within: ByteRange | None = None) -> Any:
        """The records of a range, or else all that follow the first `skip` lines, about `size` bytes at a time."""
        for byte_range, records in [self._read(within, syntax)] if within else self._scan(syntax, size, skip):
            whole = records.data[: records.bounds[-1]]
            require_utf8(whole, self.path, byte_range.first_line, self.encoding)
            yield Run(dataclasses.replace(records, data=whole), byte_range.first_line, byte_range.is_last)

    @contextlib.contextmanager
    def _in_utf8(self) -> Iterator[IO[bytes] | Utf8Stream]:
        with streams.open_plain(self.path, self.compression) as plain:
            try:
                yield plain if self.encoding == "utf-8" else Utf8Stream(plain, self.path, self.encoding)
            except UnicodeError as error:
                cause = f"cannot be read as {self.encoding}: {error}"
                raise DataError(f"{storage.shown(self.path)} {cause}. Check `encoding` in the source.") from None

    def _read(self, byte_range: ByteRange, syntax: Syntax) -> tuple[ByteRange, TextRecords]:
        with streams.open_plain(self.path, None) as stream:
            stream.seek(byte_range.start)
            data = stream.read(byte_range.size)
        if len(data) != byte_range.size:
            raise DataError(f"{storage.shown(self.path)} changed while it was being read. Run the command again.")
        return byte_range, find_records(data, syntax, final=True)

    def _scan(self, syntax: Syntax, size: int, skip: int) -> Iterator[tuple[ByteRange, TextRecords]]:
        with self._in_utf8() as stream:
            first = stream.read(max(size, 4))
            data, ahead = first.removeprefix(codecs.BOM_UTF8), stream.read(size)
            start, line = len(first) - len(data), 1
            while data or ahead:
                # Lines that are skipped need not be well-formed records.
                skipping = line <= skip
                records = find_records(data, Syntax() if skipping else syntax, final=not ahead)
                count = min(skip - line + 1, len(records)) if skipping else len(records)
                used = int(records.bounds[count])
                if len(data) > limits.LINE_BYTES:
                    lengths = np.diff(records.bounds, append=len(data))
                    if lengths.max() > limits.LINE_BYTES:
                        raise too_long(self.path, line + int(records.lines[lengths.argmax()]))
                if count and not skipping:
                    yield ByteRange(start, used, line, is_last=not ahead), records
                data, start, line = data[used:], start + used, line + int(records.lines[count])
                if not (skipping and count):
                    data, ahead = data + ahead, stream.read(max(size, len(data) // 2))


def too_long(path: str, line: int | None) -> DataError:
    byte_range = storage.shown(path) + (f", line {line}" if line else "")
    cause = f"one record is longer than {limits.in_units(limits.LINE_BYTES)}"
    return DataError(
        f"{byte_range}: {cause}. Look for a quote that is never closed, and check that this is a text file."
    )
