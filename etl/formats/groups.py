"""An HDF5 file in which each example is a group, with its arrays and attributes as fields."""

import contextlib
import dataclasses
import itertools
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.names import MissingColumnError
from etl.files import streams
from etl.files.listing import InputFile, natural_order
from etl.formats import hdf5
from etl.formats.arrays import as_column, check_example_size, listed_columns, one_example
from etl.formats.base import Fault, ListedColumn, Reader, Request, Rows
from etl.formats.decoding import contents
from etl.formats.decoding.views import View, damage_as_os_error
from etl.formats.selectors import Selector, SliceError, array_named_in, find_selector
from fullpass_common.errors import DataError
from fullpass_common.files import storage

_FROM_THE_PATH = ("group", "parent")
"""The group's own name, and the name of the group that it is in."""
_MOST_IN_A_SPAN = 4096


@dataclasses.dataclass(frozen=True)
class Groups:
    paths: list[str]
    first_row: int
    size: int


@dataclasses.dataclass(frozen=True)
class _Example:
    row: int
    values: dict[str, np.ndarray]
    """Without those that the group lacks."""
    zones: dict[str, str | None]
    fault: Fault | None = None

    def layout(self) -> dict[str, Any]:
        """Values that are alike in this fit in one column."""
        kinds = {"S": "O", "U": "O"}
        return {
            text: (kinds.get(each.dtype.kind, each.dtype), each.ndim, each.shape[1:], self.zones[text])
            for text, each in self.values.items()
        }


