"""Brings the values of requests into the export's form, by the converter that `prepare` and `predict` use."""

import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from etl.columns.arrays import AmbiguityError, WrongTypeError, flags
from etl.earlier_transform import fields_as_prepared
from etl.files.listing import InputFile
from etl.formats.base import Request, Rows
from etl.formats.held import HeldReader
from etl.parsing.conventions import trained_conventions
from etl.parsing.converter import Converter
from etl.parsing.media import Listing, UnreadableError
from etl.read.new_files import Input
from etl.read.reading import Reading
from etl.staging.files import joined
from fullpass.serving.columns import SEND_BYTES, column_of, field_named, holds_arrays
from fullpass.serving.instances import Cells
from fullpass.serving.protocol import RequestError
from fullpass.serving.tables import Readings
from fullpass_common.errors import DataError, quoted
from transforms import limits
from transforms.artifacts.exports import Export
from transforms.fields import Field

_DECODED_BYTES = 2**28
_MOST_LAYOUTS = 64


class _NoFiles(Listing):
    """Every path in a cell is opened through the listing, so this keeps a client from all of the server's files."""

    def read(self, relative: str) -> bytes:
        raise UnreadableError(SEND_BYTES)


class _SentConverter(Converter):
    """For some rows of a request. Its errors speak to a client, who cannot change the job."""

    def __init__(self, reading: Reading, cells: Cells, chosen: Sequence[int]) -> None:
        self._cells, self._chosen, request, columns = cells, chosen, reading.of_file, {}
        for name in dict.fromkeys(field.name for field in request.fields.values()):
            values = cells.columns[name] if len(chosen) == len(cells) else [cells.columns[name][at] for at in chosen]
            try:
                columns[name] = column_of(values, field_named(request.fields, name))
            except WrongTypeError as needed:
                raise self._refusal(chosen[0], name, f"it needs {needed}") from None
        self.rows = Rows(columns, np.asarray(chosen))
        super().__init__(HeldReader(InputFile("the request", 0, "train"), request), {}, {})
        self.conventions.decided |= reading.trained
        self.listing = _NoFiles("")
        self.computer = reading.computer

    def whole(self) -> pa.RecordBatch:
        """Refuses the request at its first fault."""
        try:
            converted = self.convert_as_known(self.rows)
        except DataError as error:
            raise RequestError(str(error)) from None
        if converted.faults:
            fault = converted.faults[row := min(converted.faults)]
            raise self._refusal(self._chosen[row], fault.field, f"{fault.reason}: {quoted(fault.value)}")
        return pa.record_batch(converted.columns)

    def _type_error(self, field: Field, column: pa.Array, needed: WrongTypeError) -> Exception:
        first_value = int(flags(column.is_valid()).argmax())
        return self._refusal(self._chosen[first_value], field.name, f"it needs {needed}")

    def _ambiguity_error(self, field: Field, line: int, doubt: AmbiguityError) -> Exception:
        cure = "Send a number as a JSON number, and a date as 2024-01-31"
        return self._refusal(line, field.name, f"{quoted(doubt.value)} {doubt.explanation.partition('. ')[0]}. {cure}.")

    def _refusal(self, row: int, name: str | None, cause: str) -> RequestError:
        return RequestError(f"{self._cells.location(row)}: {name}: {cause}")


