"""Arrays as Arrow columns: one level of lists for each axis of a row."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import Reasons, WrongTypeError, is_list
from transforms.fields import Shape

# Arrow refuses NumPy's other units, and takes a count of 10 seconds for one of seconds.
_ARROW_TIME_UNITS = [(unit, 1) for unit in ("D", "s", "ms", "us", "ns")]


def from_numpy(rows: np.ndarray, zone: str | None = None) -> pa.Array:
    """The first axis counts the rows. A masked value is a missing one. With `zone`, times are instants in UTC."""
    flat = np.ascontiguousarray(rows, None if rows.dtype.isnative else rows.dtype.newbyteorder("=")).reshape(-1)
    column = _flat_column(flat)
    if zone and pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit, zone))
    if np.ma.is_masked(rows):
        column = column.take(pa.array(np.arange(len(flat)), mask=np.ma.getmaskarray(rows).reshape(-1)))
    for axis in range(rows.ndim - 1, 0, -1):
        size, count = rows.shape[axis], int(np.prod(rows.shape[:axis]))
        empty = None if size else pa.LargeListArray.from_arrays(np.zeros(count + 1, np.int64), column)
        column = pa.FixedSizeListArray.from_arrays(column, size) if empty is None else empty
    return column


def _flat_column(flat: np.ndarray) -> pa.Array:
    kind = flat.dtype.kind
    if kind in "cV":
        raise WrongTypeError(f"real numbers or text, not {flat.dtype}")
    if kind == "U" and flat.view(np.uint32).max(initial=0) > sys.maxunicode:
        raise WrongTypeError("valid text")
    if kind == "O" and any(isinstance(cell, np.ndarray | list) for cell in flat):
        return from_cells(flat)
    if kind in "OSTU":
        return pa.array(flat.tolist(), from_pandas=True)
    if kind == "M" and np.datetime_data(flat.dtype) not in _ARROW_TIME_UNITS:
        return pa.array(flat.astype("datetime64[us]"))
    return pa.array(flat.astype(np.float64) if kind == "f" and flat.itemsize > 8 else flat)


def from_cells(cells: Sequence[Any] | np.ndarray) -> pa.Array:
    """Rows that are arrays of any length, and alike in their other axes."""
    arrays = [None if cell is None else np.atleast_1d(cell) for cell in cells]
    offsets = np.cumsum([0, *(0 if array is None else len(array) for array in arrays)])
    filled = [array for array in arrays if array is not None and len(array)] or [np.empty(0)]
    steps = np.ma.concatenate(filled) if any(map(np.ma.isMaskedArray, filled)) else np.concatenate(filled)
    is_missing = pa.array([array is None for array in arrays], pa.bool_())
    return pa.LargeListArray.from_arrays(offsets, from_numpy(steps), mask=is_missing)


def in_usual_types(column: pa.Array) -> pa.Array:
    """With Arrow's tensors as nested lists, and without views of texts, which few of Arrow's functions take."""
    if isinstance(column, pa.FixedShapeTensorArray) and len(column.type.shape) > 1 and all(column.type.shape):
        return _with_axes(column)
    kind = _without_views(column.type)
    return column if kind == column.type else column.cast(kind)


def _with_axes(tensors: pa.FixedShapeTensorArray) -> pa.Array:
    """They are stored as flat lists, whose axes may lie in another order."""
    kind, size = tensors.type, tensors.storage.type.list_size
    order = np.arange(size).reshape(kind.shape).transpose(kind.permutation)
    values = tensors.storage.values.slice(tensors.offset * size, len(tensors) * size)
    if kind.permutation:
        values = values.take((np.arange(0, len(values), size)[:, None] + order.ravel()).ravel())
    for length in order.shape[:0:-1]:
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return pa.FixedSizeListArray.from_arrays(values, len(order), mask=tensors.is_null())


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        items = _without_views(kind.value_type)
        return kind if items == kind.value_type else pa.large_list(items)
    return kind


@dataclasses.dataclass(frozen=True)
class Nested:
    """A column taken apart into its values and each row's shape."""

    values: pa.Array
    sizes: np.ndarray
    shapes: np.ndarray
    """A row for each row. An axis along which the lists differ in length is -1."""

    @classmethod
    def of(cls, column: pa.Array) -> "Nested":
        sizes, axes = np.ones(len(column), np.int64), []
        column = column.storage if isinstance(column, pa.ExtensionArray) and is_list(column.storage) else column
        while is_list(column):
            if pa.types.is_fixed_size_list(column.type) and not column.null_count:
                axes.append(np.minimum(sizes, 1) * column.type.list_size)
                column, sizes = column.flatten(), sizes * column.type.list_size
                continue
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            below = np.diff(np.concatenate([[0], np.cumsum(lengths)])[np.concatenate([[0], np.cumsum(sizes)])])
            axis = below // np.maximum(sizes, 1)
            axis[np.repeat(np.arange(len(sizes)), sizes)[lengths != np.repeat(axis, sizes)]] = -1
            column, sizes = column.flatten(), below
            axes.append(axis)
        return cls(column, sizes, np.stack(axes, axis=1) if axes else np.empty((len(sizes), 0), np.int64))

    @classmethod
    def joined(cls, parts: list[tuple[np.ndarray, "Nested"]]) -> "Nested":
        """From parts that each come with the numbers of their rows. Rows with fewer axes get more, of length 1."""
        if len(parts) == 1:
            return parts[0][1]
        order, rank = np.argsort(np.concatenate([rows for rows, _ in parts])), max(p.shapes.shape[1] for _, p in parts)
        sizes = np.concatenate([part.sizes for _, part in parts])
        shapes = [np.pad(p.shapes, [(0, 0), (0, rank - p.shapes.shape[1])], constant_values=1) for _, p in parts]
        values = pa.concat_arrays([part.values for _, part in parts])
        rows = pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(sizes)]), values)
        return cls(rows.take(order).flatten(), sizes[order], np.concatenate(shapes)[order])

    def usual_shape(self, may_vary: bool) -> Shape:
        shapes, counts = np.unique(
            self.shapes[(self.sizes > 0) & (self.shapes >= 0).all(axis=1)], axis=0, return_counts=True
        )
        if not len(shapes):
            return ()
        usual = shapes[counts.argmax()].tolist()
        # A few rows of another length are faults; many are a length that varies.
        varies = may_vary and counts.max() < 0.9 * counts.sum()
        return (None, *usual[1:]) if varies else tuple(usual)

    def fits(self, shape: Shape) -> np.ndarray:
        """Which rows have this shape, apart from axes of length 1, or are flat lists that fill it."""
        step = int(np.prod([size or 1 for size in shape]))
        fills = self.sizes % step == 0 if None in shape else self.sizes == step
        if self.shapes.shape[1] <= 1:
            return fills
        distinct, index = np.unique(self.shapes, axis=0, return_inverse=True)
        fixed = [size for size in shape if size not in (None, 1)]
        alike = [
            [size for size in found[None in shape :] if size != 1] == fixed and -1 not in found
            for found in distinct.tolist()
        ]
        return fills & np.array(alike, bool)[index.ravel()]

    def rows_with(self, values: np.ndarray) -> np.ndarray:
        """From a flag for each value to one for each row."""
        rows = np.zeros(len(self.sizes), bool)
        rows[np.searchsorted(np.cumsum(self.sizes), np.flatnonzero(values), "right")] = True
        return rows