class GroupReader(Reader):
    """A group is an example if it has one of the wanted arrays, or else a wanted attribute and no example below it."""

    extensions = ()

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        self._compression = streams.compression_of(file.path)
        self._use = hdf5.use_of(request)
        self._marks = set(map(array_named_in, request.columns or request.hints)).difference(_FROM_THE_PATH)
        self._absent: dict[str, MissingColumnError] = {}
        with self._root() as root:
            self._find_columns(root)

    def list_columns(self) -> list[ListedColumn]:
        """Those of the first example."""
        with self._root() as root:
            arrays = self._arrays(root, next(self._examples(root)))
            listed = listed_columns(arrays, reads_objects=True)
        return [each for each in listed if each.name not in _FROM_THE_PATH or each.name in self.request.hints]

    def estimated_rows(self) -> float:
        with self._root() as root:
            return sum(1 for _ in self._examples(root))

    def spans(self) -> Iterator[Groups | None]:
        if self._compression:
            yield None
            return
        with self._root() as root:
            paths = list(self._examples(root))
        each = self.file.size // len(paths) + 1
        step = int(np.clip(self.request.batch_bytes // each, 1, _MOST_IN_A_SPAN))
        for start in range(0, len(paths), step):
            yield Groups(some := paths[start : start + step], start + 1, each * len(some))

    def read(self, span: Groups | None) -> Iterator[Rows]:
        with self._root() as root:
            paths = enumerate(span.paths, span.first_row) if span else enumerate(self._examples(root), 1)
            for batch in self._batches(self._example(root, path, row) for row, path in paths):
                texts = [text for text in self.request.columns if text not in self._absent]
                faults = {index: each.fault for index, each in enumerate(batch) if each.fault}
                row_numbers = np.array([each.row for each in batch])
                yield Rows({text: self._column(text, batch) for text in texts}, row_numbers, faults)

    @contextlib.contextmanager
    def _root(self) -> Iterator[Any]:
        path = self.file.path
        with (
            streams.explained(path),
            hdf5.opened(path, self._compression) as source,
            contents.open_hdf5(source) as root,
        ):
            yield root

    def _find_columns(self, root: Any) -> None:
        """A group may lack a field, whose value is then missing. That all do is a mistake."""
        lacking: dict[str, Any] = dict.fromkeys(self.request.columns)
        paths = self._examples(root)
        if (first := next(paths, None)) is None:
            self._marks, wanted = set(), ", ".join(sorted(self._marks)) or "an array"
            if (first := next(paths := self._examples(root), None)) is None:
                cause = f"{storage.shown(self.file.path)} has no group with {wanted}"
                raise DataError(f"{cause}. `example: group` is for an HDF5 file with a group for each example.")
        for path in itertools.chain([first], paths):
            selectors, errors = self._selectors(self._arrays(root, path), path)
            self.request.refuse_leaks(self.file.path, selectors, lambda a, b: a.overlaps(b, within_a_row=False))
            if not (lacking := {text: error or errors[text] for text, error in lacking.items() if text in errors}):
                break
        for text, error in lacking.items():
            if not self.can_do_without(text):
                raise error
        self._absent = lacking

    def _examples(self, root: Any) -> Iterator[str]:
        """Their paths, in the order in which people count."""
        import h5py

        searched = set()

        def below(group: Any, path: str) -> Iterator[str]:
            searched.add(group.id)
            for name in sorted((name for name in group if isinstance(name, str)), key=natural_order):
                item = group.get(name) if contents.stays_inside(group, name) else None
                if not isinstance(item, h5py.Group) or item.id in searched:
                    continue
                inner = iter(()) if self._has_array(item) else below(item, f"{path}{name}/")
                if first := next(inner, None):
                    yield from itertools.chain([first], inner)
                elif self._has_array(item) or any(mark.removeprefix("@") in item.attrs for mark in self._marks):
                    yield path + name

        with damage_as_os_error():
            yield from below(root, "")

    def _has_array(self, group: Any) -> bool:
        import h5py

        names = {mark.partition("@")[0] for mark in self._marks} - {""} if self._marks else group
        return any(contents.stays_inside(group, name) and isinstance(group.get(name), h5py.Dataset) for name in names)

    def _arrays(self, root: Any, path: str) -> dict[str, View]:
        names = map(posixpath.basename, (path, posixpath.dirname(path)))
        arrays = contents.arrays_in(root[path], self._use)
        own = {key: View.of(np.array(name)) for key, name in zip(_FROM_THE_PATH, names, strict=True)}
        return {key: view for key, view in own.items() if f"@{key}" not in arrays} | arrays

    def _selectors(
        self, arrays: dict[str, View], path: str
    ) -> tuple[dict[str, Selector], dict[str, MissingColumnError]]:
        selectors, errors = {}, {}
        for text, user in self.request.columns.items():
            try:
                selectors[text] = find_selector(text, user, arrays, f"{self.file.path}, group {path},")
            except MissingColumnError as error:
                errors[text] = error
        return selectors, errors

    def _example(self, root: Any, path: str, row: int) -> _Example:
        arrays = self._arrays(root, path)
        selectors, errors = self._selectors(arrays, path)
        for text, error in errors.items():
            if isinstance(error, SliceError) and text not in self._absent:
                return _Example(row, {}, {}, Fault(f"{text} does not fit its array", path))
        size = sum(arrays[name].nbytes for name in {each.array for each in selectors.values()})
        check_example_size(self.file.path, size)
        streams.check_unpacking(self.file.path, size, self.file.size, "If it is meant so, store it uncompressed")
        zones = {text: arrays[each.array].zone for text, each in selectors.items()}
        return _Example(row, one_example(arrays, selectors), zones)

    def _batches(self, examples: Iterable[_Example]) -> Iterator[list[_Example]]:
        batch: list[_Example] = []
        layout: dict[str, Any] = {}
        size = 0
        for example in examples:
            own = example.layout()
            if size > self.request.batch_bytes or any(layout.get(text, each) != each for text, each in own.items()):
                yield batch
                batch, layout, size = [], {}, 0
            batch.append(example)
            layout |= own
            size += sum(each.nbytes for each in example.values.values()) + self.request.batch_bytes // _MOST_IN_A_SPAN
        if batch:
            yield batch

    def _column(self, text: str, batch: list[_Example]) -> pa.Array:
        is_there = np.array([text in each.values for each in batch])
        if not (having := list(itertools.compress(batch, is_there))):
            return pa.nulls(len(batch))
        values = [np.ma.atleast_1d(each.values[text]) for each in having]
        column = as_column(self.file.path, text, np.ma.concatenate(values), having[0].zones[text])
        if having[0].values[text].ndim:
            column = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, values)]), column)
        return column.take(pa.array(np.cumsum(is_there) - 1, mask=~is_there))