class Conversion:
    """A request is read by the conventions of the training data, which no value in it can change."""

    def __init__(
        self, export: Export, ordering: dict[str, Field] | None = None, tables: Mapping[str, Input] | None = None
    ) -> None:
        """`ordering` are the fields that put a window's steps in order, which the export may not take."""
        job, wanted = export.job, fields_as_prepared(export, inputs_only=True) | (ordering or {})
        source = job.source.without_lists().model_copy(update={"fields": {}, "pattern": None, "delimiter": None})
        request = Request(source, wanted, is_new=True, compact=job.preprocess is None)
        self._readings = Readings(
            export, tables or {}, Reading(request, {}, trained=trained_conventions(export.manifest))
        )
        self.may_be_given = self._readings.may_be_given
        """The joined and history fields."""
        self.fields: dict[str, Field] = {}
        """All that a request may have."""
        for given in ([], *([name] for name in self.may_be_given)):
            self.fields |= self.needed(frozenset(given))
        self._has_arrays = any(map(holds_arrays, (self.fields | wanted).values()))
        self._alike = [] if self._has_arrays else _alike_fields(self._readings.for_given(frozenset()))

    def needed(self, given: frozenset[str]) -> dict[str, Field]:
        """What an instance must have, if it brings these fields along."""
        return self._readings.for_given(given).of_file.fields

    def can_share(self, cells: Cells) -> bool:
        """Whether these may go into `together`. How an array is read depends on the others in its column."""
        return not self._has_arrays and not _has_files(cells)

    def together(self, requests: list[Cells]) -> list[pa.RecordBatch]:
        """Much faster than each `alone`, and the same unless it fails."""
        columns = {name: [value for cells in requests for value in cells.columns[name]] for name in requests[0].columns}
        ends = list(itertools.accumulate(map(len, requests)))
        whole = Cells(columns, given=[given for cells in requests for given in cells.given])
        batch = self._converted(whole, range(ends[-1]))
        return [batch.slice(end - len(cells), len(cells)) for cells, end in zip(requests, ends, strict=True)]

    def alone(self, cells: Cells) -> pa.RecordBatch:
        """Files go one at a time, since each may grow a thousandfold."""
        step, batches, size = 1 if _has_files(cells) else len(cells), [], 0
        for start in range(0, len(cells), step):
            batches.append(self._converted(cells, range(start, start + step)))
            if (size := size + batches[-1].nbytes) > _DECODED_BYTES:
                cause = (
                    f"{cells.location(start)}: decoded, the request is larger than {limits.in_units(_DECODED_BYTES)}"
                )
                raise RequestError(f"{cause}. Send several requests.", 413)
        return joined(batches)

    def blank(self, count: int) -> pa.RecordBatch:
        """Rows in which every value is missing."""
        cells = Cells({field.name: [None] * count for field in self.fields.values()})
        converter = _SentConverter(self._readings.for_given(frozenset()), cells, range(count))
        return pa.record_batch(converter.convert_as_known(converter.rows).columns)

    def _converted(self, cells: Cells, rows: range) -> pa.RecordBatch:
        """Those that bring the same fields along go together."""
        if self._alike and len(rows) == len(cells):
            with contextlib.suppress(RequestError):  # which would name the wrong field
                return self._end_to_end(cells)
        alike: dict[frozenset[str], list[int]] = {}
        for row in rows if any(cells.given) else ():
            alike.setdefault(cells.given[row], []).append(row)
        if len(alike) <= 1:
            return _SentConverter(self._readings.for_given(next(iter(alike), frozenset())), cells, rows).whole()
        if len(alike) > _MOST_LAYOUTS:
            cause = f"the instances give more than {_MOST_LAYOUTS} different sets of joined and history fields"
            raise RequestError(f"{cause}. Send several requests.", 413)
        batches = [_SentConverter(self._readings.for_given(given), cells, own).whole() for given, own in alike.items()]
        return joined(batches).take(np.argsort(np.concatenate(list(alike.values()))))

    def _end_to_end(self, cells: Cells) -> pa.RecordBatch:
        """Fields that are read alike go as one long column, since each column has a fixed cost."""
        columns, count = dict[str, pa.Array](), len(cells)
        for reading, names in self._alike:
            values = [value for name in names.values() for value in cells.columns[name]]
            long = Cells({next(iter(names.values())): values})
            column = _SentConverter(reading, long, range(len(values))).whole().column(0)
            columns |= {key: column.slice(number * count, count) for number, key in enumerate(names)}
        return pa.record_batch(columns)


def _alike_fields(reading: Reading) -> list[tuple[Reading, dict[str, str]]]:
    """Groups of fields that differ only in their names: how the first of each is read, and by key the name of each."""
    groups: dict[str, dict[str, Field]] = {}
    for key, field in {} if reading.recipe else reading.request.fields.items():
        has_date_order = field.form == "time" or field.time_unit
        nameless = key if has_date_order else repr(dataclasses.replace(field, name="", used_by=()))
        groups.setdefault(nameless, {})[key] = field

    def of_first(fields: dict[str, Field]) -> Reading:
        first = dict(itertools.islice(fields.items(), 1))
        return dataclasses.replace(reading, request=dataclasses.replace(reading.request, fields=first))

    is_worth_it = 2 * len(groups) <= len(reading.request.fields)
    return [(of_first(own), {key: each.name for key, each in own.items()}) for own in groups.values() if is_worth_it]


def _has_files(cells: Cells) -> bool:
    return not {bytes, np.ndarray}.isdisjoint(map(type, itertools.chain.from_iterable(cells.columns.values())))
