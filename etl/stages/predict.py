"""`etl.Predict`: an export's outputs for the rows of a PCollection."""

import functools
import os
import random
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from etl.columns.names import find_columns
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.formats.beam import BeamReader
from etl.parsing.conventions import Conventions, trained_conventions
from etl.planning.table_files import TableFiles
from etl.predict.answering import Answers, answerer_for
from etl.predict.inputs import fields_to_predict, output_batch, with_given_columns
from etl.predict.sequence_pieces import Piece, Reach, StagedRows, stage_rows
from etl.read.read_tasks import TaskId
from etl.read.reading import Reading
from etl.read.spooling import as_row, batch_of_rows, column_names
from etl.stages.computed import Compute
from etl.stages.sequences import CutSequences
from etl.staging.row_keys import COPIED, RowKeys
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from runners.steps import flat_step, step, temporary_folder, then_removing
from transforms.artifacts.exports import Export
from transforms.job.sections import Source

_ROWS, _FILES, _STEPS = 4096, 64, 65_536
"""How many dicts make a batch: of values, with images or sounds, and of the steps of windows."""
_NO_FILE = InputFile("", 0, "train")


class Predict(beam.PTransform):
    """Answers dicts or Arrow record batches, which have the export's fields by name.

    `export` is a run's folder, whose newest export is taken, or one export. The result is record batches with the
    given columns, the export's outputs, and `error`, which says why a row has no outputs. `tables` has paths to read
    in place of those of the job's tables.
    """

    def __init__(
        self, export: str | os.PathLike[str], tables: Mapping[str, str | os.PathLike[str]] | None = None
    ) -> None:
        super().__init__()
        self._export = Export(export)
        self._tables = TableFiles.of(
            self._export, {name: storage.absolute(path) for name, path in (tables or {}).items()}
        )

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        window, fields = self._export.job.window, fields_to_predict(self._export)
        if not rows.is_bounded:
            raise JobError("the rows are a stream. Give a bounded PCollection, or use `fullpass serve`.")
        if window and not window.order_by:
            raise JobError("the rows of a PCollection come in no order, and this model's `window` has no `order_by`.")
        request = Request(Source(format="beam"), fields, is_new=True, keeps_every_row=True)
        # A new `Export` holds no job, whose list of training files the workers should not be sent.
        export, loaded = Export(self._export.folder), Shared()
        settle = functools.partial(_as_requests, trained_conventions(export.manifest))
        if self._tables.job.computes:
            parsed = rows | "Compute" >> Compute(self._tables, request, settle, window is not None)
        else:
            parsed = rows | "Parse" >> _Parse(settle([], request), window is not None)
        if (reach := Reach.of(self._export)) is None:
            return parsed | "Answer" >> flat_step(_answered_rows, export, loaded)

        folder = temporary_folder(rows.pipeline)
        answered = (
            parsed
            | "Stage" >> flat_step(_staged, folder)
            | "ListFiles" >> beam.combiners.ToList().without_defaults()
            | "CutSequences" >> CutSequences(reach, True, folder)
            | "Answer" >> flat_step(_answered_piece, export, loaded)
        )
        return then_removing(answered, folder)


class _Parse(beam.PTransform):
    """As `Compute`, for a job that computes nothing. Its rows need not go by way of files."""

    def __init__(self, reading: Reading, is_windowed: bool) -> None:
        super().__init__()
        self._reading, self._is_windowed = reading, is_windowed

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        request = self._reading.request
        size = _FILES if any(each.media for each in request.fields.values()) else _STEPS if self._is_windowed else _ROWS
        batches = (
            rows
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Batch" >> beam.BatchElements(size, size, element_size_fn=_rows_in).with_output_types(list[Any])
            | "ToArrow" >> flat_step(_record_batches, request.source)
        )
        (
            batches
            | "ColumnNames" >> step(lambda batch: set(column_names(batch)))
            | "AllColumnNames" >> beam.CombineGlobally(lambda sets: set().union(*sets)).without_defaults()
            | "RequireFields" >> step(_require_fields, request)
        )
        return batches | "Convert" >> flat_step(_parsed, self._reading, self._is_windowed, os.getcwd())


def _as_requests(trained: Conventions, files: list[InputFile], request: Request) -> Reading:
    """As those to `serve` are read: by the training data's conventions, which no row changes."""
    return Reading(request, {}, trained=trained, is_settled=True)


def answerer_of(export: Export, loaded: Shared) -> Any:
    """A worker loads the export once, for all of its threads."""
    return loaded.acquire(lambda: answerer_for(export))


def _rows_in(element: Any) -> int:
    return element.num_rows if isinstance(element, pa.RecordBatch | pa.Table) else 1


def _record_batches(elements: list[Any], source: Source) -> Iterator[pa.RecordBatch]:
    rows = []
    for element in elements:
        if isinstance(element, pa.RecordBatch | pa.Table):
            yield from filter(len, pa.table(element).to_batches())
        else:
            rows.append(as_row(element, source))
    if rows:
        yield batch_of_rows(rows)


def _with_columns(request: Request, columns: Iterable[str]) -> Request:
    source = request.source.model_copy(update={"columns": list(dict.fromkeys(columns))})
    return Request(source, request.fields, is_new=True, keeps_every_row=True)


def _require_fields(columns: set[str], request: Request) -> None:
    """A key that some rows lack is a missing value there. One that all lack is an error."""
    BeamReader(_NO_FILE, _with_columns(request, sorted(columns)))


def _parsed(given: pa.RecordBatch, reading: Reading, is_windowed: bool, home: str) -> Iterator[pa.RecordBatch]:
    present, request = column_names(given), reading.request
    absent = request.columns.keys() - find_columns(request.columns, present, "the PCollection").keys()
    file = InputFile("", 0, "train", working_directory=home)
    reader = BeamReader(file, _with_columns(request, [*present, *absent]), given)
    return with_given_columns(reading.converter_for(reader), RowKeys(request.fields, is_windowed))


def _staged(rows: pa.RecordBatch, folder: str) -> list[StagedRows]:
    return stage_rows(
        [rows], TaskId(random.getrandbits(18), random.getrandbits(16)), f"{folder}/{uuid.uuid4().hex}", True
    )


def _answered_rows(rows: pa.RecordBatch, export: Export, loaded: Shared) -> Iterator[pa.RecordBatch]:
    return _outputs(answerer_of(export, loaded).answers([rows]))


def _answered_piece(piece: Piece, export: Export, loaded: Shared) -> Iterator[pa.RecordBatch]:
    return _outputs(piece.answered(answerer_of(export, loaded)))


def _outputs(answered: Iterable[tuple[pa.RecordBatch, Answers]]) -> Iterator[pa.RecordBatch]:
    for rows, answers in answered:
        given = [name.removeprefix(COPIED) for name in rows.column_names if name.startswith(COPIED)]
        yield output_batch(rows, answers, list(filter(None, given)))
