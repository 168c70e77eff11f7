"""Probes the first rows of a source, for the types, shapes and conventions that all of its files are read with."""

import contextlib
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from etl.columns.arrays import is_list
from etl.columns.names import MissingColumnError
from etl.columns.nested import Nested, hot_size
from etl.computing.computer import Computer
from etl.computing.recipe import USE, Recipe
from etl.files.listing import InputFile
from etl.formats.base import Reader, Request, Rows
from etl.formats.registry import format_of, open_reader
from etl.index.index import Index
from etl.parsing import images, masks, notation, tensors
from etl.parsing.conventions import LIST_DECIMAL, Conventions, Use, shared_conventions
from etl.parsing.converter import Converter
from etl.read.table_reports import TableReport
from etl.staging.files import widening
from etl.staging.row_keys import is_field
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms.fields import Field

_PROBED_BYTES = 2**20
_FILES_TRIED = 20
_BATCHES_TRIED = 16
_VALUES_TRIED = 100
_MIN_BATCH_BYTES = 2**12


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read the files of a source."""

    request: Request
    conventions: Conventions
    """For any file whose own values leave them open."""
    derived: frozenset[str] = frozenset()
    """The names that `preprocess` returns."""
    has_analyzers: bool = False
    """Whether `preprocess` has any."""
    format: str | None = None
    """Of the first file."""
    trained: Conventions = dataclasses.field(default_factory=dict)
    """Those of the training data, which bind any new file of its format and delimiter."""
    is_settled: bool = False
    """Whether `trained` binds rows of any format, and no row changes it, as for requests."""
    recipe: Recipe | None = None
    """Where some of the fields are computed, or `where` applies."""
    tables: "dict[str, Table]" = dataclasses.field(default_factory=dict)
    """The others that its lookups need, until the passes have read them."""
    table_reports: dict[str, TableReport] = dataclasses.field(default_factory=dict)
    """From then on."""

    def open(self, file: InputFile) -> Converter:
        """For the file's own columns. `ReadTask.converters` adds what is computed."""
        return self.converter_for(open_reader(file, self.of_file))

    def converter_for(self, reader: Reader) -> Converter:
        converter = Converter(reader, self.conventions, self.trained)
        if self.is_settled:
            converter.conventions.decided |= self.trained
            converter.learns = False
        return converter

    @functools.cached_property
    def of_file(self) -> Request:
        return self.recipe.of_file(self.request) if self.recipe else self.request

    @functools.cached_property
    def computer(self) -> Computer | None:
        """For rows that look everything up themselves, as those of requests do."""
        return Computer(self.recipe, self.request) if self.recipe else None

    @property
    def has_lookups(self) -> bool:
        return bool(self.recipe and self.recipe.lookups)

    @property
    def table_files(self) -> list[InputFile]:
        return [file for table in self.tables.values() for file in table.files]

    def with_indexes(self, indexes: dict[str, Index]) -> "Reading":
        return dataclasses.replace(self, recipe=self.recipe and self.recipe.with_indexes(indexes))

    def describe_columns(self, uses: Iterable[Use]) -> dict[str, Any]:
        """How the columns that computed fields are made from were read."""
        assert self.recipe
        columns = {key[1:]: field.describe() for key, field in self.recipe.columns.items()}
        conventions = shared_conventions(self.conventions, uses)
        return {"format": self.format, "conventions": conventions, "types": self.recipe.types, "columns": columns}

    @property
    def fields(self) -> dict[str, Field]:
        """Those of the job, without the ones that only split or order the rows."""
        return {name: field for name, field in self.request.fields.items() if is_field(name)}


@dataclasses.dataclass(frozen=True)
class Table:
    files: list[InputFile]
    reading: Reading
    job_key: str


