"""Writes a SavedModel that takes raw fields, and publishes it once it agrees with training."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from trainer.exporting.examples_input import fields_from_examples
from trainer.exporting.predictor import Predictor
from trainer.feeding.inputs import Arrangement, Selection, model_inputs, parse_records, raw_to_inputs
from trainer.models.building import require_same_data
from trainer.models.structure import all_layers
from transforms.errors import DataError, JobError, quoted
from transforms.exports import NOTES_FOLDER, export_numbers
from transforms.files import storage
from transforms.files.local_copies import LocalCopy, draft_folder
from transforms.files.locks import sole_writer
from transforms.graph import MODEL_FILE, TransformGraph, export_shape, export_tensor, load_saved_model
from transforms.job_file import store_job
from transforms.lazy import Tensor
from transforms.prepared import FORMAT_VERSION, Prepared
from transforms.terminal.interruptions import exhaustion_explained

_TOLERANCE = 1e-3
_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_DESCRIBED = (
    *("transform_id", "fields", "derived", "signature_names", "conventions", "format"),
    *("features", "heads", "records", "missing_flags"),
)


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
    require_same_data(model.name, prepared, "the model")
    with exhaustion_explained(prepared.out):
        return publish_export(Predictor(model, prepared, Arrangement(inputs, labels, stack)), prepared.out)


def publish_export(predictor: Predictor, out: str, heeds_masks: bool = False) -> str:
    """`heeds_masks` says that padding is known to change none of the model's answers."""
    with _as_on_a_cpu(predictor.model):
        return _publish(predictor, out, heeds_masks)


@contextlib.contextmanager
def _as_on_a_cpu(model: keras.Model) -> Iterator[None]:
    """Where there is a GPU, Keras traces a GRU or an LSTM as cuDNN's operation, which no CPU can run."""
    fused = [(layer, layer.use_cudnn) for layer in all_layers(model) if hasattr(layer, "use_cudnn")]
    try:
        for layer, _ in fused:
            layer.use_cudnn = False
        with tf.device("/CPU:0"):
            yield
    finally:
        for layer, setting in fused:
            layer.use_cudnn = setting


def _publish(predictor: Predictor, out: str, heeds_masks: bool) -> str:
    prepared = predictor.prepared
    prepared.verify(prepared.manifest["check"].values())
    with LocalCopy(prepared.path(prepared.manifest["check"]["records"])) as path:
        records = tf.stack(list(tf.data.TFRecordDataset(path)))
    inputs, fields = model_inputs(prepared, parse_records(prepared, records)), _check_rows(prepared, len(records))
    steps = next(iter(fields.values())).shape[1] if prepared.job.window else None
    is_fixed = steps is not None and predictor.needs_fixed_steps(inputs)
    if steps is not None and not is_fixed:
        inputs = {name: values[:, :steps] for name, values in inputs.items()}
    predictor.check_probabilities(inputs)
    expected = predictor.answers(_up_to(steps, predictions := predictor(inputs)))
    model = {"inputs": list(inputs), "heads": list(predictions), "heeds_masks": heeds_masks}

    exports = f"{out}/export"
    with sole_writer(exports) as confirm:
        storage.remove_partial(exports)
        with draft_folder(exports) as parent:
            _save(predictor, list(inputs), list(predictions), is_fixed, partial := f"{parent}/export")
            _describe(prepared, list(expected), model, storage.make_folder(f"{partial}/{NOTES_FOLDER}"))
            _refuse_python_calls(partial)
            _check(partial, fields, expected)
            confirm()
            _put_in_place(partial, folder := f"{exports}/{max(export_numbers(out), default=0) + 1}")
    return folder


def _put_in_place(partial: str, folder: str) -> None:
    if not storage.is_url(folder):
        os.rename(partial, folder)
        return
    storage.remove_folder(folder)
    storage.copy_folder(partial, folder, set(storage.files_below(partial)) - {MODEL_FILE})
    storage.copy_folder(partial, folder, [MODEL_FILE])


