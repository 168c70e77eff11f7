"""A hash of each row's values, for rows that have no place in a file. Stored splits depend on it never changing."""

import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.cells.texts import read_texts, tidy
from transforms.values.spelling import as_text


def row_hashes(rows: pa.RecordBatch) -> pa.Array:
    """How rows fall into batches changes the columns' types and order, and which empty ones there are. So a value is
    hashed as text, with its column's name, and an empty one not at all."""
    nothing = pa.scalar(b"", pa.large_binary())
    cells = [pa.repeat(nothing, len(rows))]
    for name in sorted(rows.column_names):
        values = _as_bytes(rows[name]).cast(pa.large_binary()).fill_null(nothing)
        named = pc.binary_join_element_wise(pa.scalar(f"\0{name}\0".encode(), pa.large_binary()), values, nothing)
        cells.append(pc.if_else(pc.equal(values, nothing), nothing, named))
    joined = pc.binary_join_element_wise(*cells, nothing).to_pylist()
    return pa.array([hashlib.blake2b(row, digest_size=8).hexdigest() for row in joined], pa.string())


def _as_bytes(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if pa.types.is_nested(column.type):
        return pa.array([_nested_bytes(cell) for cell in column], pa.large_binary())
    return column if "binary" in str(column.type) else tidy(read_texts(column)[0])


def _nested_bytes(cell: pa.Scalar) -> bytes | None:
    values = cell.values if isinstance(cell, pa.ListScalar) and not isinstance(cell, pa.MapScalar) else None
    while values is not None and isinstance(values, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        values = values.flatten()
    if values is not None and (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return values.to_numpy(zero_copy_only=False).astype(np.float64).tobytes()
    plain = _without_empties(cell.as_py())
    return json.dumps(plain, sort_keys=True).encode() if plain else None


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_empties(item) for key, item in value.items() if item is not None}
    return list(map(_without_empties, value)) if isinstance(value, list | tuple) else value and as_text(value)
