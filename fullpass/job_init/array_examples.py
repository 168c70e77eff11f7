"""Finds out whether the examples of HDF5 files are groups, or files whose labels are attributes."""

import contextlib
from typing import Any

from etl.files.listing import InputFile
from etl.formats.base import Reader
from etl.formats.hdf5 import Hdf5Reader
from fullpass.job_init.opening import opened
from fullpass_common.errors import DataError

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
