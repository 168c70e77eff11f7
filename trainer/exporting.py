"""Writes a SavedModel that takes raw fields, and publishes it once it agrees with training."""

import os
import tempfile
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainer.examples_input import fields_from_examples
from trainer.inputs import Arrangement, Selection, model_inputs, parse_records
from trainer.predictor import Predictor
from transforms import storage
from transforms.errors import DataError, quoted
from transforms.exports import NOTES_FOLDER, export_numbers
from transforms.graph import TransformGraph, to_tensor
from transforms.job_file import store_job
from transforms.lazy import Tensor
from transforms.prepared import FORMAT_VERSION, Prepared, sole_writer

_TOLERANCE = 1e-3
_PARTIAL = ".partial-"


def export(
    model: keras.Model,
    out: str | os.PathLike[str],
    *,
    inputs: Selection = None,
    labels: Selection = None,
    stack: bool = False,
) -> str:
    """Export a model that was fitted on `load_dataset`'s output, as the next version under `out/export`.

    `inputs`, `labels` and `stack` are those that `load_dataset` was given. Returns the export's folder.
    """
    prepared = Prepared(out)
    return publish_export(Predictor(model, prepared, Arrangement(inputs, labels, stack)), prepared.out)


def publish_export(predictor: Predictor, out: str) -> str:
    prepared = predictor.prepared
    records = tf.data.TFRecordDataset(prepared.path(prepared.manifest["check"]["records"]))
    inputs = model_inputs(prepared, parse_records(prepared, tf.stack(list(records))))
    predictor.check_probabilities(inputs)
    expected = predictor.answers(inputs)

    exports = f"{out}/export"
    with sole_writer(exports):
        for name in storage.names_in(exports):
            if name.startswith(_PARTIAL):
                storage.remove_folder(f"{exports}/{name}")
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=exports) as parent:
            _save(predictor, partial := f"{parent}/export")
            _describe(prepared, list(expected), storage.make_folder(f"{partial}/{NOTES_FOLDER}"))
            _check(partial, prepared, expected)
            folder = f"{exports}/{max(export_numbers(out), default=0) + 1}"
            os.rename(partial, folder)
    return folder


def _save(predictor: Predictor, folder: str) -> None:
    prepared = predictor.prepared
    graph = TransformGraph(prepared.path(prepared.manifest["transform_graph"]))
    specs = {
        name: tf.TensorSpec(graph.input_specs[name].shape, graph.input_specs[name].dtype, alias)
        for name, alias in prepared.manifest["signature_names"].items()
    }

    def answer(fields: dict[str, Tensor]) -> dict[str, Tensor]:
        return predictor.answers(model_inputs(prepared, graph(fields)))

    def answer_examples(examples: Tensor) -> dict[str, Tensor]:
        return answer(fields_from_examples(examples, specs))

    root = tf.Module()
    root.transform = graph.saved
    root.weights = [variable.value for variable in predictor.model.variables]  # the model would bring its optimizer
    signatures = {
        "serving_default": tf.function(answer, [specs]),
        "serving_examples": tf.function(answer_examples, [tf.TensorSpec([None], tf.string, "examples")]),
    }
    tf.saved_model.save(root, folder, signatures)


def _describe(prepared: Prepared, outputs: list[str], folder: str) -> None:
    """What `predict` needs, so that an export can be used without the folder that it came from."""
    manifest = prepared.manifest
    store_job(prepared.job, folder)
    copied = {key: manifest[key] for key in ("fields", "signature_names", "conventions", "heads")}
    description = {"format_version": FORMAT_VERSION, "data_id": manifest["id"], "outputs": outputs} | copied
    storage.write_json(f"{folder}/export.json", description)


def _check(folder: str, prepared: Prepared, expected: dict[str, Tensor]) -> None:
    """The export, loaded afresh, must answer raw rows as the model answers the stored records of those rows."""
    rows = pa.ipc.open_file(storage.read_bytes(prepared.path(prepared.manifest["check"]["rows"]))).get_batch(0)
    fields = {alias: to_tensor(rows[name]) for name, alias in prepared.manifest["signature_names"].items()}
    loaded = tf.saved_model.load(folder)
    served = loaded.signatures["serving_default"](**fields)
    for name, values in expected.items():
        # A class name may flip on a rounding error; the probabilities behind it are compared.
        if values.dtype != tf.string and (gap := _largest_gap(served[name], values)) is not None:
            cause = f"on the same rows, its {quoted(name)} differs from the model's by {gap:g}"
            cure = "Check that the model has no NaN weights and does nothing random outside training"
            raise DataError(f"the export was not published: {cause}. {cure}.")


def _largest_gap(served: Any, expected: Any) -> float | None:
    """None where they agree."""
    gap = float(np.max(np.abs(served - expected)))
    allowed = _TOLERANCE * float(np.ptp(expected)) + 1e-5 * float(np.max(np.abs(expected)))
    return None if gap <= allowed else gap
