"""Parquet, read by row groups and only in the wanted columns."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq

from etl import streams
from etl.listing import InputFile
from etl.sources.base import Reader, Request, Rows

_FIRST_BATCH_ROWS = 256


@dataclasses.dataclass(frozen=True)
class RowGroups:
    groups: range
    first_row: int
    size: int


class ParquetReader(Reader):
    extensions = (".parquet", ".parq", ".pq", ".pqt")
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        self._compression = streams.compression_of(file.path)
        with self._open() as parquet:
            present = parquet.schema_arrow.names
            self._group_rows = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            self._names = {name: present[place] for name, place in self.locate(present).items()}
            # Encoded sizes say little about decoded ones, so some rows are decoded to see.
            first = next(parquet.iter_batches(_FIRST_BATCH_ROWS, columns=self._columns, use_threads=False), None)
        row_bytes = max(first.nbytes / len(first), 8 * first.num_columns) if first else 1
        self._batch_rows = max(int(request.batch_bytes / row_bytes), 1)

    @property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(self._names.values()))

    def spans(self) -> Iterator[RowGroups]:
        start = first_row = rows = 0
        for group, count in enumerate(self._group_rows, 1):
            rows += count
            if rows >= self._batch_rows or group == len(self._group_rows):
                yield RowGroups(range(start, group), first_row, self.file.size * rows // max(sum(self._group_rows), 1))
                start, first_row, rows = group, first_row + rows, 0

    def read(self, span: RowGroups | None) -> Iterator[Rows]:
        row = span.first_row if span else 0
        with self._open() as parquet:
            groups = span.groups if span else range(parquet.num_row_groups)
            for batch in (
                parquet.iter_batches(self._batch_rows, groups, self._columns, use_threads=False) if groups else ()
            ):
                columns = {name: batch.column(column) for name, column in self._names.items()}
                yield Rows(columns, np.arange(row + 1, row + 1 + len(batch)))
                row += len(batch)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with streams.open_seekable(self.file.path, self._compression) as stream:
            yield pq.ParquetFile(
                stream,
                buffer_size=io.DEFAULT_BUFFER_SIZE * 32,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
