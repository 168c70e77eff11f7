"""Opens the real readers before there is a job."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.base import Reader, Request
from etl.formats.registry import format_of, open_reader
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.job.sections import Source

BATCH_BYTES = 2**19
_COLUMNS_IN_A_BATCH = 128
_TOLD_BY_CONTENT = ("tfrecord", "parquet", "arrow", "avro", "numpy", "hdf5", "jsonl")


def source_of(parts: list[dict[str, Any]]) -> Source:
    """Checked as part of a job, so that a fault is worded as in a job file."""
    return Job(source=parts, features={"any": "number"}).source


def request_for(source: Source, names: Iterable[str], hints: Sequence[str] = ()) -> Request:
    """As tensors of any shape, for which a reader passes on whatever a column holds."""
    fields = {name: Field(name, "tensor", ("the job",), shape=None) for name in names}
    # Each column of each batch has a cost of its own, so a wide table takes fewer and larger ones.
    batch_bytes = BATCH_BYTES * min(len(fields) // _COLUMNS_IN_A_BATCH + 1, 16)
    return Request(source, fields, hints=tuple(hints), batch_bytes=batch_bytes)


def opened(file: InputFile, keys: dict[str, Any], names: Iterable[str] = (), hints: Sequence[str] = ()) -> Reader:
    return open_reader(file, request_for(source_of([keys | {"path": file.path}]), names, hints))


def format_and_whether_to_state(file: InputFile, keys: dict[str, Any]) -> tuple[str, bool]:
    """Where the name does not tell, the first reader that accepts the file does."""
    source = source_of([keys | {"path": file.path}])
    if known := format_of(file.path, source, ()) or format_of(streams.inner_name(file.path) or "", source, ()):
        return known, False
    for format_ in _TOLD_BY_CONTENT:
        with contextlib.suppress(DataError):
            if opened(file, {"format": format_}).list_columns():
                return format_, True
    with streams.open_plain(file.path, streams.compression_of(file.path)) as stream:
        if b"\0\0\0" in stream.read(2**12):
            raise DataError(
                f"{storage.shown(file.path)}: neither its name nor its content tells its `format`. State it."
            )
    return "csv", True