def single_values(column: pa.Array, advice: str = "") -> tuple[pa.Array, Reasons]:
    """Records and arrays hold even one value as a list."""
    if not is_list(column):
        return column, []
    nested = Nested.of(column)
    several = nested.sizes > 1
    if len(column) and several.all():
        raise WrongTypeError(f"single {advice}")
    values = nested.values.take(pa.array(np.cumsum(nested.sizes) - 1, mask=nested.sizes != 1))
    return values, [(several, "several values, where one is needed")]


def hot_size(column: pa.Array) -> int | None:
    """The length of the rows, if nearly all of them are vectors of zeros and ones."""
    if (nested := _of_numbers(column)) is None or not (filled := nested.sizes[nested.sizes > 0]).size:
        return None
    size = int(np.bincount(filled).argmax())
    return size if size > 1 and _are_hot(nested, size).sum() >= 0.9 * filled.size else None


def hot_classes(column: pa.Array, size: int | None) -> tuple[pa.Array, Reasons]:
    """Where rows are vectors of zeros and ones, the indices of their ones. Any other column stays as it is."""
    size, nested = size or hot_size(column), _of_numbers(column)
    if not size or nested is None or nested.sizes.max(initial=0) < 2:
        return column, []
    is_hot, hot = _are_hot(nested, size), np.zeros((len(column), size), bool)
    hot[is_hot] = nested.values.to_numpy(zero_copy_only=False)[np.repeat(is_hot, nested.sizes)].reshape(-1, size)
    offsets = np.concatenate([[0], np.cumsum(hot.sum(axis=1))])
    indices = pa.LargeListArray.from_arrays(offsets, np.nonzero(hot)[1], mask=pa.array(~is_hot))
    return indices, [(~is_hot & (nested.sizes > 0), f"not {size} zeros and ones, as the other rows are")]


def as_one_label(items: list[str], separator: str | None) -> str:
    """One element's list of classes, or of zeros and ones, as a cell would have it."""
    if items[1:] and all(re.fullmatch(r"[01](?:\.0?)?", item) for item in items):
        items = [str(index) for index, item in enumerate(items) if item.startswith("1")]
    return (separator or ",").join(items) or separator or ""


def _of_numbers(column: pa.Array) -> Nested | None:
    nested = Nested.of(column) if is_list(column) else None
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return nested if nested and any(kind(nested.values.type) for kind in kinds) else None


def _are_hot(nested: Nested, size: int) -> np.ndarray:
    return (nested.sizes == size) & ~nested.rows_with(~np.isin(nested.values.to_numpy(zero_copy_only=False), (0, 1)))
