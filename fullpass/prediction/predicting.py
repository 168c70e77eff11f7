"""`predict`: one output row for each input row, in order, from the export."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from etl.predict.answering import Answers
from etl.predict.sequence_pieces import in_input_order, sequence_pieces
from etl.read.read_tasks import ReadTask
from fullpass.prediction.outputs import working_folder
from fullpass.prediction.plan import Prediction
from fullpass_common.files import storage
from fullpass_common.files.local_copies import draft_folder
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import progress_bar


def predict_file(
    out: str, source: str, output: str, keep: list[str], stated: dict[str, Any] | None = None
) -> tuple[int, int]:
    """In this process. Returns how many rows were written, and how many of them could not be read."""
    output = storage.absolute(output)
    prediction, files = Prediction.plan(out, source, output, [output], keep, stated)
    with exhaustion_explained(output), working_folder(output) as folder, draft_folder(folder) as local:
        answerer = prediction.answerer()
        if prediction.keys.needs_sorting:
            answered = _by_way_of_sequences(prediction, answerer, ReadTask(0, files), local)
        else:
            answered = answerer.answers(prediction.batches(ReadTask(0, files)))
        with progress_bar("Predicting", None, " rows"):
            counts = prediction.write(draft := f"{local}/{os.path.basename(output)}", answerer, answered)
        storage.move(draft, output)
    return counts


def _by_way_of_sequences(
    prediction: Prediction, answerer: Any, task: ReadTask, folder: str
) -> Iterator[tuple[pa.RecordBatch, Answers]]:
    """The rows are sorted on the disk into sequences, answered, and sorted back."""
    with progress_bar("Sorting", None, " rows"):
        pieces = sequence_pieces(prediction, [task], _run_here, folder)
    answered = (each for piece in pieces for each in piece.answered(answerer))
    with progress_bar("Answering", sum(piece.file.rows for piece in pieces), " rows"):
        return in_input_order(answered, answerer.outputs, folder)


def _run_here(name: str, tasks: Iterable[Any], work: Callable[[Any], Any], *planning: Any) -> list[Any]:
    """In place of an engine, which would take seconds to import Beam."""
    return list(map(work, tasks))
