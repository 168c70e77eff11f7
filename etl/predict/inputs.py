"""Reads the input of `predict` as the job's source is read, into batches that keep every row."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from etl.earlier_transform import fields_as_prepared
from etl.files.listing import InputFile, match_files, zip_files
from etl.formats import format_by_extension, format_of
from etl.formats.base import Request
from etl.formats.selectors import array_named_in
from etl.parsing.conventions import trained_conventions
from etl.parsing.converter import Converter
from etl.read import in_memory
from etl.read.reading import Reading
from etl.staging.row_keys import COPIED, ENTITY, KEPT, ORDER, RowKeys, key_fields
from fullpass_common.errors import JobError, quoted
from fullpass_common.files import storage
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import Transform
from transforms.fields import Field
from transforms.job.sections import Source

ERROR, FAULTY_FIELD, FILE, ROW = "\0error", "\0field", "\0file", "\0row"

_GATHERED_BYTES = 2**20
_OF_ONE_FORMAT = ("skip", "comment", "encoding", "delimiter")
"""Keys of a source that say how its own files were saved, and would misread those of another format."""


@dataclasses.dataclass(frozen=True)
class InMemory:
    """A data frame or a dict of arrays as input, with a folder for the file that it is read from."""

    data: Any
    folder: str


Input = str | InMemory


def fields_to_predict(export: Export) -> dict[str, Field]:
    """Those that the export takes, and those that order its windows."""
    keys = key_fields(export.job, export.job.needed_fields())
    return fields_as_prepared(export, inputs_only=True) | {name: keys[name] for name in (ENTITY, ORDER) if name in keys}


def plan_reading(
    export: Export, given: Input, keep: list[str], stated: dict[str, Any] | None = None
) -> tuple[list[InputFile], Reading]:
    """As the job's source is read, but without the labels."""
    job, manifest = export.job, export.manifest
    needed = job.needed_fields()
    fields = fields_to_predict(export) | {COPIED + name: Field(name, "raw", ("--keep",)) for name in keep}
    files, source = find_input(export, given, [field.name for field in fields.values()], stated)
    labels = tuple(source.fields.get(name, name) for name in needed if name not in fields)
    request = Request(source.without_lists(), fields, is_new=True, keeps_every_row=True, labels=labels)
    return files, Reading(request, {}, trained=trained_conventions(manifest))


def find_input(
    transform: Transform, given: Input, wanted: Iterable[str], stated: dict[str, Any] | None = None
) -> tuple[list[InputFile], Source]:
    """The files that INPUT names, and the job's source as it applies to them, with the keys that are `stated`."""
    source, manifest = transform.job.source, transform.manifest
    if isinstance(given, InMemory):
        return _in_memory(source, given, stated or {})
    if source.zipped:
        if stated:
            raise JobError("--source does not apply to zipped sources. Give files that are written as those were.")
        return _zipped_files(source, given, set(wanted))
    files, as_read = _files(source, given, [source.fields.get(name, name) for name in manifest["fields"]])
    as_read = as_read.model_copy(update={"format": (stated or {}).get("format") or as_read.format})
    formats = {manifest["format"], as_read.format}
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


def input_batches(
    converters: Iterable[Converter], keys: RowKeys, names_files: bool, has_positions: bool, span: object
) -> Iterator[pa.RecordBatch]:
    """Every row, with why it cannot be used where that is so. Small files are gathered into one batch."""
    waiting: list[pa.RecordBatch] = []
    held = 0
    for converter in converters:
        file = converter.reader.file
        name = os.fsencode(storage.shown(file.path)).decode(errors="replace")
        for read in map(converter.convert, converter.batches(span)):
            rows = keys.reject_timeless(read, file)
            errors, faulty = np.full((2, len(rows)), None)
            for index, fault in rows.faults.items():
                faulty[index] = fault.field
                cause = f"{fault.field}: {fault.reason}: {quoted(fault.value)}" if fault.field else fault.reason
                errors[index] = f"{f'{name}, ' if names_files else ''}row {rows.row_numbers[index]}: {cause}"
            error = pa.array(errors, pa.string())
            added = {ERROR: error, KEPT: error.is_null(), FAULTY_FIELD: pa.array(faulty, pa.string())}
            if has_positions:
                added[ROW] = pa.array(rows.row_numbers, pa.int64())
                added[FILE] = pa.repeat(os.fsencode(file.path).decode(errors="replace"), len(rows))
            if keys.is_windowed:
                added |= zip((ENTITY, ORDER), keys.sequence_keys(rows, file), strict=True)
            batch = pa.record_batch(rows.columns | added)
            if waiting and (batch.schema != waiting[0].schema or held > _GATHERED_BYTES):
                yield pa.concat_batches(waiting)
                waiting, held = [], 0
            waiting.append(batch)
            held += batch.nbytes
    if waiting:
        yield pa.concat_batches(waiting)


def output_batch(
    rows: pa.RecordBatch | None, answers: dict[str, pa.Array], keep: list[str], has_positions: bool
) -> pa.RecordBatch:
    """Where the rows were, the kept columns, the outputs, and last the errors. Without rows, only the names."""
    positions = {"input_file": FILE, "input_row": ROW} if has_positions else {}
    own = {f"row_{name}" if name in answers else name: key for name, key in (positions | {"error": ERROR}).items()}
    # A kept field is often the label, whose name the prediction has.
    copied = {f"{name}_input" if name in (*answers, *own) else name: COPIED + name for name in keep}
    columns = {name: pa.array([], pa.string()) if rows is None else rows[key] for name, key in (own | copied).items()}
    *first, last = own
    return pa.record_batch(columns | answers).select([*first, *copied, *answers, last])
