"""`source.data`: a dict of arrays or a data frame, written to a file that workers can read."""

import contextlib
import datetime
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.arrays import WrongTypeError
from etl.columns.mixed import mixed_column
from etl.columns.names import MissingColumnError
from etl.columns.nested import from_cells, from_numpy
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.formats.selectors import find_selector
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage
from transforms.job.sections import Source
from transforms.ops.spelling import as_text

_BATCH_BYTES = 2**23


def table_of(source: Source) -> pa.Table:
    """Each array, and each slice that `fields` names, becomes a column. What no field can hold is left out."""
    data = source.data
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise JobError("source.data: this is neither a dict of arrays nor a data frame. Give the data again.")
    arrays = {str(name): _as_array(data[name]) for name in (data if isinstance(data, Mapping) else data.columns)}
    for name, selector_text in source.fields.items():
        if selector_text not in arrays:
            selector = find_selector(selector_text, f"source.fields.{name}", arrays, "source.data")
            arrays[selector_text] = selector.apply(arrays[selector.array])
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{quoted(name)} has {len(array):,}" for name, array in arrays.items())
        raise DataError(f"source.data: its arrays differ in rows: {lengths}. Give each one row for each example.")
    return pa.table({name: column for name, array in arrays.items() if (column := _as_column(array)) is not None})


def refuse_leaks(source: Source, request: Request) -> None:
    """The table has each slice as a column of its own, which no longer shows what it was cut from."""
    if not request.source.fields:
        return
    given = source.data.items() if isinstance(source.data, Mapping) else ()
    arrays = {str(name): _as_array(values) for name, values in given if not hasattr(values, "to_frame")}
    selectors = {}
    for selector_text, user in request.columns.items():
        with contextlib.suppress(MissingColumnError):
            selectors[selector_text] = find_selector(selector_text, user, arrays, "source.data")
    request.refuse_leaks("source.data", selectors, lambda a, b: a.overlaps(b, within_a_row=True))


def as_files(table: pa.Table, source: Source, folder: str) -> tuple[list[InputFile], Source]:
    """The table as a file in this folder, and the source that reads it."""
    path = f"{folder}/source.data.arrow"
    with storage.create(path) as stream:
        serialize(table, stream)
    file = InputFile(path, table.nbytes, "train", working_directory=os.getcwd())
    return [file], source.model_copy(update={"data": None, "format": "arrow"})


def with_absolute_paths(table: pa.Table) -> pa.Table:
    """In each column whose first text names a file in the working directory."""
    for index, column in enumerate(table.columns):
        is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
        if is_text and any(map(os.path.isfile, column.drop_null()[:1].to_pylist())):
            paths = pa.array([text and os.path.abspath(text) for text in column.to_pylist()])
            table = table.set_column(index, table.column_names[index], paths)
    return table


def serialize(table: pa.Table, file: Any) -> None:
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table, max(len(table) * _BATCH_BYTES // max(table.nbytes, 1), 1))


def _as_array(values: Any) -> Any:
    if hasattr(values, "to_frame"):
        return values
    try:
        if isinstance(values, list) and any(map(np.ma.isMaskedArray, values)):
            return np.ma.stack(values)
        is_mixed = isinstance(values, list) and any(isinstance(cell, str | bytes) for cell in values)
        return np.atleast_1d(np.array(values, object) if is_mixed else values)
    except ValueError:
        return np.fromiter(values, object, len(values))


def _as_column(array: Any) -> pa.Array | None:
    if hasattr(array, "to_frame") and array.dtype != object:
        with contextlib.suppress(pa.ArrowException, TypeError):
            return pa.array(array, from_pandas=True)
    values = np.asanyarray(array)
    with contextlib.suppress(WrongTypeError, pa.ArrowException, ValueError, TypeError, OverflowError):
        return _column_of_objects(values) if values.dtype == object and values.ndim == 1 else from_numpy(values)
    return None


def _column_of_objects(values: np.ndarray) -> pa.Array:
    import pandas as pd

    cells = np.ma.masked_where(pd.isna(np.asarray(values)), values).tolist()  # with None for each gap
    if set(map(type, cells)) <= {str, bytes, type(None)}:
        return pa.array(cells)
    if len({cell.shape[1:] for cell in cells if isinstance(cell, np.ndarray)}) > 1:
        # As nested lists, in which each row keeps its own shape.
        return pa.array([cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells])
    column = column_of_cells(cells)
    return mixed_column(column, cells) if pa.types.is_string(column.type) else column


def column_of_cells(cells: list[Any]) -> pa.Array:
    """One value from each row. Where their kinds are mixed, they all become text."""
    kinds = set(map(type, cells)) - {type(None)}
    if any(issubclass(kind, datetime.datetime) for kind in kinds) and _differ_in_having_a_zone(cells):
        return _as_texts(cells)
    with contextlib.suppress(WrongTypeError, ValueError, TypeError, OverflowError):
        if any(issubclass(kind, np.ndarray) for kind in kinds):
            return from_cells(cells)
        # Left to itself, Arrow would take True for 1.0, and round a large integer or a time among others.
        if len(kinds) <= 1 or kinds == {int, float}:
            return pa.array(cells, from_pandas=True)
    if kinds & {list, tuple, np.ndarray}:
        lists = [cell if cell is None else _as_texts(np.array(cell, object).ravel()).to_pylist() for cell in cells]
        return pa.array(lists, pa.list_(pa.string()))
    return _as_texts(cells)


def _differ_in_having_a_zone(cells: list[Any]) -> bool:
    """Arrow would take all of these times as it takes the first."""
    return len({cell.tzinfo is None for cell in cells if isinstance(cell, datetime.datetime)}) > 1


def _as_texts(cells: Any) -> pa.Array:
    texts = (cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells)
    return pa.array([None if cell is None or cell != cell else as_text(cell) for cell in texts], pa.string())
