"""Where a field is in a file of arrays: an array's name, perhaps with a column and a NumPy slice."""

import ast
import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from etl.columns.names import MissingColumnError
from transforms.errors import DataError, JobError, quoted, suggestion
from transforms.files import storage

_SHOWN_ARRAYS = 20


@dataclasses.dataclass(frozen=True)
class Selector:
    array: str
    column: str | None
    index: tuple[Any, ...]
    extent: tuple[range, ...]
    """The places that it takes along each axis."""

    def overlaps(self, other: "Selector", within_a_row: bool) -> bool:
        """Whether both take one value. Ranges of rows that are shifted against each other give each row two others."""
        if (self.array, self.column) != (other.array, other.column):
            return False
        if within_a_row and self.extent[:1] != other.extent[:1]:
            return False
        pairs = (sorted(pair, key=len) for pair in zip(self.extent, other.extent, strict=True))
        return all(any(place in longer for place in shorter) for shorter, longer in pairs)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.asanyarray((values[self.column] if self.column else values)[self.index])

    def by_rows(self, count: int) -> tuple[range, "Selector"]:
        """The rows that it takes, and what it takes of a batch of them."""
        first, *others = self.index or [slice(None)]
        if not isinstance(first, slice) or first.step not in (None, 1):
            raise IndexError("the first axis counts the examples, so its index must be `:` or a range")
        return range(count)[first], dataclasses.replace(self, index=(slice(None), *others))


def find_selector(text: str, user: str, arrays: Mapping[str, Any], path: str) -> Selector:
    """Check a field's place against the arrays that a file has, each with a `shape` and a `dtype`."""
    found = re.fullmatch(r"(?s)(.+?)(?:\[(['\"])(.+?)\2\])?(?:\[([^\[\]]*)\])?", text)
    name, column, index = (text, None, None) if text in arrays or not found else found.group(1, 3, 4)
    name = name if name in arrays else name.strip().strip("/")
    if name not in arrays and column is None:
        # A column of a table may go by `table/column`, or by its own name where only one table has it.
        table, _, column = name.rpartition("/")
        having = [key for key, array in arrays.items() if column in (array.dtype.names or ()) and table in ("", key)]
        name = having[0] if len(having) == 1 else name
    if name not in arrays or (column and column not in (arrays[name].dtype.names or ())):
        names = [*arrays, *(column for array in arrays.values() for column in array.dtype.names or ())]
        cause = f"{storage.shown(path)} has no array {quoted(text)}, which {user} needs.{suggestion(name, names)}"
        raise MissingColumnError(f"{cause}\nIt has: {described(arrays)}. source.fields says where a field is.", text)
    dtype = arrays[name].dtype[column] if column else arrays[name].dtype
    shape = (*arrays[name].shape, *getattr(dtype, "shape", ()))
    parts = _without_ellipsis(() if index is None else _parse_index(index, text), len(shape))
    if not _fits(parts, shape):
        cause = f"{quoted(text)} does not fit {quoted(name)}, whose shape is {list(shape)}"
        raise DataError(f"{storage.shown(path)}: {cause}. Mend the slice in source.fields.")
    taken = (range(size)[parts[axis] if axis < len(parts) else slice(None)] for axis, size in enumerate(shape))
    extent = tuple(range(each, each + 1) if isinstance(each, int) else each for each in taken)
    return Selector(name, column, parts, extent)


def described(arrays: Mapping[str, Any]) -> str:
    shown = [
        f"{quoted(name)} {list(array.shape)} {array.dtype}" for name, array in list(arrays.items())[:_SHOWN_ARRAYS]
    ]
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
