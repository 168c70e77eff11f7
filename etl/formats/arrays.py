"""What the formats that hold arrays share: slices, and reading by ranges of rows or by whole files."""

import abc
import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from etl.columns.arrays import WrongTypeError
from etl.columns.names import MissingColumnError
from etl.columns.nested import from_numpy
from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.base import ListedColumn, Reader, Request, Rows, evenly
from etl.formats.selectors import Selector, described, find_selector, own_name
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from transforms import limits


@dataclasses.dataclass(frozen=True)
class RowRange:
    rows: range
    size: int


class ArrayReader(Reader):
    options: ClassVar[tuple[str, ...]] = ("example",)
    has_fixed_types = True
    can_be_cut = True
    reads_objects: ClassVar[bool] = False
    """Whether cells of any length can be read, which in some formats are pickled."""

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        self.is_one_example = request.source.example == "file"
        self.rows, self.batch_rows = 1, 1
        # A file that is one example is opened only once, to read it.
        if not self.is_one_example:
            with self._arrays() as arrays:
                self._plan(arrays)

    @abc.abstractmethod
    def open_arrays(self) -> contextlib.AbstractContextManager[Mapping[str, Any]]:
        """By name, each with a `shape` and a `dtype`. A slice reads those rows, and `()` all of the array."""

    def list_columns(self) -> list[ListedColumn]:
        with self._arrays() as arrays:
            return listed_columns(arrays, self.reads_objects)

    def selectors(self) -> dict[str, Selector]:
        """What each wanted column takes of the arrays."""
        with self._arrays() as arrays:
            return self._selectors(arrays)

    def estimated_rows(self) -> float:
        return self.rows

    def spans(self) -> Iterator[RowRange | None]:
        return self._spans_from(range(0, self.rows, self.batch_rows))

    def sampled_spans(self, count: int) -> list[RowRange | None]:
        return list(self._spans_from(evenly(range(0, self.rows, self.batch_rows), count)))

    def _spans_from(self, starts: Iterable[int]) -> Iterator[RowRange | None]:
        if self.is_one_example or not self.can_be_cut:
            yield None
            return
        for start in starts:
            rows = range(self.rows)[start : start + self.batch_rows]
            yield RowRange(rows, self.file.size * len(rows) // self.rows)

    def read(self, span: RowRange | None) -> Iterator[Rows]:
        with self._arrays() as arrays:

            def column(text: str, selector: Selector, values: np.ndarray) -> pa.Array:
                return as_column(self.file.path, text, values, getattr(arrays[selector.array], "zone", None))

            if self.is_one_example:
                selectors = self._selectors(arrays)
                used = [arrays[name] for name in {each.array for each in selectors.values()}]
                check_example_size(self.file.path, sum(math.prod(each.shape) * each.dtype.itemsize for each in used))
                values = one_example(arrays, selectors)
                columns = {text: column(text, each, values[text][None]) for text, each in selectors.items()}
                yield Rows(columns, np.ones(1, np.int64))
                return
            rows = span.rows if span else range(self.rows)
            for batch in (rows[start : start + self.batch_rows] for start in range(0, len(rows), self.batch_rows)):
                loaded = {
                    (name, first): arrays[name][first + batch.start : first + batch.stop]
                    for name, first in sorted({(each.array, first) for first, each in self._by_rows.values()})
                }
                columns = {
                    text: column(text, each, each.apply(loaded[each.array, first]))
                    for text, (first, each) in self._by_rows.items()
                }
                yield Rows(columns, np.arange(batch.start + 1, batch.stop + 1))

    @contextlib.contextmanager
    def _arrays(self) -> Iterator[Mapping[str, Any]]:
        with streams.explained(self.file.path), self.open_arrays() as arrays:
            yield arrays

    def _selectors(self, arrays: Mapping[str, Any]) -> dict[str, Selector]:
        selectors = {}
        for text, user in reversed(self.request.columns.items()):
            try:
                selectors[text] = find_selector(text, user, arrays, self.file.path)
            except MissingColumnError:
                if not self.can_do_without(text):
                    raise
        # HDF5 compresses arrays inside the file, and stores nothing for a part that was never written.
        size = sum(getattr(arrays[name], "nbytes", 0) for name in {each.array for each in selectors.values()})
        streams.check_unpacking(self.file.path, size, self.file.size, "If it is meant so, store it uncompressed")
        self.request.refuse_leaks(self.file.path, selectors, lambda a, b: a.overlaps(b, not self.is_one_example))
        return selectors

    def _plan(self, arrays: Mapping[str, Any]) -> None:
        name = storage.shown(self.file.path)
        self._by_rows: dict[str, tuple[int, Selector]] = {}
        counts = {}
        for text, selector in self._selectors(arrays).items():
            try:
                rows, of_a_batch = selector.by_rows(arrays[selector.array].shape[0])
            except IndexError:
                cause = f"{quoted(text)} has no first axis that counts examples. It has: {described(arrays)}"
                raise DataError(f"{name}: {cause}. Begin a slice with `:`, or say `example: file`.") from None
            self._by_rows[text], counts[text] = (rows.start, of_a_batch), len(rows)
        if len(set(counts.values())) > 1:
            lengths = ", ".join(f"{quoted(text)} has {count:,}" for text, count in counts.items())
            raise DataError(f"{name}: its arrays differ in rows: {lengths}. If it is one example, say `example: file`.")
        used = [arrays[name] for name in {selector.array for _, selector in self._by_rows.values()}]
        row_bytes = sum(math.prod(array.shape[1:]) * max(array.dtype.itemsize, 4) for array in used)
        row_bytes += 2**14 * sum(array.dtype.kind == "O" for array in used)  # a guess at a cell of any length
        check_example_size(self.file.path, sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in used))
        self.can_be_cut &= not any(getattr(array, "is_read_whole", False) for array in used)
        self.rows = next(iter(counts.values()), 0)
        self.batch_rows = max(self.request.batch_bytes // max(row_bytes, 64), 1)


def listed_columns(arrays: Mapping[str, Any], reads_objects: bool) -> list[ListedColumn]:
    """The arrays, and the columns of tables: each by its own name where no other has it."""
    addresses = [(name, column) for name, array in arrays.items() for column in array.dtype.names or [None]]
    uses = collections.Counter(column or own_name(name, arrays[name]) for name, column in addresses)
    listed = []
    for name, column in addresses:
        array = arrays[name]
        dtype = array.dtype[column] if column else array.dtype
        own = column or own_name(name, array)
        selector_text = own if uses[own] == 1 else f"{name}/{column}" if column else name
        is_pickled = array.dtype.hasobject and not reads_objects
        is_readable = dtype.base.kind not in "cV" and not is_pickled
        obstacle = None if is_readable else f"it holds {dtype.base.name}, and not real numbers or text"
        listed.append(
            ListedColumn(selector_text, (*array.shape, *dtype.shape), getattr(array, "obstacle", None) or obstacle)
        )
    return listed


def one_example(arrays: Mapping[str, Any], selectors: Mapping[str, Selector]) -> dict[str, np.ndarray]:
    """What each selector takes of the whole arrays."""
    whole = {name: np.asanyarray(arrays[name][()]) for name in {each.array for each in selectors.values()}}
    return {text: each.apply(whole[each.array]) for text, each in selectors.items()}


def check_example_size(path: str, size: int) -> None:
    if why := limits.too_large(size):
        cure = "Check `example`, and store the data with a first axis that counts smaller examples"
        raise DataError(f"{storage.shown(path)}: one example {why}. {cure}.")


def as_column(path: str, text: str, values: np.ndarray, zone: str | None) -> pa.Array:
    try:
        return from_numpy(values, zone)
    except (WrongTypeError, pa.ArrowException, ValueError):
        names = values.dtype.names
        cure = f"Name one of its columns: {', '.join(names)}" if names else "Use another array"
        cause = f"{quoted(text)} holds {values.dtype}, and a field holds real numbers or text"
        raise DataError(f"{storage.shown(path)}: {cause}. {cure}.") from None
