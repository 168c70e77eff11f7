"""Parquet, read by row groups and only in the wanted columns."""

import base64
import contextlib
import dataclasses
import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl.columns.structs import Path, item_type, type_at
from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.base import ListedColumn, Reader, Request, Rows, columns_of
from etl.formats.columnar import Selection
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms import limits

_FIRST_BATCH_ROWS = (1, 256)  # one value of a dictionary may be large
_WRITE_IT_PLAIN = "If it is meant so, write it without compression or dictionaries"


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
            schema = parquet.schema_arrow
            self._group_rows = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            self._selection = Selection.of(self, schema)
            self._columns = list(dict.fromkeys(_stored_as(schema, path) for path in self._selection.paths.values()))
            self._in_utc = _utc_columns(parquet, self._selection.paths)
            row_bytes = self._row_bytes(parquet)
        self._batch_rows = max(int(request.batch_bytes / row_bytes), 1)

    def list_columns(self) -> list[ListedColumn]:
        with self._open() as parquet:
            return columns_of(parquet.schema_arrow)

    def estimated_rows(self) -> float:
        return sum(self._group_rows)

    def _row_bytes(self, parquet: pq.ParquetFile) -> float:
        """Those of the first rows once decoded, or of any group's rows as they are encoded, if that is more."""
        metadata, most = parquet.metadata, 8.0 * max(len(self._columns), 1)
        paths = (parquet.schema.column(leaf).path for leaf in range(metadata.num_columns))
        prefixes = tuple(f"{name}." for name in self._columns)
        leaves = [leaf for leaf, path in enumerate(paths) if f"{path}.".startswith(prefixes)]
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [group.column(leaf) for leaf in leaves]
            unpacked = sum(chunk.total_uncompressed_size for chunk in chunks)
            streams.check_unpacking(self.file.path, unpacked, self.file.size, _WRITE_IT_PLAIN)
            most = max(most, (unpacked + sum(chunk.num_values for chunk in chunks)) / max(group.num_rows, 1))
        streams.check_unpacking(self.file.path, metadata.num_rows, self.file.size, _WRITE_IT_PLAIN)
        if why := limits.too_large(int(most)):
            raise DataError(f"{storage.shown(self.file.path)}: one row {why}. Write smaller examples.")
        for count in _FIRST_BATCH_ROWS:
            rows = int(np.clip(self.request.batch_bytes / most, 1, count))
            if first := next(parquet.iter_batches(rows, columns=self._columns, use_threads=False), None):
                most = max(most, first.nbytes / len(first))
        return most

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
                batch.validate(full=True)
                columns = self._selection.columns(batch)
                columns |= {name: columns[name].cast(_with_zone(columns[name].type)) for name in self._in_utc}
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


def _stored_as(schema: pa.Schema, path: Path) -> str:
    """The name by which a struct's key is read without the others. Within a list, all are read."""
    kind, depth = schema.field(path[0]).type, 1
    while depth < len(path) and pa.types.is_struct(kind):
        kind, depth = kind.field(path[depth]).type, depth + 1
    return ".".join(path[:depth])


def _utc_columns(parquet: pq.ParquetFile, paths: dict[str, Path]) -> list[str]:
    """Those of INT96 times. These are UTC as Spark writes them, unless Arrow's schema says that they had no zone."""
    if not (leaves := [f"{leaf.path}." for leaf in parquet.schema if leaf.physical_type == "INT96"]):
        return []
    written = (parquet.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))) if written else parquet.schema_arrow
    kinds = {name: item_type(type_at(schema, path)) for name, path in paths.items()}
    return [
        name
        for name, kind in kinds.items()
        if pa.types.is_timestamp(kind)
        and (kind.tz or not written)
        and any(leaf.startswith(f"{_stored_as(schema, paths[name])}.") for leaf in leaves)
    ]


def _with_zone(kind: pa.DataType) -> pa.DataType:
    return pa.timestamp("us", "UTC") if pa.types.is_timestamp(kind) else pa.large_list(_with_zone(kind.value_type))
