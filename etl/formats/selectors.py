"""Where a field is in a file of arrays: an array's name, perhaps with a column and a NumPy slice."""

import ast
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from etl.columns.names import MissingColumnError
from fullpass_common.errors import DataError, JobError, quoted, suggestion
from fullpass_common.files import storage

_SHOWN_ARRAYS = 20


class SliceError(MissingColumnError):
    """An array lacks the part that a slice names."""


@dataclasses.dataclass(frozen=True)
class Selector:
    array: str
    column: str | None
    index: tuple[Any, ...]
    extent: tuple[range, ...]
    """The indices that it takes along each axis."""

    def overlaps(self, other: "Selector", within_a_row: bool) -> bool:
        """Whether both take one value. Ranges of rows that are shifted against each other give each row two others."""
        if (self.array, self.column) != (other.array, other.column):
            return False
        if within_a_row and self.extent[:1] != other.extent[:1]:
            return False
        pairs = (sorted(pair, key=len) for pair in zip(self.extent, other.extent, strict=True))
        return all(any(position in longer for position in shorter) for shorter, longer in pairs)

    def apply(self, values: np.ndarray) -> np.ndarray:
        # With the ellipsis, one masked value is still an array of its type.
        return np.asanyarray(values[self.column] if self.column else values)[*self.index, ...]

    def by_rows(self, count: int) -> tuple[range, "Selector"]:
        """The rows that it takes, and what it takes of a batch of them."""
        first, *others = self.index or [slice(None)]
        if not isinstance(first, slice) or first.step not in (None, 1):
            raise IndexError("the first axis counts the examples, so its index must be `:` or a range")
        return range(count)[first], dataclasses.replace(self, index=(slice(None), *others))


def find_selector(text: str, user: str, arrays: Mapping[str, Any], path: str) -> Selector:
    """Check a field's selector against the arrays that a file has, each with a `shape` and a `dtype`."""
    name, column, index = (text, None, None) if text in arrays else _parts_of(text)
    if index is not None and (whole := _find(text, None, arrays)):  # brackets may be part of a column's name
        (name, column), index = whole, None
    elif found := _find(name, column, arrays):
        name, column = found
    else:
        names = [*arrays, *map(own_name, arrays, arrays.values())]
        names += [column for array in arrays.values() for column in array.dtype.names or ()]
        cause = f"{storage.shown(path)} has no array {quoted(text)}, which {user} needs.{suggestion(name, names)}"
        raise MissingColumnError(f"{cause}\nIt has: {described(arrays)}. source.fields says where a field is.", text)
    if obstacle := getattr(arrays[name], "obstacle", None):
        raise DataError(f"{storage.shown(path)}: {quoted(text)} cannot be read: {obstacle}.")
    dtype = arrays[name].dtype[column] if column else arrays[name].dtype
    shape = (*arrays[name].shape, *getattr(dtype, "shape", ()))
    parts = _without_ellipsis(() if index is None else _parse_index(index, text), len(shape))
    if not _fits(parts, shape):
        cause = f"{quoted(text)} does not fit {quoted(name)}, whose shape is {list(shape)}"
        raise SliceError(f"{storage.shown(path)}: {cause}. Mend the slice in source.fields.", text)
    taken = (range(size)[parts[axis] if axis < len(parts) else slice(None)] for axis, size in enumerate(shape))
    extent = tuple(range(each, each + 1) if isinstance(each, int) else each for each in taken)
    return Selector(name, column, parts, extent)


def array_named_in(text: str) -> str:
    """A selector without its column and slice."""
    return _parts_of(text)[0].strip().strip("/")


def own_name(name: str, array: Any) -> str:
    """What a data frame's column or an attribute also goes by, where nothing else has that name."""
    return getattr(array, "column", None) or name.removeprefix("@")


def _parts_of(text: str) -> tuple[str, str | None, str | None]:
    found = re.fullmatch(r"(?s)(.+?)(?:\[(['\"])(.+?)\2\])?(?:\[([^\[\]]*)\])?", text)
    return (found[1], found[3], found[4]) if found else (text, None, None)


def _find(name: str, column: str | None, arrays: Mapping[str, Any]) -> tuple[str, str | None] | None:
    """The array, and the column in it. A column may go by `table/column`, or by its own name if only one has it."""
    name = name if name in arrays else name.strip().strip("/")
    if (path := f"{name}/{column}" if column else name) in arrays:
        return path, None
    if column:
        return (name, column) if name in arrays and column in (arrays[name].dtype.names or ()) else None
    having: list[tuple[str, str | None]] = [
        (key, None) for key, array in arrays.items() if own_name(key, array) == name
    ]
    having += [
        (key, each)
        for key, array in arrays.items()
        for each in array.dtype.names or ()
        if name in (each, f"{key}/{each}")
    ]
    return having[0] if len(having) == 1 else None


def described(arrays: Mapping[str, Any]) -> str:
    def details(array: Any) -> str:
        return f"({array.obstacle})" if getattr(array, "obstacle", None) else f"{list(array.shape)} {array.dtype}"

    shown = [f"{quoted(name)} {details(array)}" for name, array in list(arrays.items())[:_SHOWN_ARRAYS]]
    return (
        ", ".join(shown) + (f" and {len(arrays) - len(shown):,} more" if len(arrays) > len(shown) else "") or "nothing"
    )


def _parse_index(index: str, text: str) -> tuple[Any, ...]:
    def value(node: ast.expr | None) -> Any:
        if isinstance(node, ast.Slice):
            return slice(value(node.lower), value(node.upper), value(node.step))
        number = node and ast.literal_eval(node)
        if node and not (isinstance(number, int) or number is Ellipsis):
            raise ValueError
        return number

    try:
        parsed: Any = ast.parse(f"x[{index}]", mode="eval").body
        return tuple(map(value, parsed.slice.elts if isinstance(parsed.slice, ast.Tuple) else [parsed.slice]))
    except (SyntaxError, ValueError, AttributeError):
        raise JobError(f"source.fields: {quoted(text)} is not a NumPy slice. Write it like data[:, 0:42].") from None


def _without_ellipsis(index: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """So that the first part is that of the first axis, for which `...` need not stand."""
    if Ellipsis not in index:
        return index
    at = index.index(Ellipsis)
    return (*index[:at], *[slice(None)] * (rank - len(index) + 1), *index[at + 1 :])


def _fits(index: tuple[Any, ...], shape: tuple[int, ...]) -> bool:
    """NumPy would quietly cut a range that runs past the end."""

    def fits_axis(part: slice | int, size: int) -> bool:
        if not isinstance(part, slice):
            return -size <= part < size
        is_inside = all(abs(end or 0) <= size for end in (part.start, part.stop))
        return is_inside and part.step != 0 and (len(range(size)[part]) > 0 or size == 0)

    return len(index) <= len(shape) and Ellipsis not in index and all(map(fits_axis, index, shape))
