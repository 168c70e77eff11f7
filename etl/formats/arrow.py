"""Arrow's file format, also known as Feather, and its stream format. Data from Python is read by way of the first."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.arrow_sizes import CONTINUATION, StoredBatch, batches_of_file, batches_of_stream
from etl.formats.base import ListedColumn, Reader, Request, Rows, columns_of
from etl.formats.columnar import Selection

_WRITE_IT_PLAIN = "If it is meant so, write it without compression"


@dataclasses.dataclass(frozen=True)
class Batches:
    positions: range
    """Numbers of batches in a file, and of bytes in a stream."""
    first_row: int
    size: int


class _File:
    can_be_cut = True

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._reader = stream, pa.ipc.open_file(stream)
        self.schema = self._reader.schema

    def stored(self, start: int = 0) -> Iterator[StoredBatch]:
        return batches_of_file(self._stream, start)

    def load(self, stored: StoredBatch) -> pa.RecordBatch:
        return self._reader.get_batch(stored.position)


class _Stream:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._reader = stream, pa.ipc.open_stream(stream)
        self.schema, self._first = self._reader.schema, stream.tell()
        self._next = self._first
        # Its dictionaries come first, and may change along the way.
        self.can_be_cut = not any(stored.is_dictionary for stored in itertools.islice(self.stored(), 1))

    def stored(self, start: int = 0) -> Iterator[StoredBatch]:
        return batches_of_stream(self._stream, start or self._first)

    def load(self, stored: StoredBatch) -> pa.RecordBatch:
        self._stream.seek(stored.position if self.can_be_cut else self._next)
        batch = self._reader.read_next_batch()
        self._next = self._stream.tell()
        return batch


class ArrowReader(Reader):
    extensions = (".arrow", ".arrows", ".feather", ".ipc")
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        with self._open() as arrow:
            self._selection, self._can_be_cut = Selection.of(self, arrow.schema), arrow.can_be_cut

    def list_columns(self) -> list[ListedColumn]:
        with self._open() as arrow:
            return columns_of(arrow.schema)

    def estimated_rows(self) -> float:
        with self._open() as arrow:
            return sum(stored.rows for stored in arrow.stored() if not stored.is_dictionary)

    def spans(self) -> Iterator[Batches | None]:
        if not self._can_be_cut:
            yield None
            return
        start = first_row = rows = size = end = 0
        with self._open() as arrow:
            for stored in (each for each in arrow.stored() if not each.is_dictionary):
                if size >= self.request.batch_bytes:
                    yield Batches(range(start, stored.position), first_row, size)
                    start, first_row, size = stored.position, rows, 0
                rows, size, end = rows + stored.rows, size + stored.size, stored.position + 1
        if end:
            yield Batches(range(start, end), first_row, size)

    def read(self, span: Batches | None) -> Iterator[Rows]:
        row, unpacked = span.first_row if span else 0, 0
        with self._open() as arrow:
            for stored in arrow.stored(span.positions.start if span else 0):
                if span and not stored.is_dictionary and stored.position not in span.positions:
                    return
                unpacked += stored.unpacked_size() + stored.rows  # a column of nulls stores nothing for its rows
                streams.check_unpacking(self.file.path, unpacked, self.file.size, _WRITE_IT_PLAIN)
                if not stored.is_dictionary:
                    yield from self._in_pieces(batch := arrow.load(stored), row)
                    row += len(batch)

    def _in_pieces(self, batch: pa.RecordBatch, rows_before: int) -> Iterator[Rows]:
        """A whole table may be stored as one batch."""
        batch = batch.select(list({path[0] for path in self._selection.paths.values()}))
        batch.validate(full=True)
        size = sum(max(column.nbytes, 8 * len(batch)) for column in batch.columns)
        step = max(len(batch) * self.request.batch_bytes // max(size, 1), 1)
        for start in range(0, len(batch), step):
            # Copied, since a slice that lies over 2 GB into its texts cannot be cast to `string`.
            piece = batch if step >= len(batch) else pa.concat_batches([batch[start : start + step]])
            yield Rows(self._selection.columns(piece), rows_before + start + np.arange(1, len(piece) + 1))

    @contextlib.contextmanager
    def _open(self) -> Iterator[_File | _Stream]:
        with streams.open_seekable(self.file.path, streams.compression_of(self.file.path)) as stream:
            is_stream = stream.read(4) == CONTINUATION
            stream.seek(0)
            yield _Stream(stream) if is_stream else _File(stream)
