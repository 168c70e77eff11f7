"""The first look at a source, which settles what all of its files are then read with."""

import contextlib
import dataclasses
from typing import Any

import pyarrow as pa

from etl.cells import images, tensors
from etl.cells.converter import Conventions, Converter
from etl.cells.nested import Nested
from etl.listing import InputFile
from etl.placing import is_field
from etl.sources import open_reader
from etl.sources.base import Request, Rows
from transforms import storage
from transforms.errors import DataError
from transforms.fields import Field

_FIRST_LOOK_BYTES = 2**20
_FILES_TRIED = 20
_MIN_BATCH_BYTES = 2**12


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the files of a source."""

    request: Request
    conventions: Conventions
    """Those of the first file, for any file whose own values leave them open."""

    def open(self, file: InputFile) -> Converter:
        return Converter(open_reader(file, self.request), self.conventions)

    @property
    def fields(self) -> dict[str, Field]:
        """Those of the job, without the ones that only place a row."""
        return {name: field for name, field in self.request.fields.items() if is_field(name)}


def first_look(files: list[InputFile], request: Request) -> Reading:
    """Find the fields' shapes and the source's conventions, and any fault that the first rows already show."""
    looking = dataclasses.replace(request, is_first_look=True, batch_bytes=_FIRST_LOOK_BYTES)
    file, converter, rows = _first_readable(files, Reading(looking, {}))
    for other in {each.split: each for each in reversed(files) if each.split != file.split}.values():
        open_reader(other, request)
    fields = {}
    for name, field in request.fields.items():
        with converter.explained(rows, field) as column:
            fields[name] = _settled(field, column, file, converter.reader.has_fixed_types)
    converter = Reading(request := dataclasses.replace(request, fields=fields), {}).open(file)
    try:
        converted = converter.convert(rows)
    except DataError:
        # What a megabyte leaves in doubt, a whole batch may settle.
        converted = converter.convert(rows := first_rows(converter.batches()))

    # A short list of paths may stand for much work, which should still be spread over the workers.
    growth = _size(converted) / max(_size(rows), 1) if any(field.media for field in fields.values()) else 1
    if growth > 4:
        request = dataclasses.replace(request, batch_bytes=max(int(request.batch_bytes / growth / 2), _MIN_BATCH_BYTES))
    return Reading(request, converter.conventions)


def first_rows(batches: Any) -> Any:
    with contextlib.closing(batches):
        return next((rows for rows in batches if len(rows)), None)


def _first_readable(files: list[InputFile], reading: Reading) -> tuple[InputFile, Converter, Rows]:
    """The first rows, passing over files that are empty, and a few that have none that can be read."""
    unreadable = []
    for file in files:
        converter = reading.open(file)
        if rows := first_rows(converter.batches()):
            if len(rows.faults) < len(rows):
                return file, converter, rows
            unreadable.append((file, converter, rows))
            if len(unreadable) == _FILES_TRIED:
                break
    if unreadable:
        return unreadable[0]
    others = f", and neither do the {len(files) - 1:,} other files" if len(files) > 1 else ""
    raise DataError(f"{storage.shown(files[0].path)} has no rows{others}. Check source.path: the input is empty.")


def _settled(field: Field, column: pa.Array, file: InputFile, has_fixed_types: bool) -> Field:
    """The field with its shape, and with the form that is cheapest to carry where the job leaves a choice."""
    if field.form == "image":
        return dataclasses.replace(field, shape=images.image_shape(column, field, file.path))
    if field.takes_numbers and has_fixed_types and pa.types.is_floating(Nested.of(column).values.type):
        return dataclasses.replace(field, form="number")
    if field.shape is not None:
        return field
    nested, _ = tensors.take_apart(column, field, file.path)
    shape = nested.usual_shape(may_vary=field.form == "tensor")
    if field.form == "tensor":
        return dataclasses.replace(field, shape=shape)
    is_vector = any(size != 1 for size in shape)
    is_narrow = is_vector and has_fixed_types and pa.types.is_float32(nested.values.type)
    return dataclasses.replace(field, shape=shape if is_vector else (), form="tensor" if is_narrow else field.form)


def _size(rows: Rows) -> int:
    return sum(column.nbytes for column in rows.columns.values())
