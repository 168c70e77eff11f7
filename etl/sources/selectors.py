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

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values[self.column] if self.column else values)[self.index])

    def by_rows(self, count: int) -> tuple[range, "Selector"]:
        """The rows that it takes, and what it takes of a batch of them."""
        first, *others = self.index or [slice(None)]
        if first is Ellipsis:
            return range(count), self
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
    selector = Selector(name, column, () if index is None else _parse_index(index, text))
    _check_bounds(selector, arrays[name], text, path)
    return selector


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


def _check_bounds(selector: Selector, array: Any, text: str, path: str) -> None:
    """NumPy would quietly cut a range that runs past the end."""
    shape = (*array.shape, *(array.dtype[selector.column] if selector.column else array.dtype).shape)
    index = list(selector.index)
    if Ellipsis in index:
        at = index.index(Ellipsis)
        index[at : at + 1] = [slice(None)] * (len(shape) - len(index) + 1)
    fits = len(index) <= len(shape) and Ellipsis not in index
    for part, size in zip(index, shape, strict=False) if fits else ():
        if isinstance(part, slice):
            fits &= all(abs(end or 0) <= size for end in (part.start, part.stop)) and part.step != 0
            fits = fits and (len(range(size)[part]) > 0 or size == 0)
        else:
            fits &= -size <= part < size
    if not fits:
        cause = f"{quoted(text)} does not fit {quoted(selector.array)}, whose shape is {list(shape)}"
        raise DataError(f"{storage.shown(path)}: {cause}. Mend the slice in source.fields.")
