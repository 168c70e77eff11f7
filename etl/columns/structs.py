"""Nested keys, which go by names such as `buyer.age`: those of JSON's objects, and of structs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import is_list

Path = tuple[str, ...]


def paths_in(schema: Iterable[pa.Field]) -> list[tuple[str, Path]]:
    """The columns, and then the keys within them. A column that is itself named `a.b` hides the key `b` of `a`."""
    columns = [(field.name, (field.name,)) for field in schema]
    taken = {name for name, _ in columns}
    nested = (path for field in schema for path in _keys_within(field.type, (field.name,)))
    return [*columns, *((name, path) for path in nested if (name := ".".join(path)) not in taken)]


def _keys_within(kind: pa.DataType, path: Path) -> Iterator[Path]:
    for field in kind if pa.types.is_struct(kind := item_type(kind)) else ():
        yield (*path, field.name)
        yield from _keys_within(field.type, (*path, field.name))


def item_type(kind: pa.DataType) -> pa.DataType:
    """That of the innermost items of lists, and else the type itself."""
    while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind):
        kind = kind.value_type
    return kind


def type_at(schema: pa.Schema, path: Path) -> pa.DataType:
    """That of `column_at`."""
    return column_at(pa.record_batch({path[0]: pa.nulls(0, schema.field(path[0]).type)}), path).type


def column_at(batch: pa.RecordBatch, path: Path) -> pa.Array:
    return _member(batch.column(path[0]), path[1:])


def _member(column: pa.Array, keys: Path) -> pa.Array:
    """A list of structs gives a list."""
    if not keys:
        return column
    if not is_list(column):
        return _member(pc.struct_field(column, [keys[0]]), keys[1:])
    offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy())])
    return pa.LargeListArray.from_arrays(offsets, _member(column.flatten(), keys), mask=column.is_null())


def value_at(value: Any, name: str) -> Any:
    """What has this name in one row of Python's dicts and lists. A key may have dots of its own."""
    if isinstance(value, list):
        return [value_at(item, name) for item in value]
    if not isinstance(value, dict):
        return None
    if name in value:
        return value[name]
    dot = len(name)
    while (dot := name.rfind(".", 0, dot)) >= 0:
        if (found := value_at(value.get(name[:dot]), name[dot + 1 :])) is not None:
            return found
    return None
