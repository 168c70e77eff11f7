"""Arrow's file format, also known as Feather. Arrays and data frames from Python are read by way of it."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl.files import streams
from etl.files.listing import InputFile
from etl.sources.base import ListedColumn, Reader, Request, Rows, columns_of, evenly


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
        with self._open() as reader:
            self._places, self._count = self.locate(reader.schema.names), reader.num_record_batches

    def list_columns(self) -> list[ListedColumn]:
        with self._open() as reader:
            return columns_of(reader.schema)

    def estimated_rows(self) -> float:
        with self._open() as reader:
            sampled = range(0, self._count, self._count // 4 + 1)
            return self._count * max((len(reader.get_batch(number)) for number in sampled), default=0)

    def spans(self) -> Iterator[Batches]:
        start = first_row = rows = size = 0
        with self._open() as reader:
            for number in range(self._count):
                batch = reader.get_batch(number)
                rows, size = rows + len(batch), size + batch.nbytes
                if size >= self.request.batch_bytes or number + 1 == self._count:
                    yield Batches(range(start, number + 1), first_row, size)
                    start, first_row, size = number + 1, rows, 0

    def sampled_spans(self, count: int) -> list[Batches]:
        return [Batches(range(number, number + 1), 0, 0) for number in evenly(range(self._count), count)]

    def read(self, span: Batches | None) -> Iterator[Rows]:
        row = span.first_row if span else 0
        with self._open() as reader:
            for batch in filter(len, map(reader.get_batch, span.numbers if span else range(self._count))):
                columns = {name: batch.column(place) for name, place in self._places.items()}
                for column in columns.values():
                    column.validate(full=True)
                yield Rows(columns, np.arange(row + 1, row + 1 + len(batch)))
                row += len(batch)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.ipc.RecordBatchFileReader]:
        with streams.open_seekable(self.file.path, streams.compression_of(self.file.path)) as stream:
            yield pa.ipc.open_file(stream)
