"""Finds files that are given in place of a source's own, and how that source's keys apply to them."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from etl.files.listing import InputFile, match_files, zip_files
from etl.formats.registry import format_by_extension, format_of
from etl.formats.selectors import array_named_in
from etl.read import in_memory
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from transforms.job.sections import Source

_OF_ONE_FORMAT = ("skip", "comment", "encoding", "delimiter")
"""Keys of a source that say how its own files were saved, and would misread those of another format."""


@dataclasses.dataclass(frozen=True)
class InMemory:
    """A data frame or a dict of arrays as input, with a folder for the file that it is read from."""

    data: Any
    folder: str


Input = str | InMemory


def files_like(
    source: Source, format_: str | None, given: Input, wanted: Iterable[str], stated: dict[str, Any] | None = None
) -> tuple[list[InputFile], Source]:
    """The files, and the source as it applies to them, with the keys that are `stated`. Its own had this format."""
    if isinstance(given, InMemory):
        return _in_memory(source, given, stated or {})
    if source.zipped:
        if stated:
            raise JobError("--source does not apply to zipped sources. Give files that are written as those were.")
        return _zipped_files(source, given, set(wanted))
    files, as_read = _files(source, given, [source.fields.get(name, name) for name in wanted])
    as_read = as_read.model_copy(update={"format": (stated or {}).get("format") or as_read.format})
    formats = {format_, as_read.format}
    if len(formats) > 1 and not formats & {None, "text"}:
        # Beside `columns`, `skip` passes over a header that a sheet and its CSV both have.
        kept = {"skip": source.skip} if source.columns and formats == {"csv", "xlsx"} else {}
        as_read = as_read.model_copy(update=dict.fromkeys(_OF_ONE_FORMAT) | kept)
    # These are among the training's conventions, which hold only for files of its format and delimiter.
    return files, as_read.model_copy(update={"decimal": None, "date_order": None} | (stated or {}))


def _in_memory(source: Source, given: InMemory, stated: dict[str, Any]) -> tuple[list[InputFile], Source]:
    """A field is found by its own name, or as the job finds it in the source."""
    names = set(map(str, given.data if isinstance(given.data, Mapping) else getattr(given.data, "columns", ())))
    fields = {
        name: column
        for part in source.zipped or [source]
        for name, column in part.fields.items()
        if name not in names and not names.isdisjoint((column, array_named_in(column)))
    }
    own = Source(data=given.data, fields=fields, missing=source.missing, date_order=source.date_order)
    own = own.model_copy(update=stated)
    return in_memory.as_files(in_memory.table_of(own), own, given.folder)


def _files(source: Source, given: str, columns: Iterable[str] = ()) -> tuple[list[InputFile], Source]:
    """A file of another format than the source's says so by its extension."""
    files = match_files(storage.absolute(given))
    if source.is_beam:
        source = source.model_copy(update={"read": None, "format": None})
    trained_on = next(iter(source.paths_by_split().values()))
    own = format_of(trained_on if isinstance(trained_on, str) else next(iter(trained_on), ""), source, columns)
    theirs = format_by_extension(files[0].path)
    is_other_format = theirs not in (None, "text") and own not in ("files", "binary", "text")
    return files, source.model_copy(update={"format": theirs if is_other_format else own or theirs})


def _zipped_files(source: Source, given: str, names: set[str]) -> tuple[list[InputFile], Source]:
    """INPUT stands for the zipped sources that have inputs, with commas between them."""
    parts = [part for part in source.zipped if names & part.fields.keys() or not part.fields]
    paths = [given] if os.path.exists(given) else given.split(",")
    parts = source.zipped if len(paths) == len(source.zipped) else parts[:1] if len(paths) == 1 else parts
    if len(paths) != len(parts):
        raise JobError(f"the inputs come from {len(parts)} zipped sources. Give a file for each, with commas between.")
    files, sources = zip(*map(_files, parts, paths), strict=True)
    return zip_files(list(files)), source.model_copy(update={"zipped": list(sources)}) if parts[1:] else sources[0]
