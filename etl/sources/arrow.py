"""Arrow's file format, also known as Feather. Arrays and data frames from Python are read by way of it."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl.columns.nested import in_usual_types
from etl.files import streams
from etl.files.listing import InputFile
from etl.sources.arrow_sizes import Footer
from etl.sources.base import ListedColumn, Reader, Request, Rows, columns_of, evenly

_WRITE_IT_PLAIN = "If it is meant so, write it without compression"


@dataclasses.dataclass(frozen=True)
class Batches:
    numbers: range
    first_row: int
    size: int


class ArrowReader(Reader):
    extensions = (".arrow", ".feather")
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        with self._open() as (reader, _):
            self._places, self._count = self.locate(reader.schema.names), reader.num_record_batches

    def list_columns(self) -> list[ListedColumn]:
        with self._open() as (reader, _):
            return columns_of(reader.schema)

    def estimated_rows(self) -> float:
        with self._open() as (_, footer):
            sampled = range(0, self._count, self._count // 4 + 1)
            return self._count * max((footer.batch(number).rows for number in sampled), default=0)

    def spans(self) -> Iterator[Batches]:
        start = first_row = rows = size = 0
        with self._open() as (_, footer):
            for number in range(self._count):
                stored = footer.batch(number)
                rows, size = rows + stored.rows, size + stored.size
                if size >= self.request.batch_bytes or number + 1 == self._count:
                    yield Batches(range(start, number + 1), first_row, size)
                    start, first_row, size = number + 1, rows, 0

    def sampled_spans(self, count: int) -> list[Batches]:
        return [Batches(range(number, number + 1), 0, 0) for number in evenly(range(self._count), count)]

    def read(self, span: Batches | None) -> Iterator[Rows]:
        row = span.first_row if span else 0
        with self._open() as (reader, footer):
            unpacked = sum(stored.unpacked_size() for stored in footer.dictionaries())
            for number in span.numbers if span else range(self._count):
                stored = footer.batch(number)
                unpacked += stored.unpacked_size() + stored.rows  # a column of nulls stores nothing for its rows
                streams.check_unpacking(self.file.path, unpacked, self.file.size, _WRITE_IT_PLAIN)
                batch = reader.get_batch(number)
                yield from self._in_pieces(batch, row)
                row += len(batch)

    def _in_pieces(self, batch: pa.RecordBatch, rows_before: int) -> Iterator[Rows]:
        """A whole table may be stored as one batch."""
        columns = {name: batch.column(place) for name, place in self._places.items()}
        for column in columns.values():
            column.validate(full=True)
        size = sum(max(column.nbytes, 8 * len(batch)) for column in columns.values())
        step = max(len(batch) * self.request.batch_bytes // max(size, 1), 1)
        for start in range(0, len(batch), step):
            stop = min(start + step, len(batch))
            # Copied, since a slice that lies over 2 GB into its texts cannot be cast to `string`.
            pieces = {
                name: column if step >= len(batch) else pa.concat_arrays([column[start:stop]])
                for name, column in columns.items()
            }
            places = rows_before + np.arange(start + 1, stop + 1)
            yield Rows({name: in_usual_types(piece) for name, piece in pieces.items()}, places)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[pa.ipc.RecordBatchFileReader, Footer]]:
        with streams.open_seekable(self.file.path, streams.compression_of(self.file.path)) as stream:
            yield pa.ipc.open_file(stream), Footer(stream)
