"""Cells that hold a file: its bytes, or a path relative to the file that lists it."""

import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from etl.cells.arrays import Reasons, WrongTypeError
from etl.cells.nested import single_values
from transforms import storage

_LIKE_A_PATH = re.compile(rb"[^\x00-\x1f]{1,4000}\.\w{1,8}")


class UnreadableError(Exception):
    """One cell's file cannot be used. The message is the reason for rejecting its row."""


def is_text_or_bytes(kind: pa.DataType) -> bool:
    return any(name in str(kind) for name in ("string", "binary")) and not pa.types.is_nested(kind)


def each_file(
    column: pa.Array, listing: str, read: Callable[[bytes], Any], bare: bool = False
) -> tuple[list[Any], Reasons]:
    """What `read` makes of each cell's content, and None where it cannot. `bare` bytes are never taken for a path."""
    column, reasons = single_values(column, "files")
    if pa.types.is_struct(column.type) and {"bytes", "path"} <= set(column.type.names):
        cells = [cell and (cell["bytes"] or cell["path"]) for cell in column.to_pylist()]
    elif is_text_or_bytes(getattr(column.type, "value_type", column.type)) or pa.types.is_null(column.type):
        cells = column.to_pylist()
    else:
        raise WrongTypeError("the bytes of files, or their paths")
    results, more = each_cell(cells, lambda cell: read(_content(cell, listing, bare)))
    return results, reasons + more


def each_cell(cells: Any, read: Callable[[Any], Any]) -> tuple[list[Any], Reasons]:
    results: list[Any] = []
    failures: dict[str, np.ndarray] = {}
    for row, cell in enumerate(cells):
        try:
            results.append(read(cell))
        except UnreadableError as error:
            results.append(None)
            failures.setdefault(str(error), np.zeros(len(cells), bool))[row] = True
    return results, [(rows, reason) for reason, rows in failures.items()]


def as_bytes_column(contents: list[bytes | None]) -> pa.Array:
    return pa.array([content or b"" for content in contents], pa.large_binary())


def _content(cell: str | bytes | None, listing: str, bare: bool) -> bytes:
    if isinstance(cell, bytes) and not bare and _LIKE_A_PATH.fullmatch(cell):
        cell = os.fsdecode(cell)
    if isinstance(cell, bytes) and cell:
        return cell
    if not cell or not cell.strip():
        raise UnreadableError("no file is given")
    path = storage.absolute(str(cell).strip(), os.path.dirname(listing))
    try:
        # A list that was written on Windows has backslashes.
        return storage.read_bytes(path if "\\" not in path or storage.exists(path) else path.replace("\\", "/"))
    except FileNotFoundError:
        raise UnreadableError("there is no such file; paths are relative to the file that lists them") from None
    except (OSError, ValueError) as error:
        raise UnreadableError(f"its file cannot be read: {getattr(error, 'strerror', error)}") from None
