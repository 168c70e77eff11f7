"""The data frames and series that pandas's `to_hdf` writes, as an array for each column and each level of the index.

pandas cannot be asked to read them: it unpickles their attributes and texts, which would run code from the file.
"""

import contextlib
import dataclasses
import datetime
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from etl.formats.decoding import pickles
from etl.formats.decoding.views import View, text_of

KINDS = ("frame", "series", "frame_table", "series_table")
"""The values of a group's attribute `pandas_type`."""

_DAYS_BEFORE_1970 = datetime.date(1970, 1, 1).toordinal()

Columns = Iterator[tuple[str, View]]


def columns_in(group: Any, datasets: Mapping[str, Any]) -> dict[str, View]:
    """`datasets` are those below the group, by their paths from it."""
    is_table = text_of(group.attrs["pandas_type"]).endswith("_table")
    columns: dict[str, View] = {}
    for name, view in _table(group, datasets) if is_table else _Fixed(group, datasets).columns():
        columns[name] = dataclasses.replace(view, column=name)
    return columns


def _table(group: Any, datasets: Mapping[str, Any]) -> Columns:
    """The format `table`: one compound array, in which a field holds one column or a block of them."""
    table = datasets["table"]
    rows, info, encoding = View.of(table).shared(), _attribute(group, "info") or {}, _attribute(group, "encoding")
    categories: View | None
    for field in table.dtype.names:
        about, kind, is_index = info.get(field, {}), table.dtype[field], field == "index"
        block = rows.then(operator.itemgetter(field), kind.base)
        type_name = _attribute(table, f"{field}_kind" if is_index else f"{field}_dtype")
        no_text = _attribute(table, f"{field}_nan_rep")
        if no_text is None and not is_index and not _attribute(group, "data_col_nan_rep"):
            no_text = _attribute(group, "nan_rep") or "nan"  # before pandas 3.1, all columns had the same
        if (meta := f"meta/{field}/meta") + "/table" in datasets:
            categories = dict(_table(group[meta], {"table": datasets[f"{meta}/table"]}))["values"]
        else:  # pandas stores no list for a column without any category
            categories = View.of(np.empty(0)) if _attribute(table, f"{field}_meta") == "category" else None
        names = [about.get("index_name") or "index"] if is_index else _attribute(table, f"{field}_kind")
        for position, name in enumerate(names):
            view = _typed(_column(block, position), type_name, about, encoding, no_text)
            yield _name_of(name), view if categories is None else _from_codes(view, categories)


class _Fixed:
    """The format `fixed`: an array for each block of columns, beside one of their names."""

    def __init__(self, group: Any, datasets: Mapping[str, Any]) -> None:
        self._group, self._datasets = group, datasets
        self._is_series = text_of(group.attrs["pandas_type"]) == "series"

    def columns(self) -> Columns:
        yield from (index := list(self._levels("index" if self._is_series else "axis1")))
        rows = index[0][1].shape
        if self._is_series:
            yield _name_of(_attribute(self._group, "name") or "values"), self._values("values", rows)[0]
        for block in range(_attribute(self._group, "nblocks") or 0):
            names = list(zip(*(view[()].tolist() for _, view in self._levels(f"block{block}_items")), strict=True))
            yield from zip(map(_name_of, names), self._values(f"block{block}_values", rows, len(names)), strict=True)

    def _levels(self, key: str) -> Columns:
        if _attribute(self._group, f"{key}_variety") != "multi":
            yield _name_of(_attribute(self._datasets[key], "name") or "index"), self._values(key)[0]
        for level in range(_attribute(self._group, f"{key}_nlevels") or 0):
            name = _attribute(self._datasets[f"{key}_level{level}"], "name") or f"level_{level}"
            (codes,), (categories,) = self._values(f"{key}_label{level}"), self._values(f"{key}_level{level}")
            yield _name_of(name), _from_codes(codes, categories)

    def _values(self, key: str, rows: tuple[int, ...] | None = None, count: int = 1) -> list[View]:
        """Each column of a block."""
        block, attribute = (
            _block(self._datasets[key], rows).shared(),
            functools.partial(_attribute, self._datasets[key]),
        )
        views = [_column(block, position) for position in range(count)]
        if (type_name := attribute("kind") or attribute("value_type")) == "category":
            return [_from_codes(view, self._values(f"{key}_categories")[0]) for view in views]
        about, no_text = {name: attribute(name) for name in ("tz", "freq")}, attribute("nan_rep")
        encoding = _attribute(self._group, "encoding")
        return [_typed(view, type_name, about, encoding, no_text) for view in views]


def _block(dataset: Any, rows: tuple[int, ...] | None) -> View:
    """Where `rows` tells its length, a pickled one is not loaded before it is read."""
    if "shape" in dataset.attrs:  # an empty array is stored as one value
        return View.of(np.empty(0))
    if "PSEUDOATOM" in dataset.attrs:
        whole = functools.cache(lambda: _objects(dataset))
        return View(rows or whole().shape, np.dtype(object), lambda some: whole()[some], is_read_whole=True)
    # PyTables stores truth values as bit fields, which h5py takes for bytes.
    is_truth = type(dataset.id.get_type()).__name__ == "TypeBitfieldID"
    return View.of(dataset).then(lambda values: values != 0, bool) if is_truth else View.of(dataset)


