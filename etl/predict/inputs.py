"""Reads the input of `predict` as the job's source is read, into batches that keep every row."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.earlier_transform import fields_as_prepared
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.formats.beam import BeamReader
from etl.lookups.matches import warn_of_no_matches
from etl.parsing.conventions import trained_conventions
from etl.parsing.converter import Converter
from etl.planning.recipes import with_tables
from etl.planning.table_files import TableFiles
from etl.read.inputs import source_files
from etl.read.new_files import Input, files_like
from etl.read.reading import Reading
from etl.staging.row_keys import COPIED, ENTITY, KEPT, ORDER, RowKeys, key_fields
from fullpass_common.errors import JobError, quoted
from fullpass_common.files import storage
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import Transform
from transforms.fields import Field
from transforms.job.sections import Source

ERROR, FAULTY_FIELD, FILE, ROW = "\0error", "\0field", "\0file", "\0row"
POSITIONS = {"input_file": FILE, "input_row": ROW}
"""The output's columns that say where a row was."""

_GATHERED_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class NewRows:
    """What `predict`, `evaluate` and `drift` are given."""

    input: Input | None
    """None for the job's own source."""
    stated: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Keys that say how its files are written."""
    tables: dict[str, Input] = dataclasses.field(default_factory=dict)
    """In place of the job's own, by name."""


def fields_to_predict(export: Export) -> dict[str, Field]:
    """Those that the export takes, and those that order its windows."""
    keys = key_fields(export.job, export.job.needed_fields())
    return fields_as_prepared(export, inputs_only=True) | {name: keys[name] for name in (ENTITY, ORDER) if name in keys}


def plan_reading(
    export: Export, given: NewRows, keep: list[str] | None, more: dict[str, Field] | None = None
) -> tuple[list[InputFile], Reading]:
    """As the job's source is read, but without the labels. With no `keep`, the job's are kept where they are there."""
    user, kept = ("keep", export.job.keep) if keep is None else ("--keep", keep)
    fields = fields_to_predict(export) | (more or {})
    fields |= {COPIED + name: Field(name, "raw", (user,), is_optional=keep is None) for name in kept}
    files, source = find_input(export, given, [field.name for field in fields.values()])
    request = Request(source.without_lists(), fields, is_new=True, keeps_every_row=True)
    return files, as_trained(export, given, files, request, filters=False)


def as_trained(
    transform: Transform, given: NewRows, files: list[InputFile], request: Request, filters: bool
) -> Reading:
    """For files without labels, which no probe needs to look at."""
    job, source, trained = transform.job, request.source, trained_conventions(transform.manifest)
    read = job.lineage.behind(field.name for field in request.fields.values())
    others = itertools.filterfalse(job.lineage.is_computed, sorted(job.lineage.behind(job.needed_fields()) - read))
    request = dataclasses.replace(request, labels=tuple(source.fields.get(name, name) for name in others))
    tables = TableFiles.of(transform, given.tables)
    return with_tables(tables, files, request, lambda own: Reading(own, {}, trained=trained), filters)


def find_input(transform: Transform, given: NewRows, wanted: Iterable[str]) -> tuple[list[InputFile], Source]:
    """The files that INPUT names, and the job's source as it applies to them, with the keys that are `stated`."""
    job, manifest = transform.job, transform.manifest
    if given.input is None:
        if job.source.is_beam or job.source.data is not None:
            raise JobError("the job's rows were in no file when the data was prepared. Give the rows as INPUT.")
        return source_files(job.source, None), job.source.without_lists().model_copy(update=given.stated)
    columns = job.lineage.behind(wanted if job.source.zipped else manifest["fields"])
    return files_like(job.source, manifest["format"], given.input, columns, given.stated)


def input_batches(
    converters: Iterable[Converter], keys: RowKeys, names_files: bool, has_positions: bool, span: object
) -> Iterator[pa.RecordBatch]:
    """Every row, with why it cannot be used where that is so. Small files are gathered into one batch."""
    waiting: list[pa.RecordBatch] = []
    held, count, unmatched = 0, 0, collections.Counter[str]()
    for converter in converters:
        file = converter.reader.file
        name = os.fsencode(storage.shown(file.path)).decode(errors="replace")
        for read in map(converter.convert, converter.batches(span)):
            rows = keys.reject_unplaced(read, file)
            count += len(rows)
            unmatched.update({join: int(own.sum()) for join, own in rows.unmatched.items()})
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
            if not len(batch := pa.record_batch(rows.columns | added)):
                continue
            if waiting and (batch.schema != waiting[0].schema or held > _GATHERED_BYTES):
                yield pa.concat_batches(waiting)
                waiting, held = [], 0
            waiting.append(batch)
            held += batch.nbytes
    if waiting:
        yield pa.concat_batches(waiting)
    warn_of_no_matches(unmatched, count)


def with_given_columns(converter: Converter, keys: RowKeys) -> Iterator[pa.RecordBatch]:
    """The rows of a PCollection, as `input_batches` gives them, and under `COPIED` as they were given."""
    assert isinstance(converter.reader, BeamReader)
    done = 0
    for rows in input_batches([converter], keys, False, False, None):
        own = converter.reader.rows.slice(done, len(rows))
        yield pa.record_batch(
            [*rows.columns, *own.columns], [*rows.column_names, *(COPIED + n for n in own.column_names)]
        )
        done += len(rows)


def output_batch(
    rows: pa.RecordBatch | None, answers: dict[str, pa.Array], keep: list[str], positions: Iterable[str] = ()
) -> pa.RecordBatch:
    """Where the rows were, the kept columns, the outputs, and last the errors. Without rows, only the names."""
    keys = {name: POSITIONS[name] for name in positions} | {"error": ERROR}
    own = {f"row_{name}" if name in answers else name: key for name, key in keys.items()}
    # A kept field is often the label, whose name the prediction has.
    copied = {f"{name}_input" if name in (*answers, *own) else name: COPIED + name for name in keep}
    columns = {name: pa.array([], pa.string()) if rows is None else rows[key] for name, key in (own | copied).items()}
    *first, last = own
    return pa.record_batch(columns | answers).select([*first, *copied, *answers, last])
