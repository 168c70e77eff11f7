"""The variables of a MATLAB 7.3 file, which is HDF5 with the axes reversed."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from etl.formats.decoding.views import Index, View, text_of
from transforms import limits

OWN_GROUPS = ("#refs#", "#subsystem#")
"""Where MATLAB keeps the contents of cells and of objects."""


def variable(dataset: Any, can_be_read: Callable[[Any], bool], turn_vector: bool) -> View:
    """With the shape that MATLAB shows. With `turn_vector`, 1 x N becomes N x 1, since MATLAB has no plain vectors."""
    attributes = dataset.attrs
    kind = text_of(attributes.get("MATLAB_class"))
    if "MATLAB_object_decode" in attributes:
        return View.unreadable(
            f"it is a MATLAB {kind}, whose layout is not public; save plain arrays or cells of chars"
        )
    if attributes.get("MATLAB_empty"):  # it holds its sizes in place of values
        sizes = tuple(map(int, dataset[:32]))
        if math.prod(sizes):
            raise ValueError(f"an empty array claims the shape {list(sizes)}")
        return View.of(np.array([""]) if kind == "char" else np.empty(sizes))

    def read(rows: Index) -> np.ndarray:
        return np.asarray(dataset[..., rows] if isinstance(rows, slice) else dataset[()]).T

    view = View(dataset.shape[::-1], dataset.dtype, read, dataset.nbytes)
    if kind == "char":
        return view.then(_texts, f"U{view.shape[-1]}", shape=view.shape[:-1])
    is_cell = dataset.dtype.kind == "O"
    if (turn_vector or is_cell) and len(view.shape) == 2 and view.shape[0] == 1:
        view = View.of(dataset)
    if is_cell:
        cells = view.then(functools.partial(_cells, dataset.file, can_be_read), object)
        return cells.then(np.ravel, object, shape=view.shape[:1]) if view.shape[1:] == (1,) else cells
    return view.then(lambda values: values != 0, bool) if kind == "logical" else view


def _texts(characters: np.ndarray) -> np.ndarray:
    """A row of UTF-16 for each text, filled up with spaces."""
    encoding = "utf-32-le" if characters.itemsize == 4 else "utf-16-le"
    rows = np.ascontiguousarray(characters, f"<u{max(characters.itemsize, 2)}")
    texts = np.frompyfunc(lambda row: row.decode(encoding, "replace").rstrip(" \0"), 1, 1)
    return texts(rows.view(f"V{rows.shape[-1] * rows.itemsize}")[..., 0].astype(object))


def _cells(file: Any, can_be_read: Callable[[Any], bool], references: np.ndarray) -> np.ndarray:
    """A cell array, or one field of an array of structs: texts, numbers, or arrays of any length."""

    def content(reference: Any) -> Any:
        dataset = file[reference]
        if not can_be_read(dataset) or dataset.dtype.kind in "OV" or "MATLAB_object_decode" in dataset.attrs:
            raise OSError("a cell in it holds something else than chars or real numbers")
        if limits.too_large(dataset.nbytes) or limits.unpacks_too_far(dataset.nbytes, file.id.get_filesize()):
            raise OSError("a cell in it is too large")
        values = variable(dataset, can_be_read, turn_vector=False)[()]
        return values.item() if values.size == 1 else values if values.size else None

    cells = list(map(content, references.ravel()))
    if all(max(cell.shape) == cell.size for cell in cells if isinstance(cell, np.ndarray)):
        cells = [cell.ravel() if isinstance(cell, np.ndarray) else cell for cell in cells]
    return np.fromiter(cells, object, len(cells)).reshape(references.shape)
