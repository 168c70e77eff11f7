"""The first look at a source, which settles what all of its files are then read with."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.cells.arrays import is_list
from etl.cells.converter import Conventions, Converter
from etl.listing import InputFile
from etl.sources import open_reader
from etl.sources.base import Request, Rows
from transforms import storage
from transforms.errors import DataError

_FIRST_LOOK_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the files of a source."""

    request: Request
    conventions: Conventions
    """Those of the first file, for any file whose own values leave them open."""

    def open(self, file: InputFile) -> Converter:
        return Converter(open_reader(file, self.request), self.conventions)

    def rows(self, files: list[InputFile]) -> Iterator[tuple[Converter, Rows]]:
        """All rows as fields, in order."""
        for file in files:
            converter = self.open(file)
            for rows in converter.reader.read(None):
                yield converter, converter.convert(rows)


def first_look(files: list[InputFile], request: Request) -> Reading:
    """Find the fields' shapes and the source's conventions, and any fault that the first rows already show."""
    firsts = {file.split: file for file in reversed(files)}
    for file in firsts.values():
        open_reader(file, request)
    for file in files:
        reader = open_reader(file, dataclasses.replace(request, batch_bytes=_FIRST_LOOK_BYTES))
        if rows := first_rows(reader.read(None)):
            fields = {
                name: dataclasses.replace(field, shape=_shape(rows.columns[request.column_of(field)]))
                if field.shape is None
                else field
                for name, field in request.fields.items()
            }
            converter = Reading(dataclasses.replace(request, fields=fields), {}).open(file)
            try:
                converter.convert(rows)
            except DataError:
                # What a megabyte leaves in doubt, a whole batch may settle.
                converter.convert(first_rows(converter.reader.read(None)))
            return Reading(converter.reader.request, converter.conventions)
    others = f", and neither do the {len(files) - 1:,} other files" if len(files) > 1 else ""
    raise DataError(f"{storage.shown(files[0].path)} has no rows{others}. Check source.path: the input is empty.")


def first_rows(batches: Any) -> Any:
    with contextlib.closing(batches):
        return next((rows for rows in batches if len(rows)), None)


def _shape(column: pa.Array) -> tuple[int, ...]:
    if not is_list(column):
        return ()
    lengths = pc.list_value_length(column)
    usual = pc.mode(lengths.filter(pc.greater(lengths, 0)))
    return (usual[0]["mode"].as_py(),) if len(usual) else ()
