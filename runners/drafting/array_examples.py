"""Finds out whether the examples of HDF5 files are groups, or files whose labels are attributes."""

import contextlib
from typing import Any

from etl.files.listing import InputFile
from etl.sources.base import Reader
from etl.sources.hdf5 import Hdf5Reader
from runners.drafting.opening import opened
from transforms.errors import DataError

_FEWEST_GROUPS = 5
"""Fewer, as in train/x and test/x, more likely hold many rows each."""


def reader_of_examples(reader: Reader, labels: list[str], files: list[InputFile], keys: dict[str, Any]) -> Reader:
    """Where the labels are not among the file's own arrays, a reader that has them. Adds `example` to the keys."""
    if not isinstance(reader, Hdf5Reader) or "example" in keys or _has(reader, labels):
        return reader
    for example in ("file", "group") if len(files) > 1 else ("group",):
        with contextlib.suppress(DataError):
            other = opened(reader.file, keys | {"example": example}, hints=labels)
            if _has(other, labels) and other.estimated_rows() * len(files) >= _FEWEST_GROUPS:
                keys["example"] = example
                return other
    return reader


def _has(reader: Reader, labels: list[str]) -> bool:
    return {label.lstrip("/@") for label in labels} <= {column.name for column in reader.list_columns()}
