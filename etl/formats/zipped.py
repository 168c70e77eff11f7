"""Several files of arrays, matched row by row."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator

from etl.columns.names import MissingColumnError
from etl.files.listing import InputFile
from etl.formats.arrays import ArrayReader, RowRange
from etl.formats.base import Reader, Request, Rows
from etl.formats.selectors import Selector
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage


class ZippedReader(Reader):
    extensions = ()
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request, open_part: Callable[[InputFile, Request], Reader]) -> None:
        super().__init__(file, request)
        sources = request.source.zipped
        if len(sources) > 1 + len(file.partners):  # one that holds labels may have no test files
            sources = [source for source in sources if file.split in source.paths_by_split()]
        members = list(zip([file, *file.partners], sources, strict=True))

        def reader_of(index: int, names: list[str]) -> ArrayReader:
            member, source = members[index]
            # Which part may do without a column is decided here, and not by each.
            member = dataclasses.replace(member, split="train", partition=())
            fields = {key: field for key, field in request.fields.items() if field.name in names}
            reader = open_part(member, dataclasses.replace(request, source=source, fields=fields))
            if not isinstance(reader, ArrayReader):
                cure = "Only hdf5, netcdf, numpy and binary can, and not with `example: group`"
                raise JobError(f"source: {storage.shown(member.path)} cannot be zipped. {cure}.")
            return reader

        owned: dict[int, list[str]] = {}
        for name, user in request.columns.items():
            owners = [index for index, (_, source) in enumerate(members) if name in source.fields]
            if not owners or self.can_do_without(name):
                owners = [index for index in owners or range(len(members)) if _opens(reader_of, index, name)]
            if not owners and self.can_do_without(name):
                continue
            if len(owners) != 1:
                cause = f"{'several' if owners else 'none'} of the zipped files have the field {quoted(name)} ({user})"
                raise MissingColumnError(f"source: {cause}. Name it under `fields` of the one that should.", name)
            owned.setdefault(owners[0], []).append(name)
        self._parts = [reader_of(index, names) for index, names in sorted(owned.items())]
        if len({part.rows for part in self._parts}) > 1:
            lengths = ", ".join(f"{storage.shown(part.file.path)} has {part.rows:,}" for part in self._parts)
            raise DataError(f"source: zipped files must have the same number of rows, but {lengths}. Check them.")
        self._refuse_leaks()
        self.is_one_example = all(part.is_one_example for part in self._parts)
        batch_rows = min(part.batch_rows for part in self._parts)
        for part in self._parts:
            part.batch_rows = batch_rows

    def _refuse_leaks(self) -> None:
        """Each part checks its own slices, but one file may be listed twice."""
        for first, second in itertools.combinations(self._parts, 2):
            if _view(first) == _view(second):
                selectors = {
                    self.request.column_of(field): part.selectors()[part.request.column_of(field)]
                    for part in (first, second)
                    for field in part.request.fields.values()
                }
                overlap = functools.partial(Selector.overlaps, within_a_row=first.request.source.example != "file")
                self.request.refuse_leaks(first.file.path, selectors, overlap)

    def estimated_rows(self) -> float:
        return self._parts[0].rows

    def spans(self) -> Iterator[RowRange | None]:
        yield from self._parts[0].spans() if all(part.can_be_cut for part in self._parts) else [None]

    def sampled_spans(self, count: int) -> list[RowRange | None]:
        return self._parts[0].sampled_spans(count) if all(part.can_be_cut for part in self._parts) else [None]

    def read(self, span: RowRange | None) -> Iterator[Rows]:
        for batches in zip(*(part.read(span) for part in self._parts), strict=True):
            columns = {
                field.name: rows.columns[part.request.column_of(field)]
                for part, rows in zip(self._parts, batches, strict=True)
                for field in part.request.fields.values()
            }
            yield Rows(columns, batches[0].row_numbers)


def _view(part: ArrayReader) -> tuple[object, ...]:
    """Where these are equal, a slice means the same values."""
    source = part.request.source
    return part.file.path, source.example == "file", source.dtype, source.header_bytes


def _opens(reader_of: Callable[[int, list[str]], Reader], index: int, name: str) -> bool:
    try:
        next(reader_of(index, [name]).read(None), None)
    except MissingColumnError:
        return False
    return True
