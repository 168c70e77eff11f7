"""Arrays of numbers: in the column itself, as raw bytes, or in a file for each row."""

import functools
import io
import math
import tokenize

import numpy as np
import pyarrow as pa

from etl.cells import media, numbers
from etl.columns.arrays import Reasons, flags, simplified
from etl.columns.nested import Nested
from etl.sources.hdf5 import datasets_in
from transforms import limits
from transforms.errors import DataError, listed, quoted
from transforms.fields import Field, Shape


def take_apart(column: pa.Array, field: Field, listing: media.Listing) -> tuple[Nested, Reasons]:
    nested = Nested.of(column)
    holds_files = field.media and media.is_text_or_bytes(nested.values.type) and nested.sizes.max(initial=0) <= 1
    holds_files = holds_files and nested.shapes.shape[1] <= 1
    if not holds_files:
        return nested, []
    bare = bool(field.media.dtype or field.media.decode)
    arrays, reasons = media.each_file(column, listing, functools.partial(_array_in, field), bare)
    found = [array for array in arrays if array is not None]
    rank = max((array.ndim for array in found), default=0)
    shapes = [[0] * rank if array is None else [*array.shape, *[1] * (rank - array.ndim)] for array in arrays]
    values = np.concatenate([array.ravel() for array in found] or [np.empty(0)], dtype=np.float64, casting="unsafe")
    sizes = np.array([0 if array is None else array.size for array in arrays])
    return Nested(pa.array(values), sizes, np.array(shapes, np.int64).reshape(len(arrays), rank)), reasons


def read_tensors(column: pa.Array, field: Field, listing: media.Listing) -> tuple[pa.Array, Reasons]:
    """Each row's values as one flat list. A missing row is all NaN, or empty where the length varies."""
    shape = field.shape or ()
    nested, reasons = take_apart(column, field, listing)
    values, unreadable = _floats(nested.values, field)
    reasons += [(nested.rows_with(cells), reason) for cells, reason in unreadable]
    fits = nested.fits(shape)
    wrong = ~fits & (nested.sizes > 0) & flags(column.is_valid())
    for found in np.unique(nested.shapes[wrong], axis=0)[:10]:
        rows = wrong & (nested.shapes == found).all(axis=1)
        reasons.append((rows, f"its shape is {found.tolist()}, not {_shown(shape)}; see `shape`"))
    reasons.append((wrong, f"its shape is not {_shown(shape)}; see `shape`"))

    values = values if fits.all() else values[np.repeat(fits, nested.sizes)]
    if None in shape:
        return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(nested.sizes * fits)]), values), reasons
    size = math.prod(size or 1 for size in shape)
    if not fits.all():
        present, values = values, np.full((len(column), size), np.nan, values.dtype)
        values[fits] = present.reshape(-1, size)
    return (pa.FixedSizeListArray.from_arrays(values.ravel(), size) if shape else pa.array(values.ravel())), reasons


def _floats(values: pa.Array, field: Field) -> tuple[np.ndarray, Reasons]:
    if values.type == pa.type_for_alias(field.dtype):
        return values.to_numpy(zero_copy_only=False), []
    exact, reasons = numbers.read_numbers(simplified(values)[0], field, ".")
    with np.errstate(over="ignore"):
        narrowed = exact.astype(field.dtype, copy=False)
    return narrowed, [*reasons, (np.isinf(narrowed) & np.isfinite(exact), "a value is too large for float32")]


def _shown(shape: Shape) -> str:
    return str(list(shape)).replace("None", "null")


def _array_in(field: Field, content: bytes) -> np.ndarray:
    options = field.media
    try:
        if options.decode:
            array = np.asanyarray(options.decode(content))
        elif options.dtype:
            array = np.frombuffer(content, options.dtype)
        elif content.startswith(b"\x93NUMPY"):
            array = _npy_array(content)
        else:
            array = _hdf5_array(content, options.key)
    except (DataError, ValueError, EOFError) as error:
        raise media.UnreadableError(str(error).rstrip(".")) from None
    if array.dtype.kind not in "fiub":
        raise media.UnreadableError(f"it holds {array.dtype}, not numbers")
    return np.ma.filled(array.astype(np.float64), np.nan) if np.ma.is_masked(array) else np.asarray(array)


def _npy_array(content: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(content), allow_pickle=False)
    except (MemoryError, SyntaxError, TypeError, OverflowError, tokenize.TokenError):
        raise ValueError("it is not a whole .npy file") from None


def _hdf5_array(content: bytes, key: str | None) -> np.ndarray:
    try:
        with datasets_in(io.BytesIO(content)) as datasets:
            name = key.strip("/") if key else next(iter(datasets)) if len(datasets) == 1 else None
            if name not in datasets:
                raise ValueError(f"`key` is {key and quoted(key)}, and its HDF5 file has {listed(datasets, 8)}")
            if why := limits.too_large(datasets[name].nbytes):
                raise ValueError(f"its array {why}")
            if limits.unpacks_too_far(datasets[name].nbytes, len(content)):
                raise ValueError(f"its array unpacks to more than {limits.UNPACKED_RATIO:,} times its file's size")
            return np.asarray(datasets[name][()])
    except (OSError, OverflowError):
        raise ValueError("it is not a whole .npy or HDF5 file; see `dtype` and `decode`") from None
