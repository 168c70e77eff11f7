"""Brings the values of requests into the export's form, by the converter that `prepare` and `predict` use."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl.columns.arrays import AmbiguityError, WrongTypeError, flags
from etl.earlier_transform import fields_as_prepared
from etl.files.listing import InputFile
from etl.formats.base import Reader, Request, Rows
from etl.parsing.conventions import Conventions, trained_conventions
from etl.parsing.converter import Converter
from etl.parsing.media import Listing, UnreadableError
from etl.staging.files import joined
from fullpass.serving.columns import SEND_BYTES, column_of, field_named, holds_arrays
from fullpass.serving.instances import Cells
from fullpass.serving.protocol import RequestError
from fullpass_common.errors import quoted
from transforms import limits
from transforms.artifacts.exports import Export
from transforms.fields import Field

_DECODED_BYTES = 2**28


class _NoFiles(Listing):
    """Every path in a cell is opened through the listing, so this keeps a client from all of the server's files."""

    def read(self, relative: str) -> bytes:
        raise UnreadableError(SEND_BYTES)


class _SentRows(Reader):
    extensions = ()

    def __init__(self, request: Request, rows: Rows) -> None:
        super().__init__(InputFile("the request", 0, "train"), request)
        self._rows = rows

    def estimated_rows(self) -> float:
        return len(self._rows)

    def read(self, span: None) -> Iterator[Rows]:
        yield self._rows


class _SentConverter(Converter):
    """For the rows of a request from `start` to `stop`. Its errors speak to a client, who cannot change the job."""

    def __init__(self, request: Request, trained: Conventions, cells: Cells, start: int, stop: int) -> None:
        self._cells, self._start, columns = cells, start, {}
        for name, values in cells.columns.items():
            try:
                columns[name] = column_of(values[start:stop], field_named(request.fields, name))
            except WrongTypeError as needed:
                raise self._refusal(start, name, f"it needs {needed}") from None
        self.rows = Rows(columns, np.arange(start, stop))
        super().__init__(_SentRows(request, self.rows), {}, {})
        self.conventions.decided |= trained
        self.listing = _NoFiles("")

    def whole(self, converted: Rows) -> pa.RecordBatch:
        """Refuses the request at its first fault."""
        if converted.faults:
            fault = converted.faults[row := min(converted.faults)]
            raise self._refusal(self._start + row, fault.field, f"{fault.reason}: {quoted(fault.value)}")
        return pa.record_batch(converted.columns)

    def _type_error(self, field: Field, column: pa.Array, needed: WrongTypeError) -> Exception:
        first_value = int(flags(column.is_valid()).argmax())
        return self._refusal(self._start + first_value, field.name, f"it needs {needed}")

    def _ambiguity_error(self, field: Field, line: int, doubt: AmbiguityError) -> Exception:
        cure = "Send a number as a JSON number, and a date as 2024-01-31"
        return self._refusal(line, field.name, f"{quoted(doubt.value)} {doubt.explanation.partition('. ')[0]}. {cure}.")

    def _refusal(self, row: int, name: str | None, cause: str) -> RequestError:
        return RequestError(f"{self._cells.location(row)}: {name}: {cause}")


class Conversion:
    """A request is read by the conventions of the training data, which no value in it can change."""

    def __init__(self, export: Export, ordering: dict[str, Field] | None = None) -> None:
        """`ordering` are the fields that put a window's steps in order, which the export may not take."""
        job, manifest = export.job, export.manifest
        self.fields = fields_as_prepared(export, inputs_only=True) | (ordering or {})
        source = job.source.without_lists().model_copy(update={"fields": {}, "pattern": None, "delimiter": None})
        self._request = Request(source, self.fields, is_new=True, compact=job.preprocess is None)
        self._conventions = trained_conventions(manifest)
        self._has_arrays = any(map(holds_arrays, self.fields.values()))

    def can_share(self, cells: Cells) -> bool:
        """Whether these may go into `together`. How an array is read depends on the others in its column."""
        return not self._has_arrays and not _has_files(cells)

    def together(self, requests: list[Cells]) -> list[pa.RecordBatch]:
        """Much faster than each `alone`, and the same unless it fails."""
        columns = {name: [value for cells in requests for value in cells.columns[name]] for name in requests[0].columns}
        ends = list(itertools.accumulate(map(len, requests)))
        converter = self._converter(Cells(columns), 0, ends[-1])
        batch = converter.whole(converter.convert_as_known(converter.rows))
        return [batch.slice(end - len(cells), len(cells)) for cells, end in zip(requests, ends, strict=True)]

    def alone(self, cells: Cells) -> pa.RecordBatch:
        """Files go one at a time, since each may grow a thousandfold."""
        step, batches, size = 1 if _has_files(cells) else len(cells), [], 0
        for start in range(0, len(cells), step):
            converter = self._converter(cells, start, start + step)
            batches.append(converter.whole(converter.convert_as_known(converter.rows)))
            if (size := size + batches[-1].nbytes) > _DECODED_BYTES:
                cause = (
                    f"{cells.location(start)}: decoded, the request is larger than {limits.in_units(_DECODED_BYTES)}"
                )
                raise RequestError(f"{cause}. Send several requests.", 413)
        return joined(batches)

    def blank(self, count: int) -> pa.RecordBatch:
        """Rows in which every value is missing."""
        converter = self._converter(Cells({field.name: [None] * count for field in self.fields.values()}), 0, count)
        return pa.record_batch(converter.convert_as_known(converter.rows).columns)

    def _converter(self, cells: Cells, start: int, stop: int) -> _SentConverter:
        return _SentConverter(self._request, self._conventions, cells, start, stop)


def _has_files(cells: Cells) -> bool:
    return not {bytes, np.ndarray}.isdisjoint(map(type, itertools.chain.from_iterable(cells.columns.values())))
