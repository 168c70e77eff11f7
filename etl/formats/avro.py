"""Avro's container files, whose blocks fastavro decodes."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from etl.columns.mixed import mixed_column
from etl.columns.structs import item_type, paths_in, type_at, value_at
from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.base import ListedColumn, Reader, Request, Rows, columns_of
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from transforms.ops.spelling import as_text

_GROWTH = 8
"""About how much larger records are as Python's objects."""
_PLAIN_TYPES = {
    **{"null": pa.null(), "boolean": pa.bool_(), "int": pa.int32(), "long": pa.int64()},
    **{"float": pa.float32(), "double": pa.float64(), "string": pa.string(), "enum": pa.string()},
    **{"bytes": pa.large_binary(), "fixed": pa.large_binary(), "map": pa.map_(pa.string(), pa.null())},
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_LOGICAL_TYPES = {
    **{"date": pa.date32(), "time-millis": pa.time32("ms"), "time-micros": pa.time64("us")},
    **{f"timestamp-{name}": pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{f"local-timestamp-{name}": pa.timestamp(unit) for name, unit in _UNITS.items()},
}
_ANY = pa.large_string()
"""Stands for a type whose values become text: a union of several, or a UUID."""


@dataclasses.dataclass(frozen=True)
class Blocks:
    start: int
    size: int
    first_row: int


class AvroReader(Reader):
    extensions = (".avro",)
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        self._compression = streams.compression_of(file.path)
        with self._open() as (_, blocks):
            row = _arrow_type(blocks.writer_schema, {})
        if not pa.types.is_struct(row):
            raise DataError(f"{storage.shown(file.path)}: its rows are not records. Write them as one type of record.")
        self._schema = pa.schema(row)
        present = paths_in(self._schema)
        found = {name: present[index] for name, index in self.locate([name for name, _ in present]).items()}
        self._columns = {name: (key, type_at(self._schema, path)) for name, (key, path) in found.items()}

    def list_columns(self) -> list[ListedColumn]:
        return columns_of(self._schema)

    def estimated_rows(self) -> float:
        with self._open() as (stream, blocks):
            first = next(blocks, None)
            return first.num_records * stream.seek(0, io.SEEK_END) / first.size if first else 0

    def spans(self) -> Iterator[Blocks | None]:
        if self._compression:
            yield None
            return
        with self._open() as (stream, blocks):
            row = 0
            for batch in self._batches(stream, blocks, self.request.batch_bytes):
                yield Blocks(batch[0].offset, sum(block.size for block in batch), row)
                row += sum(block.num_records for block in batch)

    def read(self, span: Blocks | None) -> Iterator[Rows]:
        row = span.first_row if span else 0
        with self._open() as (stream, blocks):
            if span:
                stream.seek(span.start)
            end = span.start + span.size if span else None
            for batch in self._batches(stream, blocks, self.request.batch_bytes // _GROWTH, end):
                records = [record for block in batch for record in block]
                columns = {name: self._column(records, *column) for name, column in self._columns.items()}
                yield Rows(columns, np.arange(row + 1, row + 1 + len(records)))
                row += len(records)

    def _batches(self, stream: IO[bytes], blocks: Any, size: int, end: int | None = None) -> Iterator[list[Any]]:
        """Blocks that together unpack to about this size."""
        batch: list[Any] = []
        held, unpacked, index = 0, 0, stream.tell()
        while index != end and (block := next(blocks, None)):
            batch.append(block)
            more = block.bytes_.getbuffer().nbytes + block.num_records
            held, unpacked, index = held + more, unpacked + more, block.offset + block.size
            streams.check_unpacking(self.file.path, unpacked, self.file.size, "If it is meant so, write it unpacked")
            if held >= size:
                yield batch
                batch, held = [], 0
        if end is None and index != stream.seek(0, io.SEEK_END):
            raise EOFError("it is cut short")
        if batch:
            yield batch

    def _column(self, records: list[dict[str, Any]], key: str, kind: pa.DataType) -> pa.Array:
        cells = [value_at(record, key) for record in records]
        try:
            if item_type(kind) != _ANY:
                return pa.array(cells, kind)
            texts = pa.array(map(_as_texts, cells), pa.string() if kind == _ANY else kind)
        except (pa.ArrowException, TypeError):
            cause = f"the column {quoted(key)} holds maps or records, and a field holds numbers or text"
            raise DataError(f"{storage.shown(self.file.path)}: {cause}. Choose another column.") from None
        return mixed_column(texts, cells) if kind == _ANY else texts

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], Any]]:
        import cramjam
        import fastavro
        from backports import zstd

        faults = (ValueError, TypeError, LookupError, OverflowError, fastavro.schema.SchemaParseException)
        with (
            streams.explained(self.file.path, *faults, cramjam.DecompressionError, zstd.ZstdError),
            streams.open_seekable(self.file.path, self._compression) as stream,
        ):
            if not fastavro.is_avro(stream):
                raise ValueError("it is not an Avro container file")
            stream.seek(0)
            yield stream, fastavro.block_reader(stream)


def _arrow_type(avro: Any, named: dict[str, pa.DataType]) -> pa.DataType:
    """`named` gathers the types that the schema defines, to which it may refer again."""
    if isinstance(avro, str):
        return _PLAIN_TYPES.get(avro) or named.get(avro, _ANY)  # a record may hold itself
    if isinstance(avro, list):
        kinds = {_arrow_type(choice, named) for choice in avro} - {pa.null()}
        return kinds.pop() if len(kinds) == 1 else _ANY
    if avro["type"] == "record":
        kind = pa.struct([(field["name"], _arrow_type(field["type"], named)) for field in avro["fields"]])
    elif avro["type"] == "array":
        kind = pa.large_list(_arrow_type(avro["items"], named))
    elif avro.get("logicalType") == "decimal":
        kind = (pa.decimal128 if avro["precision"] <= 38 else pa.decimal256)(
            min(avro["precision"], 76), avro.get("scale", 0)
        )
    elif avro.get("logicalType") == "uuid":
        kind = _ANY
    else:
        kind = _LOGICAL_TYPES.get(avro.get("logicalType")) or _arrow_type(avro["type"], named)
    named[avro.get("name", "")] = kind
    return kind


def _as_texts(cell: Any) -> Any:
    if isinstance(cell, list):
        return list(map(_as_texts, cell))
    return cell if cell is None or isinstance(cell, dict | bytes) else as_text(cell)
