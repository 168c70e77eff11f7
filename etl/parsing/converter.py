"""Converts the rows of one file into fields, and finds the rows that cannot be used."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns import mixed
from etl.columns.arrays import AmbiguityError, Reasons, WrongTypeError, flags, is_list, meant, simplified
from etl.columns.nested import Nested, hot_classes, single_values
from etl.formats.base import Fault, Reader, Rows
from etl.parsing import images, items, label_counts, masks, media, numbers, sounds, tensors, texts, times
from etl.parsing.conventions import DECIMAL, LIST_DECIMAL, Conventions, FileConventions, FileKind
from etl.parsing.evidence import Contrary, possible_typos
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from runners.stopping import stop_if_asked
from transforms.fields import FILE_FORMS, Field
from transforms.ops.calendar import PER_SECOND
from transforms.ops.scaling import FLOAT32_MAX
from transforms.ops.spelling import is_word

_FILES_AT_A_TIME = 64
_VALUES_AT_A_TIME = 2**24
_SHOWN_BYTES = 256


class Converter:
    def __init__(self, reader: Reader, usual: Conventions, trained: Conventions) -> None:
        """`usual` are the conventions of the source's other files, and `trained` those of the training data."""
        self.reader, request = reader, reader.request
        self.conventions = FileConventions(request.fields.values(), request.source, _kind_of(reader), usual, trained)
        self._rows_read = self._contrary_rows = 0
        self._has_seen_all = False
        self.listing = media.Listing(reader.file.home)
        self.sizes: dict[str, np.ndarray] = {}
        """By field, what the last rows' images, masks and sounds had before they were resized or cut."""
        self.time_fields: set[str] = set()
        """The fields of numbers in which times were found."""
        self.looks_ahead = True
        """Whether values with two readings make it search the file for ones that tell. A span's task must not."""
        self.learns = True
        """Whether its rows have a say in the conventions."""
        self.computer: Any = None
        """Where the job has computed fields or a `where`, what takes over once the conventions are known."""

    def batches(self, span: Any = None) -> Generator[Rows, None, None]:
        """The reader's rows, few at a time where each may grow into an image."""
        request = self.reader.request
        for rows in self.reader.batches(span):
            media = [rows.columns[request.column_of(field)] for field in request.fields.values() if field.media]
            step = self.files_at_a_time() if any(map(_may_hold_files, media)) else max(len(rows), 1)
            for start in range(0, len(rows), step):
                stop_if_asked()
                yield rows.cut(start, start + step)

    def files_at_a_time(self) -> int:
        """Going by what they are decoded to, since a small file may hold a large image."""
        shapes = (field.shape or () for field in self.reader.request.fields.values() if field.media)
        values = sum(math.prod(size or 1 for size in shape) for shape in shapes)
        return int(np.clip(_VALUES_AT_A_TIME // max(values, 1), 1, _FILES_AT_A_TIME))

    def convert(self, rows: Rows) -> Rows:
        if not self.learns:
            return self.convert_as_known(rows)
        self.learn(rows)
        self._refuse_many_contrary(converted := self.convert_as_known(rows))
        return converted

    def _refuse_many_contrary(self, rows: Rows) -> None:
        """The file then has another convention, and its values with two readings would be misread."""
        request = self.reader.request
        contrary = [row for row, fault in rows.faults.items() if isinstance(fault.reason, Contrary)]
        self._rows_read += len(rows)
        self._contrary_rows += len(contrary)
        allowed = 0 if request.is_new else request.source.max_rejected * self._rows_read
        if self._contrary_rows > max(possible_typos(self._rows_read), allowed):
            fault, others = rows.faults[row := min(contrary)], "the training data" if request.is_new else "the others"
            raise DataError(
                f"{self._file}: {self._contrary_rows:,} of {self._rows_read:,} rows are not written as {others}. "
                f"Mend them, or state how the file is written.\n"
                f"  row {rows.row_numbers[row]}, {quoted(fault.value)} in {quoted(fault.field)}: {fault.reason}"
            )

    def convert_as_known(self, rows: Rows) -> Rows:
        """By the conventions that are known, whatever these rows call for."""
        self.listing.seen.clear()
        self.sizes.clear()
        converted = self.computer(self, rows) if self.computer else self.fields_of(rows, self.reader.request.fields)
        fields = self.computer.fields if self.computer else self.reader.request.fields
        misfits = label_counts.misfits(fields, converted.columns, self.sizes)
        return dataclasses.replace(converted, faults=misfits | converted.faults) if misfits else converted

    def fields_of(self, rows: Rows, keys: Iterable[str]) -> Rows:
        """These of the request's fields."""
        request = self.reader.request
        fields, columns, reasons, faults = {key: request.fields[key] for key in keys}, {}, {}, dict(rows.faults)
        bare = [each for each in fields.values() if each.form == "image" and each.is_labelled and each.media.raw]
        for name, field in fields.items():
            with self.explained(rows, field) as column:
                columns[name], reasons[name] = self._field(column, field)
            for image in (each for each in bare if columns.keys() >= set(each.media.sources)):
                sizes = images.raw_sizes(image.media.raw, columns, len(rows))[:, :2]
                self.sizes[image.name] = np.nan_to_num(sizes).clip(0, 2**31).astype(int)
        for name, field in fields.items():
            if field.form == "image" and field.media.raw:
                reasons[name] += images.raw_size_faults(field, columns, name)
            for cells, reason in reasons[name]:
                for row in np.flatnonzero(cells).tolist():
                    if row not in faults:
                        faults[row] = Fault(reason, _shown(rows.columns[request.column_of(field)], row), field.name)
        return Rows(columns, rows.row_numbers, faults)

    @contextlib.contextmanager
    def explained(self, rows: Rows, field: Field) -> Iterator[pa.Array]:
        """A field's column. What is wrong with it as a whole becomes an error that names the place."""
        column = rows.columns[self.reader.request.column_of(field)]
        try:
            yield column
        except WrongTypeError as needed:
            raise self._type_error(field, column, needed) from None
        except AmbiguityError as doubt:
            line = rows.row_numbers[flags(pc.match_substring(_plain(column), doubt.value)).argmax()]
            raise self._ambiguity_error(field, line, doubt) from None

    def _type_error(self, field: Field, column: pa.Array, needed: WrongTypeError) -> Exception:
        name = self.reader.request.column_of(field)
        cause = f"the column {quoted(name)} holds {column.type}, and {field.used_by[0]} needs {needed}"
        return DataError(f"{self._file}: {cause}. Choose another type or column.")

    def _ambiguity_error(self, field: Field, line: int, doubt: AmbiguityError) -> Exception:
        where = f"{self._file}, row {line}: {quoted(doubt.value)} in {quoted(field.name)}"
        return DataError(f"{where} {doubt.explanation}.")

    @property
    def _file(self) -> str:
        return storage.shown(self.reader.name)

    def detected(self) -> dict[str, Any]:
        """What was found out about the file that the job could have stated."""
        return self.reader.detected | self.conventions.detected()

    def learn(self, rows: Rows) -> None:
        """Settle the conventions that are still open, as far as these rows need them and the file tells."""
        conventions = self.conventions
        if not self.learns:
            return
        if not self._has_seen_all:
            conventions.learn(functools.partial(self.written, rows))
        if self.looks_ahead and not self._has_seen_all and (doubts := conventions.doubts):
            conventions.evidence.clear()
            with contextlib.closing(self.batches()) as batches:
                for others in batches:
                    conventions.learn(functools.partial(self.written, others))
                    if doubts <= conventions.decided.keys():
                        return
            self._has_seen_all = True
        conventions.conclude()

    def written(self, rows: Rows, field: Field) -> pa.Array:
        """A field's single values, for a look at how they are written. Numbers among texts are left out."""
        return _plain(mixed.as_texts(rows.columns[self.reader.request.column_of(field)], None))

    def _field(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        if field.form == "raw":
            return _kept_as_it_is(column, field.keeps_lists and _kind_of(self.reader).format != "tfrecord"), []
        if field.form in FILE_FORMS or field.has_pixels:
            values, reasons, self.sizes[field.name] = self._files(column, field)
            return values, reasons
        if field.form == "text" and (field.each or field.is_labelled):
            return self._items(column, field)
        if field.takes_words:
            return self._words(column, field)
        if field.form == "tensor" or field.shape:
            return tensors.read_tensors(column, field, self.listing, self.conventions.get(LIST_DECIMAL))
        column, reasons = hot_classes(column, field.hot_size) if field.is_class else (column, [])
        if field.form == "number" or field.also_number:
            if (decimal := self.conventions.get(DECIMAL)) is None and not field.time_format:
                self._refuse_doubtful(column, field)
            column = mixed.as_texts(column, decimal or ".")
        if not field.separator:
            advice = "values; a list needs `separator`" if field.form == "text" else "numbers"
            column, several = single_values(column, advice)
            reasons += several
        column, damaged = simplified(column)
        values, unreadable = self._single(column, field)
        return values, reasons + damaged + unreadable

    def _files(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons, np.ndarray]:
        if field.form == "image":
            return images.read_images(column, field, self.listing, self.reader.request.compact)
        if field.form == "audio":
            return sounds.read_sounds(column, field, self.listing)
        return masks.read_masks(column, field, self.listing, self.sizes.get(field.each.sources[0]))

    def _items(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        """Each word or label of a cell is read as a cell of its own would be."""
        if is_list(column) and _kind_of(self.reader).format == "tfrecord":
            lone, _, are_all = items.lone_items(column)
            column = lone if are_all else column
        lists, reasons = items.as_lists(column, self.listing if field.each else None, field.separator)
        single = dataclasses.replace(field, each=None, is_labelled=False, takes_words=False)
        values, counts = items.taken_apart(lists)
        values, of_items = self._field(values, single)
        joined, more = items.joined(values, counts, of_items)
        return joined, reasons + more

    def _words(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        """A text, or a list of several words."""
        lone, is_lone, are_all = items.lone_items(column) if is_list(column) else (column, None, True)
        whole, reasons = self._field(lone, dataclasses.replace(field, takes_words=False))
        whole, of_written = items.with_written_words(whole)
        if are_all:
            return whole, reasons + of_written
        listed, more = self._items(column, field)
        return pc.if_else(is_lone, whole, listed), reasons + of_written + more

    def _single(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        if field.form == "time":
            moments, reasons = self._times(column, field)
            return moments.as_arrow() if field.as_moments else moments.as_iso(), reasons
        if field.form == "text":
            return self._numeric_text(column, field) if field.also_number else self._texts(column, field)
        values, reasons = self._instants(column, field) if field.time_unit else self._numbers(column, field)
        return pa.array(values), reasons

    def _texts(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        if self.conventions.get(DECIMAL) == "," and pa.types.is_string(column.type) and not field.separator:
            # A number that serves as a category is the same one with either decimal mark.
            pointed = pc.replace_substring_regex(column, r"^\s*(-?(?:0|[1-9]\d*)),(\d+)\s*$", r"\1.\2")
            is_named = pc.is_in(pc.utf8_trim_whitespace(column), pa.array(field.rewritten, pa.string()))
            column = pc.if_else(is_named, column, pointed)
        return texts.read_texts(column, field.separator)

    def _refuse_doubtful(self, column: pa.Array, field: Field) -> None:
        """With the decimal mark open, a point is one, unless there is a reason to think that it separates thousands."""
        if pa.types.is_string((written := _plain(mixed.as_texts(column, None))).type):
            is_money = field.sign not in (None, "", "%", "‰")
            is_suspect = is_money or self.conventions.kind.delimiter == ";" or DECIMAL in self.conventions.disputed
            numbers.refuse_doubtful(numbers.without_sign(written, field.sign), ".," if is_suspect else ",")

    def _numbers(self, column: pa.Array, field: Field) -> tuple[np.ndarray, Reasons]:
        values, reasons = numbers.read_numbers(column, field, self.conventions.get(DECIMAL))
        if field.is_weight:
            is_wrong = ((values < 0) | (values > FLOAT32_MAX)) & ~np.isin(values, field.markers)
            reasons = [(is_wrong, "a row's weight cannot be negative or infinite"), *reasons]
        return values, reasons

    def _times(self, column: pa.Array, field: Field) -> tuple[times.Times, Reasons]:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            column = texts.read_texts(column)[0]
        return times.read_times(column, field, self.conventions.date_order(field))

    def _instants(self, column: pa.Array, field: Field) -> tuple[np.ndarray, Reasons]:
        """Counts of a unit since 1970, from such counts or from times."""
        per_second = PER_SECOND[field.time_unit or "s"]
        # The graph turns these into the zone's clock again. Rows are put in order by their times as written.
        zone = field.time_zone if field.is_input else None
        if pa.types.is_temporal(column.type) or field.time_format or field.as_moments:
            moments, reasons = self._times(column, field)
            self.time_fields.add(field.name)
            return moments.as_seconds(zone) * per_second, reasons
        values, reasons = self._numbers(column, field)
        if reasons and (written := reasons[-1][0]).any():
            moments, reasons = self._times(pc.if_else(written, column, None), field)
            if not np.isnat(moments.moments).all():
                self.time_fields.add(field.name)
            values = np.where(written, moments.as_seconds(zone) * per_second, values)
        # No graph comes after a field that only orders the rows, and only such a one has numbers among its words.
        if gaps := [float(old) for old, new in field.words.items() if not (new or is_word(old))]:
            values = np.where(np.isin(values, gaps), np.nan, values)
        if field.is_input:
            low, high = (limit.astype(np.int64) / 1e6 * per_second for limit in (times.FIRST, times.LAST))
            beyond = ((values < low) | (values > high)) & np.isfinite(values) & ~np.isin(values, field.markers)
            reasons = [*reasons, (beyond, f"not within the years 1 to 9999 with `unit: {field.time_unit}`")]
        return values, reasons

    def _numeric_text(self, column: pa.Array, field: Field) -> tuple[pa.Array, Reasons]:
        """A category that is also a number: as it was typed, unless the graph would read that as another number."""
        values, reasons = self._numbers(column, field)
        typed = texts.read_texts(column)[0]
        plain = texts.numbers_in(pc.utf8_trim_whitespace(typed))
        is_named = flags(meant(typed, dict.fromkeys(field.words, "")).is_null())
        return pc.if_else(is_named | (plain == values), typed, texts.read_texts(pa.array(values))[0]), reasons


def _kind_of(reader: Reader) -> FileKind:
    """A format is named as its reader's module is."""
    delimiter = reader.request.source.delimiter or reader.detected.get("delimiter", ",")
    return FileKind(type(reader).__module__.rpartition(".")[2], delimiter)


def _plain(column: pa.Array) -> pa.Array:
    """Its single values as `string` or a type of number, for a look at how they are written."""
    if is_list(column) and media.is_text_or_bytes(column.type.value_type):
        with contextlib.suppress(WrongTypeError):
            column = single_values(column)[0]
    return simplified(column)[0]


def _may_hold_files(column: pa.Array) -> bool:
    return any(kind in str(column.type) for kind in ("string", "binary", "uint8"))


def _kept_as_it_is(column: pa.Array, keeps_lists: bool) -> pa.Array:
    """Records, and an array's column, hold even one value as a list."""
    if is_list(column):
        may_be_single = not keeps_lists or getattr(column.type, "list_size", 0) == 1
        if not may_be_single or (Nested.of(column).sizes > 1).any():
            return column
        column = single_values(column)[0]
    column = simplified(column)[0]
    return pc.utf8_trim_whitespace(column) if pa.types.is_string(column.type) else column


def _shown(column: pa.Array, row: int) -> str:
    cell = column[row : row + 1]
    if cell.nbytes > _SHOWN_BYTES and "string" not in str(cell.type):
        return f"({cell.nbytes:,} bytes)"
    cell = _plain(cell)
    return str((cell if pa.types.is_nested(cell.type) else cell.cast(pa.string()))[0].as_py())