def _column(block: View, position: int) -> View:
    """A block of one column may lack the second axis."""
    changes: dict[str, Any] = {"shape": block.shape[:1], "nbytes": block.shape[0] * block.dtype.itemsize}
    return block.then(lambda values: values[:, position] if values.ndim > 1 else values, block.dtype, **changes)


def _typed(view: View, type_name: str | None, about: Mapping[str, Any], encoding: str | None, no_text: Any) -> View:
    """As the type that pandas had, which HDF5 lacks. `about` has a time's `tz`, and a period's `freq`."""
    type_name = type_name or ""
    if view.dtype.kind == "O":
        return view.then(_plain_cells, object)
    if view.dtype.kind == "S":
        decoded = view.then(lambda texts: np.strings.decode(texts, encoding or "utf-8"), f"U{view.dtype.itemsize}")
        return decoded.then(lambda texts: np.ma.masked_where(texts == no_text, texts), decoded.dtype)
    if type_name.startswith(("datetime64", "timedelta64")):
        unit = type_name.partition("[")[2].partition(",")[0].rstrip("]") or "ns"
        dtype = np.dtype(f"{type_name.partition('[')[0]}[{unit}]")
        # Times with any zone are stored in UTC.
        return view.then(
            lambda counts: counts.astype(np.int64).view(dtype), dtype, zone="UTC" if about.get("tz") else None
        )
    if type_name == "date":
        return view.then(lambda days: (days - _DAYS_BEFORE_1970).astype("datetime64[D]"), "datetime64[D]")
    if type_name.startswith("period") or (type_name == "integer" and about.get("freq")):
        return View.unreadable("it holds periods; store them as times, with `to_timestamp()`", view.shape)
    return view.then(lambda values: values != 0, bool) if type_name == "bool" else view


def _from_codes(codes: View, categories: View) -> View:
    if categories.obstacle:
        return View.unreadable(categories.obstacle, codes.shape)
    return codes.looked_up(np.arange(categories.shape[0]), categories[()], zone=categories.zone)


def _objects(dataset: Any) -> np.ndarray:
    """A pickled array of objects, whose state is its shape, type, order and cells."""
    _, shape, _, _, cells = pickles.load(dataset[0].tobytes()).state
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _plain_cells(cells: np.ndarray) -> np.ndarray:
    """Where some are texts, all are."""
    if set(map(type, cells)) <= {str}:
        return cells
    plain = list(map(_plain, cells))
    if any(isinstance(cell, str) for cell in plain):
        plain = [cell if cell is None else str(cell) for cell in plain]
    return np.fromiter(plain, object, len(plain))


def _plain(value: Any) -> Any:
    """The value that a pickled object stands for, where it is one that a field can hold."""
    if isinstance(value, type):  # a constant, such as pandas.NA, is pickled by its name
        value = value()
    if not isinstance(value, pickles.Call):
        return None if isinstance(value, float) and np.isnan(value) else value
    match value.name, value.arguments, value.state:
        case (("NA" | "NAType" | "NaT" | "_nat_unpickle" | "__nat_unpickle"), _, _):
            return None
        case "scalar", (dtype, content), _:
            return _plain(_values(dtype, content).item())
        case "_reconstruct", _, (_, shape, dtype, by_column, bytes(content)):
            return _values(dtype, content).reshape(shape, order="F" if by_column else "C")
        case "_frombuffer", (content, dtype, shape, order), _:
            return _values(dtype, content).reshape(shape, order=order)
        case "encode", (str(text), "latin1"), _:
            return text.encode("latin-1")
        case "Decimal", (str(text),), _:
            return float(text)
        case "date", (bytes(content),), _:
            return datetime.date(int.from_bytes(content[:2]), *content[2:]).isoformat()
    raise OSError(f"a column holds pickled {value.name} objects, which are never loaded; store it with a plain type")


def _values(dtype: pickles.Call, content: Any) -> np.ndarray:
    """NumPy refuses to make objects of bytes."""
    kind = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
    return np.frombuffer(content.encode("latin-1") if isinstance(content, str) else _plain(content), kind)


def _attribute(node: Any, name: str) -> Any:
    """PyTables pickles what is neither a number nor a text, and knows a pickle by its last byte."""
    value = node.attrs.get(name)
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if isinstance(value, bytes) and value.endswith(b".") and node.attrs.get_id(name).get_type().get_cset() == 0:
        with contextlib.suppress(ValueError):
            return pickles.load(value)
    return text_of(value) or None


def _name_of(label: Any) -> str:
    """The levels of a column's name are joined as the parts of a path are."""
    if isinstance(label, tuple):
        return "/".join(filter(None, map(_name_of, label)))
    with contextlib.suppress(OSError):
        label = _plain(label)
    return label.name if isinstance(label, pickles.Call) else str(label)
