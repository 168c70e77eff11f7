"""Converts the rows of one file into fields, and finds the rows that cannot be used."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.cells import numbers, texts, times
from etl.cells.arrays import AmbiguityError, Reasons, WrongTypeError, flags, is_list, matches, meant, simplified
from etl.sources.base import Fault, Reader, Rows
from transforms import storage
from transforms.calendar import PER_SECOND
from transforms.errors import DataError, quoted
from transforms.fields import Field
from transforms.spelling import NUMBER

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

    def convert(self, rows: Rows) -> Rows:
        request = self.reader.request
        simple = {name: simplified(column) for name, column in rows.columns.items()}
        self.learn(rows)
        columns, faults = {}, dict(rows.faults)
        for name, field in request.fields.items():
            column, damaged = simple[request.column_of(field)]
            try:
                columns[name], reasons = self._field(column, field)
            except WrongTypeError as needed:
                cause = f"the column {quoted(request.column_of(field))} holds {column.type}, and {field.used_by[0]}"
                raise DataError(f"{self._file}: {cause} needs {needed}. Choose another type or column.") from None
            except AmbiguityError as doubt:
                line = rows.places[flags(pc.match_substring(column, doubt.value)).argmax()]
                place = f"{self._file}, row {line}: {quoted(doubt.value)} in {quoted(field.name)}"
                raise DataError(f"{place} {doubt.explanation}.") from None
            for cells, reason in damaged + reasons:
                for row in np.flatnonzero(cells).tolist():
                    if row not in faults:
                        faults[row] = Fault(reason, _shown(column, row), field.name)
        return Rows(columns, rows.places, faults)

    @property
    def _file(self) -> str:
        return storage.shown(self.reader.file.path)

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
        written = [(field, simplified(rows.columns[request.column_of(field)])[0]) for field in request.fields.values()]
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
        if field.form == "raw":
            return pc.utf8_trim_whitespace(column) if pa.types.is_string(column.type) else column, []
        if field.form == "time":
            moments, reasons = self._times(column, field)
            return moments.as_iso(), reasons
        if field.form == "text":
            return self._numeric_text(column, field) if field.also_number else self._texts(column, field)
        if field.shape or is_list(column):
            return self._vectors(column, field)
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

    def _vectors(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        size = field.shape[0] if field.shape else 0
        if not size or not (is_list(column) or column.null_count == len(column)):
            raise WrongTypeError(f"lists of {size} numbers" if size else "single numbers")
        matrix = np.full((len(column), size), np.nan)
        reasons: Reasons = []
        if is_list(column):
            fits = flags(pc.equal(pc.list_value_length(column), size))
            items = simplified(column.filter(fits).flatten())[0]
            values, item_reasons = numbers.read_numbers(items, dataclasses.replace(field, shape=()), ".")
            matrix[fits] = values.reshape(-1, size)
            reasons.append((flags(column.is_valid()) & ~fits, f"not a list of {size} numbers, as the first row has"))
            for cells, reason in item_reasons:
                rows = np.zeros(len(column), bool)
                rows[fits] = cells.reshape(-1, size).any(axis=1)
                reasons.append((rows, reason))
        return pa.FixedSizeListArray.from_arrays(matrix.ravel(), size), reasons


def _shown(column: pa.Array, row: int) -> str:
    cell = column[row : row + 1]
    return str((cell if pa.types.is_nested(cell.type) else cell.cast(pa.string()))[0].as_py())
