"""`predict` in this process: one output row for each input row, in order. It spares the seconds of importing Beam."""

import tempfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from etl.lookups.rounds import looked_up
from etl.predict.answering import answerer_for
from etl.predict.inputs import NewRows
from etl.predict.sequence_pieces import in_input_order, sequence_pieces, stage_rows
from etl.read.read_tasks import ReadTask
from etl.staging.files import joined
from fullpass.prediction.mask_files import MaskFiles
from fullpass.prediction.outputs import as_frame, writer_for
from fullpass.prediction.plan import Prediction, export_to_predict_with
from fullpass.prediction.protection import refuse_harmful_output
from fullpass_common.files import storage
from fullpass_common.terminal.progress import progress_bar


def predict_file(
    out: str, given: NewRows, output: str, keep: list[str] | None, embeddings: bool = False, top: int | None = None
) -> tuple[int, int]:
    """Returns how many rows were written, and how many of them could not be read."""
    output, export = storage.absolute(output), export_to_predict_with(out, embeddings)
    writer_for(output)
    prediction, plan, files = Prediction.plan(export, given, keep, top=top)
    masks = MaskFiles.of(export, output)
    refuse_harmful_output(output, [output, *masks.earlier()], export, [*files, *plan.reading.table_files])
    with masks.drafted_with(output) as (local, draft):
        return prediction.write(draft, masks.named(predicted(prediction, ReadTask(plan, files), local), local))


def predict_frame(out: str, given: NewRows, keep: list[str] | None, embeddings: bool, top: int | None) -> Any:
    """A pandas frame with the columns that a CSV file would have."""
    prediction, plan, files = Prediction.plan(export := export_to_predict_with(out, embeddings), given, keep, top=top)
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        whole = joined(list(predicted(prediction, ReadTask(plan, files), folder)))
        return as_frame(whole, export)


def predicted(prediction: Prediction, task: ReadTask, folder: str) -> Iterator[pa.RecordBatch]:
    """Where windows need it, the rows are sorted into sequences in the folder, answered, and sorted back."""
    task = looked_up(task, f"{folder}/lookups")
    answerer: Any = answerer_for(prediction.export)
    if prediction.window and task.plan.keys.needs_sorting:
        with progress_bar("Sorting", None, " rows"):
            staged = stage_rows(prediction.batches(task), task.id, f"{folder}/{task.id}", True)
            pieces = sequence_pieces(staged, prediction.window, folder)
        with progress_bar("Answering", sum(piece.file.rows for piece in pieces), " rows"):
            in_sequences = (each for piece in pieces for each in piece.answered(answerer))
            answered = in_input_order(in_sequences, answerer.outputs, folder)
    else:
        answered = answerer.answers(prediction.batches(task))
    with progress_bar("Predicting", None, " rows"):
        yield from prediction.output(answerer, answered)