def probe_allowing_absent(
    files: list[InputFile], request: Request, may_lack: Callable[[str], bool], known: Conventions | None = None
) -> tuple[Reading, dict[str, MissingColumnError]]:
    """Leaving out the fields that the source lacks, where it may. Each comes with the error that it would be."""
    absent: dict[str, MissingColumnError] = {}
    while True:
        try:
            return probe_source(files, request, known), absent
        except MissingColumnError as error:
            for each in (error, *error.others):
                request, lacking = without_column(request, each, may_lack)
                absent |= dict.fromkeys(lacking, each)


def without_column(
    request: Request, error: MissingColumnError, may_lack: Callable[[str], bool]
) -> tuple[Request, list[str]]:
    """The request without the fields from an absent column, and their names. Raises the error where that cannot be."""
    of_column = {name: field for name, field in request.fields.items() if request.column_of(field) == error.column}
    lacking = [name for name, field in of_column.items() if not (field.is_optional and request.is_new)]
    kept = {name: field for name, field in request.fields.items() if name not in lacking}
    has_fields = any(is_field(name) or name.startswith(USE) for name in kept)
    if not (lacking and has_fields and all(map(may_lack, lacking))):
        raise error
    return dataclasses.replace(request, fields=kept), lacking


def probe_source(files: list[InputFile], request: Request, known: Conventions | None = None) -> Reading:
    """Find the fields' shapes and the source's conventions, and any fault that the first rows already show.

    `known` are the conventions of the training data, where these files are read for its transform.
    """
    looking = dataclasses.replace(request, batch_bytes=_PROBED_BYTES)
    file, converter, rows = _first_readable(files, Reading(looking, {}))
    for other in {each.split: each for each in reversed(files) if each.split != file.split}.values():
        open_reader(other, request)
    fields = {name: _inferred_field(field, converter, rows, files, looking) for name, field in request.fields.items()}
    fields |= _with_notations(fields, converter, rows, files)
    request, trained = dataclasses.replace(request, fields=fields), known or {}
    usual = _usual_conventions(Reading(request, {}, trained=trained), file, rows, files)
    (converter := Reading(request, usual, trained=trained).open(file)).looks_ahead = False
    has_media = any(field.media for field in fields.values())
    converted = converter.convert(rows := rows.cut(0, converter.files_at_a_time()) if has_media else rows)
    # A short list of paths may stand for much work, which should still be spread over the workers.
    growth = _size(converted) / max(_size(rows), 1) if has_media else 1
    if growth > 4:
        request = dataclasses.replace(request, batch_bytes=max(int(request.batch_bytes / growth / 2), _MIN_BATCH_BYTES))
    elif not has_media:
        request = dataclasses.replace(request, batch_bytes=int(request.batch_bytes * widening(len(fields))))
    return Reading(request, usual, format=format_of(file.path, request.source, request.columns), trained=trained)


def looked_at(files: list[InputFile], reading: Reading) -> Iterator[tuple[Converter, Rows]]:
    """Small batches: the first of the first file that has rows, and then one from each of a few others."""
    request = dataclasses.replace(reading.of_file, batch_bytes=_PROBED_BYTES)
    looking = Reading(request, reading.conventions, trained=reading.trained)
    file, converter, _ = _first_readable(files, looking)
    yield from ((converter, rows) for rows in itertools.islice(converter.batches(), _BATCHES_TRIED) if len(rows))
    for converter in map(looking.open, _spread(files, but=file)):
        if rows := first_rows(converter.batches()):
            yield converter, rows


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


def _usual_conventions(reading: Reading, file: InputFile, rows: Rows, files: list[InputFile]) -> Conventions:
    """Those of the first file. Where it leaves one open that it needs, as one day's file may, others are asked."""
    (converter := reading.open(file)).learn(rows)
    first = converter.conventions
    usual = first.kind.describe() | first.decided
    pooled = {key: found for key, found in first.evidence.items() if found.doubtful or found.votes}
    for other in _spread(files, but=file):
        if pooled.keys() <= usual.keys():
            break
        (converter := reading.open(other)).looks_ahead = False
        if converter.conventions.kind == first.kind and (rows := first_rows(converter.batches())):
            converter.learn(rows)
            for key in pooled.keys() - usual.keys():
                pooled[key] += converter.conventions.evidence[key]
                if (value := pooled[key].verdict(is_complete=True)) is not None:
                    usual[key] = value
    return usual


