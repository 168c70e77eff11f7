"""A hash of each row's fields, which copies of the row share. Splits depend on it, so it must never change."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from etl.parsing.texts import tidy
from etl.staging.splitting import mixed


def row_hashes(columns: Mapping[str, pa.Array], rows: int) -> np.ndarray:
    """The order of the columns does not count, and the hashes of two sets of columns add up to that of both."""
    hashes = np.zeros(rows, np.uint64)
    for name, column in columns.items():
        salt = np.uint64(xxhash.xxh3_64_intdigest(name.encode()))
        if pa.types.is_string(column.type):
            coded = column.fill_null("").dictionary_encode()
            # A spreadsheet saves `true` as `TRUE`, and the row is still the same.
            of_distinct = mixed(_hashes_of_bytes(pc.ascii_lower(tidy(coded.dictionary))) ^ salt)
            hashes += of_distinct.take(coded.indices.to_numpy())
        else:
            hashes += mixed(_cell_hashes(column) ^ salt)
    return hashes


def _cell_hashes(column: pa.Array) -> np.ndarray:
    if pa.types.is_floating(column.type):
        values = np.add(column.to_numpy(zero_copy_only=False), 0.0, dtype=np.float64)  # one zero
        values[np.isnan(values)] = np.nan  # and one NaN
        return values.view(np.uint64)
    return _hashes_of_bytes(_as_bytes(column) if pa.types.is_nested(column.type) else column)


def _as_bytes(lists: pa.Array) -> pa.Array:
    values = lists.flatten().to_numpy(zero_copy_only=False)
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64) * values.itemsize
    buffers = [None, pa.py_buffer(np.insert(ends, 0, 0)), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)


def _hashes_of_bytes(cells: pa.Array) -> np.ndarray:
    contents = cells.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64, len(cells))