def _save(predictor: Predictor, inputs: list[str], heads: list[str], is_fixed: bool, folder: str) -> None:
    """A model that takes windows of one length alone gets shorter ones padded, if it was trained on such."""
    prepared = predictor.prepared
    graph = TransformGraph.for_inputs(prepared)
    window, manifest = prepared.job.window, prepared.manifest
    steps = [window.length if is_fixed else None] if window else []
    padded_to = window.length if window and is_fixed and window.remainder == "pad" else None
    taken = [None] if padded_to else steps
    specs = {
        name: tf.TensorSpec(
            [None, *taken, *export_shape(manifest["fields"][name])], manifest["fields"][name]["dtype"], alias
        )
        for name, alias in manifest["signature_names"].items()
    }

    def predict(values: list[Tensor]) -> list[Tensor]:
        predictions = predictor(dict(zip(inputs, values, strict=True)))
        return [predictions[name] for name in heads]

    def answer(fields: dict[str, Tensor]) -> dict[str, Tensor]:
        given = raw_to_inputs(prepared, graph, fields, padded_to)
        found = dict(zip(heads, root.predict([given[name] for name in inputs]), strict=True))
        return predictor.answers(_up_to(tf.shape(next(iter(fields.values())))[1], found) if padded_to else found)

    def answer_examples(examples: Tensor) -> dict[str, Tensor]:
        return answer(fields_from_examples(examples, specs, prepared.job.source.fields, has_steps=window is not None))

    root = tf.Module()
    root.transform = graph.saved
    root.predict = tf.function(predict, [_input_specs(prepared, steps)])
    root.weights = [variable.value for variable in predictor.model.variables]  # the model would bring its optimizer
    root.resources = _resources(predictor.model)
    signatures = {
        "serving_default": tf.function(answer, [specs]),
        "serving_examples": tf.function(answer_examples, [tf.TensorSpec([None], tf.string, "examples")]),
    }
    # Loading a custom gradient puts it into a global registry, which would keep the export in memory for good.
    tf.saved_model.save(root, folder, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def _up_to(steps: Tensor | None, predictions: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the answers for padding."""
    return {name: each[:, :steps] if each.shape.rank == 3 else each for name, each in predictions.items()}


def _resources(model: keras.Model) -> list[Any]:
    """What layers hold that is not a weight of Keras's, such as the table of an `IntegerLookup`."""
    held = (value for layer in all_layers(model) for value in vars(layer).values())
    return [value for value in held if isinstance(value, tf.saved_model.experimental.TrackableResource | tf.Variable)]


def _input_specs(prepared: Prepared, steps: list[int | None]) -> list[tf.TensorSpec]:
    def inputs_of(records: Tensor) -> list[Tensor]:
        return list(model_inputs(prepared, parse_records(prepared, records)).values())

    traced = tf.function(inputs_of, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
    return [tf.TensorSpec([None, *steps, *each.shape[1 + len(steps) :]], each.dtype) for each in traced.outputs]


def _describe(prepared: Prepared, outputs: list[str], model: dict[str, Any], folder: str) -> None:
    """What `predict` and `evaluate` need, so that an export can be used without the folder that it came from."""
    manifest = prepared.manifest
    store_job(prepared.job, folder)
    copied = {key: manifest[key] for key in _DESCRIBED}
    heads = prepared.job.heads.values() if prepared.job.window else ()
    copied["per_step"] = [name for head in heads if head.is_per_step for name in head.output_names()]
    description = {"format_version": FORMAT_VERSION, "data_id": manifest["id"], "outputs": outputs, "model": model}
    storage.write_json(f"{folder}/export.json", description | copied)


def _check_rows(prepared: Prepared, examples: int) -> dict[str, Tensor]:
    """The raw rows of the check's records, as the export takes them."""
    manifest, rows = prepared.manifest, prepared.check_rows()
    fields = {
        alias: export_tensor(rows[name], manifest["fields"][name])
        for name, alias in manifest["signature_names"].items()
    }
    if prepared.job.window:
        return {alias: tf.reshape(field, [examples, -1, *field.shape[1:]]) for alias, field in fields.items()}
    return fields


def _refuse_python_calls(folder: str) -> None:
    """They work in the process that has saved them, so `_check` would pass, and in no other."""
    (graph,) = SavedModel.FromString(storage.read_bytes(f"{folder}/{MODEL_FILE}")).meta_graphs
    if any(operation.name in _PYTHON_CALLS for operation in graph.meta_info_def.stripped_op_list.op):
        cause = "the model or `preprocess` calls tf.py_function or tf.numpy_function, which a SavedModel cannot hold"
        raise JobError(f"the export was not published: {cause}. Use TensorFlow's or Keras's operations instead.")


def _check(folder: str, fields: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    """The export, loaded afresh, must answer raw rows as the model answers the stored records of those rows."""
    loaded = load_saved_model(folder)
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
