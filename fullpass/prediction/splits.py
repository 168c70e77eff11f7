"""`predict --split`: answers prepared examples, and puts their labels and kept fields beside the answers."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.predict.elements import ElementCells, as_lists
from etl.staging.files import joined
from fullpass.prediction.mask_files import MaskFiles
from fullpass.prediction.outputs import as_frame, open_output, writer_for
from fullpass.prediction.protection import refuse_harmful_output
from fullpass.prediction.top_classes import require_classes, with_top_classes
from fullpass.results import Results
from fullpass_common.errors import JobError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, progress_bar
from trainer.exporting.exported import ExportedModel
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import at_last_step, last_steps
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import Prepared
from transforms.features.base import KEPT_KEY
from transforms.features.category import LIST_SEPARATOR
from transforms.heads.base import Head
from transforms.lazy import Tensor, tf
from transforms.statistics.stats import Stats

_BATCH_ROWS = 8192


def predict_split(
    results: Results, split: str, keep: list[str] | None, embeddings: bool, top: int | None, output: str | None
) -> Any:
    """A pandas frame; or with an `output`, how many rows were written there."""
    prepared, export = results.data_for_export(), Export(results.export.folder, embeddings)
    prepared.require_split(split)
    require_classes(export, top)
    stored = [key.removeprefix(KEPT_KEY) for key in prepared.manifest["records"] if key.startswith(KEPT_KEY)]
    for name in (name for name in keep or () if name not in stored):
        cure = f"Choose from {listed(stored)}, or add" if stored else "Add"
        raise JobError(
            f"--keep {quoted(name)}: the records do not hold it. {cure} it to the job's `keep`, and prepare."
        )
    batches = _answered(results.model, export, prepared, split, stored if keep is None else keep, top)
    if output is None:
        return as_frame(joined(list(batches)), export)
    writer_for(output := storage.absolute(output))
    masks = MaskFiles.of(export, output, with_labels=True)
    refuse_harmful_output(output, [output, *masks.earlier()], export, [])
    with masks.drafted_with(output) as (local, draft), open_output(draft, export.manifest["heads"]) as write:
        for batch in masks.named(batches, local):
            write(batch)
    return prepared.examples(split)


def _answered(
    model: ExportedModel, export: Export, prepared: Prepared, split: str, keep: list[str], top: int | None
) -> Iterator[pa.RecordBatch]:
    """A window is one row, that of its last step."""
    elements = ElementCells(export)
    with progress_bar("Predicting", prepared.examples(split), " rows"):
        for stored in large_batches(prepared, split, _BATCH_ROWS, with_kept=True):
            kept = {name: _kept(stored.pop(KEPT_KEY + name).numpy()) for name in keep}
            stored = {key: values for key, values in stored.items() if not key.startswith(KEPT_KEY)}
            inputs, per_step = model_inputs(export, stored), export.manifest["per_step"]
            answers = {
                name: np.asarray(at_last_step(values, stored) if name in per_step else values)
                for name, values in export.answers(model.with_others(inputs), inputs).items()
                if name in export.manifest["outputs"] and name not in elements.left_out
            }
            cells = elements(answers)
            own = {name: cells[name] if name in cells else _as_arrow(values) for name, values in answers.items()}
            heads, rows = (export.job.heads[name] for name in model.heads), last_steps(export.job, stored)
            labels = {head.name: _labels(head, stored if head.horizon else rows, export.stats(head)) for head in heads}
            own = {
                _free(f"{name}_label", own): _in_cells(name, each, own[name], elements) for name, each in labels.items()
            } | with_top_classes(own, export, top)
            yield (batch := pa.record_batch({_free(name, own): values for name, values in kept.items()} | own))
            advance(len(batch))


def _labels(head: Head, stored: dict[str, Tensor], stats: Stats) -> np.ndarray:
    """Each step or pixel is a row to the head."""
    axes, keys = stored[head.status_key].shape, (head.label_key, head.status_key)
    labels = head.labels({key: tf.reshape(stored[key], [-1, *stored[key].shape[len(axes) :]]) for key in keys}, stats)
    return labels.reshape(*axes, *labels.shape[1:])


def _in_cells(head: str, labels: np.ndarray, answers: pa.Array, elements: ElementCells) -> pa.Array:
    """In the form that its answers have."""
    if head in elements.masks:
        return elements.masks[head].files(labels, None)
    return as_lists(labels, answers.value_lengths().to_numpy()) if pa.types.is_list(answers.type) else _as_arrow(labels)


def _kept(texts: np.ndarray) -> pa.Array:
    """A list was stored with a separator that nobody can see."""
    return pc.replace_substring(_as_arrow(texts), LIST_SEPARATOR, ",")


def _free(name: str, taken: dict[str, Any]) -> str:
    return f"{name}_input" if name in taken else name


def _as_arrow(values: np.ndarray) -> pa.Array:
    """With null for NaN and for the empty text."""
    if values.dtype == object:
        texts = pa.array(values.ravel(), pa.binary()).cast(pa.string())
        column = pc.if_else(pc.equal(texts, ""), None, texts)
    else:
        column = pa.array(values.ravel(), from_pandas=True)
    return functools.reduce(pa.FixedSizeListArray.from_arrays, reversed(values.shape[1:]), column)
