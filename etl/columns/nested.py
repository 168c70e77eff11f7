"""Arrays as Arrow columns: one level of lists for each axis of a row."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import Reasons, WrongTypeError, is_list
from transforms.fields import Shape


def from_numpy(rows: np.ndarray) -> pa.Array:
    """The first axis counts the rows."""
    flat = np.ascontiguousarray(rows, rows.dtype.newbyteorder("=")).reshape(-1)
    if flat.dtype.kind == "O" and any(isinstance(cell, np.ndarray | list) for cell in flat):
        column = from_cells(flat)
    elif flat.dtype.kind in "OSU":
        if flat.dtype.kind == "U" and flat.view(np.uint32).max(initial=0) > sys.maxunicode:
            raise WrongTypeError("valid text")
        column = pa.array(flat.tolist(), from_pandas=True)
    elif flat.dtype.kind in "cV":
        raise WrongTypeError(f"real numbers or text, not {flat.dtype}")
    else:
        column = pa.array(flat.astype(np.float64) if flat.dtype.kind == "f" and flat.itemsize > 8 else flat)
    for axis in range(rows.ndim - 1, 0, -1):
        size, count = rows.shape[axis], int(np.prod(rows.shape[:axis]))
        empty = None if size else pa.LargeListArray.from_arrays(np.zeros(count + 1, np.int64), column)
        column = pa.FixedSizeListArray.from_arrays(column, size) if empty is None else empty
    return column


def from_cells(cells: Sequence[Any] | np.ndarray) -> pa.Array:
    """Rows that are arrays of any length, and alike in their other axes."""
    arrays = [None if cell is None else np.atleast_1d(cell) for cell in cells]
    offsets = np.cumsum([0, *(0 if array is None else len(array) for array in arrays)])
    steps = np.concatenate([array for array in arrays if array is not None and len(array)] or [np.empty(0)])
    return pa.LargeListArray.from_arrays(offsets, from_numpy(steps))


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
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            below = np.diff(np.concatenate([[0], np.cumsum(lengths)])[np.concatenate([[0], np.cumsum(sizes)])])
            axis = below // np.maximum(sizes, 1)
            axis[np.repeat(np.arange(len(sizes)), sizes)[lengths != np.repeat(axis, sizes)]] = -1
            column, sizes = column.flatten(), below
            axes.append(axis)
        return cls(column, sizes, np.stack(axes, axis=1) if axes else np.empty((len(sizes), 0), np.int64))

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
    """Where rows are vectors of zeros and ones, the places of their ones. Any other column stays as it is."""
    size, nested = size or hot_size(column), _of_numbers(column)
    if not size or nested is None or nested.sizes.max(initial=0) < 2:
        return column, []
    is_hot, hot = _are_hot(nested, size), np.zeros((len(column), size), bool)
    hot[is_hot] = nested.values.to_numpy(zero_copy_only=False)[np.repeat(is_hot, nested.sizes)].reshape(-1, size)
    offsets = np.concatenate([[0], np.cumsum(hot.sum(axis=1))])
    places = pa.LargeListArray.from_arrays(offsets, np.nonzero(hot)[1], mask=pa.array(~is_hot))
    return places, [(~is_hot & (nested.sizes > 0), f"not {size} zeros and ones, as the other rows are")]


def _of_numbers(column: pa.Array) -> Nested | None:
    nested = Nested.of(column) if is_list(column) else None
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return nested if nested and any(kind(nested.values.type) for kind in kinds) else None


def _are_hot(nested: Nested, size: int) -> np.ndarray:
    return (nested.sizes == size) & ~nested.rows_with(~np.isin(nested.values.to_numpy(zero_copy_only=False), (0, 1)))
