"""Converts the rows of one file into fields, and finds the rows that cannot be used."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.cells import images, media, numbers, sounds, tensors, texts, times
from etl.cells.arrays import AmbiguityError, Reasons, WrongTypeError, flags, is_list, matches, meant, simplified
from etl.cells.nested import hot_classes, single_values
from etl.path_fields import fields_in_path
from etl.sources.base import Fault, Reader, Rows
from transforms import storage
from transforms.calendar import PER_SECOND
from transforms.errors import DataError, quoted
from transforms.fields import Field
from transforms.spelling import NUMBER

_FILES_AT_A_TIME = 64
_SHOWN_BYTES = 256

Conventions = dict[str, Any]
"""How a file writes its values: `decimal`, and `day_first:FIELD` for each field of dates."""


class Converter:
    """A file keeps the conventions that its first values call for. Until any do, the usual ones stand in."""

    def __init__(self, reader: Reader, usual: Conventions) -> None:
        self.reader = reader
        self.conventions: Conventions = {}
        self._usual = usual
        if reader.request.source.decimal:
            self.conventions["decimal"] = reader.request.source.decimal

    def batches(self, span: Any = None) -> Iterator[Rows]:
        """The reader's rows with the fields from the file's path, few at a time where each may grow into an image."""
        request = self.reader.request
        in_path = {request.column_of(field) for field in request.fields.values()}.intersection(request.path_fields)
        cells = fields_in_path(request.source.pattern or "", self.reader.file.path) if in_path else {}
        for rows in self.reader.read(span):
            rows = Rows(
                rows.columns | {name: pa.repeat(cells[name], len(rows)) for name in in_path}, rows.places, rows.faults
            )
            media = [rows.columns[request.column_of(field)] for field in request.fields.values() if field.media]
            step = _FILES_AT_A_TIME if any(map(_may_hold_files, media)) else max(len(rows), 1)
            yield from (rows.cut(start, start + step) for start in range(0, len(rows), step))

    def convert(self, rows: Rows) -> Rows:
        request = self.reader.request
        self.learn(rows)
        columns, reasons, faults = {}, {}, dict(rows.faults)
        for name, field in request.fields.items():
            with self.explained(rows, field) as column:
                columns[name], reasons[name] = self._field(column, field)
        for name, field in request.fields.items():
            if field.form == "image" and field.media.raw:
                reasons[name] += images.raw_size_faults(field, columns, name)
            for cells, reason in reasons[name]:
                for row in np.flatnonzero(cells).tolist():
                    if row not in faults:
                        faults[row] = Fault(reason, _shown(rows.columns[request.column_of(field)], row), field.name)
        return Rows(columns, rows.places, faults)

    @contextlib.contextmanager
    def explained(self, rows: Rows, field: Field) -> Iterator[pa.Array]:
        """A field's column. What is wrong with it as a whole becomes an error that names the place."""
        name = self.reader.request.column_of(field)
        column = rows.columns[name]
        try:
            yield column
        except WrongTypeError as needed:
            cause = f"the column {quoted(name)} holds {column.type}, and {field.used_by[0]} needs {needed}"
            raise DataError(f"{self._file}: {cause}. Choose another type or column.") from None
        except AmbiguityError as doubt:
            line = rows.places[flags(pc.match_substring(_plain(column), doubt.value)).argmax()]
            place = f"{self._file}, row {line}: {quoted(doubt.value)} in {quoted(field.name)}"
            raise DataError(f"{place} {doubt.explanation}.") from None

    @property
    def _file(self) -> str:
        return storage.shown(self.reader.name)

    def _known(self, key: str) -> Any:
        return self.conventions.get(key, self._usual.get(key))

    def detected(self) -> dict[str, Any]:
        """What was found out about the file that the job could have stated."""
        found = dict(self.reader.detected)
        if self.conventions.get("decimal") == "," and not self.reader.request.source.decimal:
            found["decimal"] = ","
        return found | {key: value for key, value in self.conventions.items() if key != "decimal"}

    def learn(self, rows: Rows) -> None:
        """Settle the conventions that are still open, as far as these rows call for any."""
        request = self.reader.request
        fields = [field for field in request.fields.values() if field.form in ("number", "time") or field.also_number]
        written = [(field, _plain(rows.columns[request.column_of(field)])) for field in fields]
        written = [(field, column) for field, column in written if pa.types.is_string(column.type)]
        found: Conventions = {}
        if "decimal" not in self.conventions:
            numeric = [column for field, column in written if field.form == "number" or field.also_number]
            found["decimal"] = numbers.decimal_mark(numeric)
        for field, column in written:
            key = f"day_first:{field.name}"
            if (field.form == "time" or field.time_unit) and not field.time_format and key not in self.conventions:
                found[key] = times.day_comes_first(column)
        self.conventions |= {key: value for key, value in found.items() if value is not None}

    def _field(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        path = self.reader.file.path
        if field.form == "raw":
            return _kept_as_it_is(column), []
        if field.form == "image":
            return images.read_images(column, field, path, self.reader.request.compact)
        if field.form == "audio":
            return sounds.read_sounds(column, field, path)
        if field.form == "tensor" or field.shape:
            return tensors.read_tensors(column, field, path)
        column = hot_classes(column) if field.is_class else column
        reasons: Reasons = []
        if not field.separator:
            column, reasons = single_values(
                column, "values; a list needs `separator`" if field.form == "text" else "numbers"
            )
        column, damaged = simplified(column)
        values, unreadable = self._single(column, field)
        return values, reasons + damaged + unreadable

    def _single(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        if field.form == "time":
            moments, reasons = self._times(column, field)
            return moments.as_iso(), reasons
        if field.form == "text":
            return self._numeric_text(column, field) if field.also_number else self._texts(column, field)
        values, reasons = self._instants(column, field) if field.time_unit else self._numbers(column, field)
        return pa.array(values), reasons

    def _texts(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        if self._known("decimal") == "," and pa.types.is_string(column.type) and not field.separator:
            # A number that serves as a category is the same one with either decimal mark.
            column = pc.replace_substring_regex(column, r"^\s*(-?(?:0|[1-9]\d*)),(\d+)\s*$", r"\1.\2")
        return texts.read_texts(column, field.separator)

    def _numbers(self, column: pa.Array, field: Field) -> tuple[np.ndarray, Reasons]:
        decimal = self._known("decimal")
        if decimal is None and pa.types.is_string(column.type):
            # Semicolons are what spreadsheets use where the point separates thousands.
            delimiter = self.reader.request.source.delimiter or self.reader.detected.get("delimiter")
            numbers.refuse_doubtful(column, ".," if delimiter == ";" else ",")
        return numbers.read_numbers(column, field, decimal or ".")

    def _times(self, column: pa.Array, field: Field) -> tuple[times.Times, Reasons]:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            column = texts.read_texts(column)[0]
        return times.read_times(column, field, self._known(f"day_first:{field.name}"))

    def _instants(self, column: pa.Array, field: Field) -> tuple[np.ndarray, Reasons]:
        """Counts of a unit since 1970, from such counts or from times."""
        per_second = PER_SECOND[field.time_unit or "s"]
        if pa.types.is_temporal(column.type) or field.time_format:
            moments, reasons = self._times(column, field)
            return moments.as_seconds() * per_second, reasons
        values, reasons = self._numbers(column, field)
        if reasons and (written := reasons[-1][0]).any():
            moments, reasons = self._times(pc.if_else(written, column, None), field)
            values = np.where(written, moments.as_seconds() * per_second, values)
        if field.is_input:
            low, high = (limit.astype(np.int64) / 1e6 * per_second for limit in (times.FIRST, times.LAST))
            beyond = ((values < low) | (values > high)) & np.isfinite(values) & ~np.isin(values, field.markers)
            reasons = [*reasons, (beyond, f"not within the years 1 to 9999 with `unit: {field.time_unit}`")]
        return values, reasons

    def _numeric_text(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        """A category that is also a number: as it was typed, unless the graph would read that as another number."""
        values, reasons = self._numbers(column, field)
        typed = texts.read_texts(column)[0]
        trimmed = pc.utf8_trim_whitespace(typed)
        plain = pc.if_else(matches(trimmed, NUMBER), trimmed, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_word = flags(meant(typed, dict.fromkeys(field.words, "")).is_null())
        return pc.if_else(is_word | (plain == values), typed, texts.read_texts(pa.array(values))[0]), reasons


def _plain(column: pa.Array) -> pa.Array:
    """Its single values as `string` or a type of number, for a look at how they are written."""
    if is_list(column) and media.is_text_or_bytes(column.type.value_type):
        with contextlib.suppress(WrongTypeError):
            column = single_values(column)[0]
    return simplified(column)[0]


def _may_hold_files(column: pa.Array) -> bool:
    return any(kind in str(column.type) for kind in ("string", "binary", "uint8"))


def _kept_as_it_is(column: pa.Array) -> pa.Array:
    column = _plain(column)
    with contextlib.suppress(WrongTypeError):
        single, reasons = single_values(column)
        column = column if any(rows.any() for rows, _ in reasons) else single
    return pc.utf8_trim_whitespace(column) if pa.types.is_string(column.type) else column


def _shown(column: pa.Array, row: int) -> str:
    cell = column[row : row + 1]
    if cell.nbytes > _SHOWN_BYTES and "string" not in str(cell.type):
        return f"({cell.nbytes:,} bytes)"
    cell = _plain(cell)
    return str((cell if pa.types.is_nested(cell.type) else cell.cast(pa.string()))[0].as_py())