def _with_notations(fields: dict[str, Field], first: Converter, rows: Rows, files: list[InputFile]) -> dict[str, Field]:
    """By the first rows, and by more where a field has few written values in them."""

    def later_rows() -> Iterator[Rows]:
        yield from itertools.islice(first.batches(), 1, _BATCHES_TRIED)
        others = Reading(first.reader.request, {})
        yield from filter(None, (first_rows(others.open(file).batches()) for file in _spread(files, first.reader.file)))

    seen = {name: notation.Notations() for name, field in fields.items() if notation.is_open(field)}
    waiting = set(seen)
    for some in itertools.chain([rows], later_rows()):
        for name in list(waiting):
            seen[name] += notation.notations_in(column := first.written(some, fields[name]), fields[name])
            if seen[name].total() >= _VALUES_TRIED or not pa.types.is_string(column.type):
                waiting.remove(name)
        if not waiting:
            break
    return {name: notation.with_notation(fields[name], found) for name, found in seen.items()}


def _spread(files: list[InputFile], but: InputFile) -> list[InputFile]:
    """A fixed draw, since even steps through daily files could all fall on the first of a month."""
    return [file for file in random.Random(0).sample(files, min(len(files), _FILES_TRIED)) if file is not but]


def _inferred_field(field: Field, first: Converter, rows: Rows, files: list[InputFile], looking: Request) -> Field:
    """By the first rows that have a value in it, where the field's shape or form is left to the data."""

    def candidates() -> Iterator[tuple[Converter, Rows]]:
        yield first, rows
        for file in [first.reader.file, *_spread(files, but=first.reader.file)]:
            converter = Reading(looking, {}).open(file)
            yield from ((converter, later) for later in converter.batches())

    def has_values(candidate: tuple[Converter, Rows]) -> bool:
        values = Nested.of(candidate[1].columns[looking.column_of(field)]).values
        return values.null_count < len(values)

    is_open = field.shape is None or field.is_class or field.has_pixels
    converter, found = next(filter(has_values, candidates()), (first, rows)) if is_open else (first, rows)
    with converter.explained(found, field) as column:
        return with_shape(field, column, converter)


def with_shape(field: Field, column: pa.Array, converter: Converter) -> Field:
    """The field with its shape, and with the form that is cheapest to carry where the job leaves a choice."""
    listing, has_fixed_types = converter.listing, converter.reader.has_fixed_types
    if field.has_pixels:
        is_open = field.palette is None if field.form == "mask" else field.shape is None
        return masks.with_first_masks(column, field, listing) if is_open else field
    if field.is_class and is_list(column) and not field.each:
        # [0, 1] alone could be a vector or two classes, so the first rows say which for all.
        size = hot_size(column)
        field = dataclasses.replace(field, is_class=size is not None, hot_size=size)
    if field.form == "image" and field.shape is None:
        return dataclasses.replace(field, shape=images.image_shape(column, field, listing))
    if field.takes_numbers and has_fixed_types and pa.types.is_floating(Nested.of(column).values.type):
        return dataclasses.replace(field, form="number")
    if field.shape is not None:
        return field
    nested, _ = tensors.take_apart(column, field, listing, converter.conventions.get(LIST_DECIMAL))
    shape = nested.usual_shape(may_vary=field.form == "tensor")
    if field.form == "tensor":
        return dataclasses.replace(field, shape=(None, *shape[1:]) if field.each else shape)
    is_vector = any(size != 1 for size in shape)
    is_narrow = is_vector and has_fixed_types and pa.types.is_float32(nested.values.type)
    return dataclasses.replace(field, shape=shape if is_vector else (), form="tensor" if is_narrow else field.form)


def _size(rows: Rows) -> int:
    return sum(column.nbytes for column in rows.columns.values())
