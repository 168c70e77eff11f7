"""`forecast`: a row for each entity and each step ahead. The rows are sorted on the disk, so memory stays flat."""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.lookups.rounds import looked_up
from etl.predict.answering import RowAnswerer
from etl.predict.forecasts import Forecaster, Origins
from etl.predict.inputs import FILE, POSITIONS, NewRows
from etl.predict.observed import observed_fields
from etl.predict.sequence_pieces import in_sequences, marked, stage_rows
from etl.predict.step_times import StepTimes
from etl.read.read_tasks import ReadTask
from etl.staging.files import joined
from etl.staging.row_keys import COPIED
from fullpass.prediction.outputs import open_output, with_flat_vectors, working_folder, writer_for
from fullpass.prediction.plan import Prediction, export_to_predict_with
from fullpass.prediction.protection import refuse_harmful_output
from fullpass.prediction.step_columns import columns_by_step
from fullpass.serving.conversion import Conversion
from fullpass.serving.rows_ahead import rows_ahead
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage
from fullpass_common.files.local_copies import draft_folder
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import advance, progress_bar
from transforms.artifacts.exports import Export


@dataclasses.dataclass
class Tally:
    rows: int = 0
    entities: int = 0
    failed: int = 0
    first_error: str = ""


def forecast(out: str, given: NewRows, output: str | None) -> tuple[Any, Tally]:
    """A pandas frame, or else None once the output is written."""
    export, tally = export_to_predict_with(out), Tally()
    if not (export.job.window and export.job.reach):
        cause = f"{storage.shown(export.folder)} has no head that looks ahead"
        raise JobError(f"{cause}. Give the job a `window`, and a head a `horizon`; or use `fullpass predict`.")
    prediction, plan, files = Prediction.plan(export, given, export.job.window.placing_fields, observed_fields(export))
    prediction = dataclasses.replace(prediction, positions=() if export.job.window.order_by else tuple(POSITIONS))
    forecasts = functools.partial(_forecasts, export, prediction, ReadTask(plan, files), given, tally)
    if output is None:
        with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
            return with_flat_vectors(joined(list(forecasts(folder))), export.manifest["heads"]).to_pandas(), tally
    writer_for(output := storage.absolute(output))
    refuse_harmful_output(output, [output], export, [*files, *plan.reading.table_files])
    with exhaustion_explained(output), working_folder(output) as folder, draft_folder(folder) as local:
        with open_output(draft := f"{local}/{os.path.basename(output)}", export.manifest["heads"]) as write:
            for batch in forecasts(local):
                write(batch)
        storage.move(draft, output)
    return None, tally


def _forecasts(
    export: Export, prediction: Prediction, task: ReadTask, given: NewRows, tally: Tally, folder: str
) -> Iterator[pa.RecordBatch]:
    assert prediction.window
    task, answerer = looked_up(task, f"{folder}/lookups"), RowAnswerer(export)
    conversion = functools.cache(lambda: Conversion(export, None, given.tables))
    forecaster, times = Forecaster(export, rows_ahead(export, conversion)), None
    with progress_bar("Sorting", None, " rows"):
        staged = stage_rows(prediction.batches(task), task.id, f"{folder}/{task.id}", True)
        files, has_clock = in_sequences(staged, prediction.window, folder)
    with progress_bar("Forecasting", None, " series"):
        batches = (marked(joined(file.load().to_batches())) for file in files)
        for rows in forecaster.whole_entities(batches):
            origins, times = forecaster.origins(rows), times or StepTimes.of(export, rows)
            answers = answerer.placed(list(forecaster.answers(answerer.call, origins)), len(origins.lasts))
            yield (batch := _as_rows(export, origins, answers, times, has_clock, prediction.has_many_files))
            _count(tally, export, origins, len(batch))
    if not tally.entities:
        raise DataError("the input has no rows. Give the history that is to be continued.")
    if tally.failed == tally.entities:
        raise DataError(f"no series can be forecast. {tally.first_error}.")


def _as_rows(
    export: Export,
    origins: Origins,
    answers: dict[str, pa.Array],
    times: StepTimes,
    has_clock: bool,
    has_many_files: bool,
) -> pa.RecordBatch:
    window, heads = export.job.window, export.job.heads.values()
    assert window
    offsets = sorted({offset for head in heads if head.looks_ahead for offset in head.offsets})
    entities, placing = np.repeat(np.arange(len(origins.lasts)), len(offsets)), {}
    if has_many_files and not window.order_by:
        placing["input_file"] = origins.rows[FILE].take(origins.lasts[entities])
    if window.by:
        placing[window.by] = origins.rows[COPIED + window.by].take(origins.lasts[entities])
    if window.order_by:
        moments = times.column(origins.times[:, np.subtract(offsets, 1)].ravel())
        placing[window.order_by] = (
            moments.cast(pa.date32()) if times.are_times and not (has_clock or times.zone) else moments
        )
    own = {} if export.every else {"step": pa.array(np.tile(offsets, len(origins.lasts)))}
    own |= columns_by_step(export, answers, offsets)
    own["forecast_error" if "error" in own else "error"] = pa.array(origins.errors, pa.string()).take(entities)
    return pa.record_batch(
        placing | {f"forecast_{name}" if name in placing else name: each for name, each in own.items()}
    )


def _count(tally: Tally, export: Export, origins: Origins, rows: int) -> None:
    failed = [index for index, error in enumerate(origins.errors) if error]
    if failed and not tally.first_error:
        by, error = export.job.window and export.job.window.by, str(origins.errors[failed[0]])
        whose = f"For {by} {quoted(origins.rows[COPIED + by][origins.lasts[failed[0]]].as_py())}, " if by else ""
        tally.first_error = whose + error if whose else error[0].upper() + error[1:]
    tally.rows += rows
    tally.entities += len(origins.lasts)
    tally.failed += len(failed)
    advance(len(origins.lasts))
