"""Writes a SavedModel that takes raw fields, and publishes it once it agrees with training."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.terminal.interruptions import exhaustion_explained
from trainer.backend import require_tensorflow_backend
from trainer.exporting.checking import check_export
from trainer.exporting.examples_input import fields_from_examples
from trainer.exporting.fresh_process import FreshProcess, fresh_process
from trainer.exporting.order import check_order
from trainer.exporting.other_outputs import Wanted
from trainer.exporting.predictor import Predictor
from trainer.exporting.thresholds import with_chosen_thresholds
from trainer.exporting.versions import add_version
from trainer.feeding.inputs import (
    Arrangement,
    Selection,
    check_inputs,
    keys_ahead,
    model_inputs,
    parse_records,
    raw_to_inputs,
)
from trainer.feeding.lengths import Batch, by_length, resized, with_own_padding
from trainer.feeding.loaded import require_data_as_loaded
from trainer.folders import check_export_folder
from trainer.job_choice import require_validation_rows
from trainer.models.building import require_same_data
from trainer.models.structure import all_layers
from transforms.artifacts.exports import NOTES_FOLDER, PUBLISHED, WITH_EMBEDDING
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.graph import TransformGraph, export_shape, names_ahead, steps_ahead
from transforms.artifacts.prepared import FORMAT_VERSION, Prepared
from transforms.job.job_file import store_job
from transforms.lazy import Tensor
from transforms.ops import cleaning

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
    outputs: Wanted = None,
) -> str:
    """Export a model that was fitted on `load_dataset`'s output, as the next version under `out/export`.

    `inputs`, `labels` and `stack` are those that `load_dataset` was given. `outputs` names outputs or layers that are
    no head, or is a dict from a name to such a name, a layer, a model or a tensor. Returns the export's folder.
    """
    require_tensorflow_backend("trainer.export", "A model that `model.save` has written loads on any backend.")
    prepared = Prepared(out)
    check_export_folder(prepared.out)
    require_same_data(model.name, prepared, "the model")
    require_data_as_loaded(prepared)
    if not (prepared.job.heads or outputs):
        raise JobError('the job has no heads. Name what the model gives, as outputs="embedding" does.')
    with exhaustion_explained(prepared.out), fresh_process() as process:
        check_order(predictor := Predictor(model, prepared, Arrangement(inputs, labels, stack), outputs))
        heads = {name: prepared.job.heads[name] for name in predictor.of_heads(check_inputs(prepared))}
        require_validation_rows(prepared, heads.values())
        predictor.prepared = with_chosen_thresholds(with_own_padding(predictor.of_heads, prepared), prepared, heads)
        write = functools.partial(write_export, predictor, process, Exposure.after_training(prepared), False)
        return f"{prepared.out}/{PUBLISHED}/{add_version(prepared.out, PUBLISHED, write)}"


def write_export(
    predictor: Predictor, process: FreshProcess, exposure: Exposure, is_default: bool, folder: str
) -> None:
    """Padding changes none of the default model's answers, and its one output that is no head is its embedding."""
    with _as_on_a_cpu(predictor.others.models):
        _write(predictor, process, exposure, is_default, folder)


@contextlib.contextmanager
def _as_on_a_cpu(models: list[keras.Model]) -> Iterator[None]:
    """Where there is a GPU, Keras traces a GRU or an LSTM as cuDNN's operation, which no CPU can run."""
    fused = [(layer, layer.use_cudnn) for model in models for layer in all_layers(model) if hasattr(layer, "use_cudnn")]
    try:
        for layer, _ in fused:
            layer.use_cudnn = False
        with tf.device("/CPU:0"):
            yield
    finally:
        for layer, setting in fused:
            layer.use_cudnn = setting


def _write(predictor: Predictor, process: FreshProcess, exposure: Exposure, is_default: bool, folder: str) -> None:
    prepared = predictor.prepared
    inputs = check_inputs(prepared)
    examples = len(next(iter(inputs.values())))
    steps = len(prepared.check_rows()) // examples - steps_ahead(prepared.manifest) if prepared.job.window else None
    is_fixed = steps is not None and predictor.needs_fixed_steps(inputs)
    if steps is not None and not is_fixed:
        inputs = inputs | {name: inputs[name][:, :steps] for name in inputs.keys() - keys_ahead(prepared.job)}
    predictor.check_probabilities(inputs)
    predictions, others = predictor(inputs), predictor.others.names
    per_step, hidden = _per_step_outputs(prepared, inputs, predictions, others), others * is_default
    answers = prepared.answers(_up_to(per_step, steps, predictions), inputs)
    expected = {name: each for name, each in answers.items() if name not in hidden}
    # `serve` asks this, since in an export of an earlier release one example could be padded for another.
    model = {"inputs": list(inputs), "heads": [name for name in predictions if name not in others], "heeds_masks": True}
    model |= {"others": others, "embedding": next(iter(hidden), None)}

    lists = _save(predictor, model, per_step, is_fixed, is_default, folder)
    needs, notes = check_export(folder, prepared, expected, lists, process), f"{folder}/{NOTES_FOLDER}"
    facts = {"outputs": list(expected), "model": model, "needs": needs, "per_step": per_step, "lists": lists}
    _describe(prepared, facts | exposure.store(storage.make_folder(notes)), notes)


def _save(
    predictor: Predictor, model: dict[str, Any], per_step: list[str], is_fixed: bool, is_default: bool, folder: str
) -> dict[str, str]:
    """A model that takes windows of one length alone gets shorter ones padded, if it was trained on such.

    Returns the outputs with a length that varies, each with one of floats in which NaN marks the padding.
    """
    prepared, inputs, heads = predictor.prepared, model["inputs"], [*model["heads"], *model["others"]]
    graph = TransformGraph.for_inputs(prepared)
    window, manifest = prepared.job.window, prepared.manifest
    steps = [window.length if is_fixed else None] if window else []
    padded_to = window.length if window and is_fixed and window.remainder == "pad" else None
    taken = [None] if padded_to else steps

    def spec(name: str, alias: str, own_steps: Sequence[int | None]) -> tf.TensorSpec:
        entry = manifest["fields"][name]
        return tf.TensorSpec([None, *own_steps, *export_shape(entry)], entry["dtype"], alias)

    names, ahead = manifest["signature_names"], names_ahead(manifest)
    specs = {name: spec(name, alias, taken) for name, alias in names.items()}
    specs |= {alias: spec(name, alias, [prepared.job.reach]) for name, alias in ahead.items()}

    by_name = predictor if is_default else with_own_padding(predictor, prepared)

    def predict(values: list[Tensor]) -> list[Tensor]:
        predictions = by_name(dict(zip(inputs, values, strict=True)))
        return [predictions[name] for name in heads]

    @tf.function(input_signature=[specs], autograph=False)
    def all_outputs(fields: dict[str, Tensor]) -> dict[str, Tensor]:
        own, later = {name: fields[name] for name in names}, {name: fields[alias] for name, alias in ahead.items()}
        given = raw_to_inputs(prepared, graph, own, later, padded_to)
        found = dict(zip(heads, root.predict([given[name] for name in inputs]), strict=True))
        found = _up_to(per_step, tf.shape(next(iter(own.values())))[1], found) if padded_to else found
        return prepared.answers(found, given)

    @tf.function(input_signature=[specs], autograph=False)
    def without_embedding(fields: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: each for name, each in all_outputs(fields).items() if name != model["embedding"]}

    answer = without_embedding if model["embedding"] else all_outputs

    def answer_examples(examples: Tensor) -> dict[str, Tensor]:
        fields, lengths = fields_from_examples(examples, specs, prepared.job.source.fields, window is not None)
        return _by_steps(answer, fields, lengths, prepared, per_step) if taken == [None] else answer(fields)

    root = tf.Module()
    root.transform = graph.saved
    root.predict = tf.function(predict, [_input_specs(prepared, steps)], autograph=not is_default)
    models = [predictor.model, *predictor.others.models]  # tracked themselves, they would bring their optimizers
    root.weights = list({id(variable): variable.value for each in models for variable in each.variables}.values())
    root.resources = list({id(resource): resource for each in models for resource in _resources(each)}.values())
    serialized = tf.TensorSpec([None], tf.string, "examples")
    signatures = {
        "serving_default": answer,
        "serving_examples": tf.function(answer_examples, [serialized], autograph=False),
    } | ({WITH_EMBEDDING: all_outputs} if model["embedding"] else {})
    # Loading a custom gradient puts it into a global registry, which would keep the export in memory for good.
    tf.saved_model.save(root, folder, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    outputs = {} if window else answer.get_concrete_function().structured_outputs
    owners = {name: head.output_names() for head in prepared.job.heads.values() for name in head.output_names()}
    varying = (name for name, each in outputs.items() if each.shape[1:2].as_list() == [None])
    return {name: owners.get(name, [name])[-1] for name in varying}


def _by_steps(
    answer: Callable[[Batch], Batch], fields: Batch, lengths: Tensor, prepared: Prepared, per_step: list[str]
) -> Batch:
    """Each window is answered at its own length. Outputs for each step are padded to the longest, as missing."""
    longest = tf.maximum(tf.reduce_max(lengths), 1)

    def of_group(group: Batch, length: Tensor) -> Batch:
        found = answer(group | {name: group[name][:, : length[0]] for name in prepared.manifest["signature_names"]})
        return {
            name: resized(each, longest, cleaning.blank(each.dtype)) if name in per_step else each
            for name, each in found.items()
        }

    return by_length(of_group, fields, lengths[:, None])


def _per_step_outputs(prepared: Prepared, inputs: Batch, predictions: Batch, others: list[str]) -> list[str]:
    """An output that is no head is one of them if it has a vector for each step of a window."""
    if not prepared.job.window:
        return []
    steps = inputs[next(iter(prepared.job.features))].shape[1]
    of_heads = [name for head in prepared.job.heads.values() if head.is_per_step for name in head.output_names()]
    return of_heads + [name for name in others if predictions[name].shape[1:-1][:1] == [steps]]


def _up_to(per_step: list[str], steps: Tensor | None, predictions: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the answers for padding."""
    return {name: each[:, :steps] if name in per_step else each for name, each in predictions.items()}


def _resources(model: keras.Model) -> list[Any]:
    """What layers hold that is not a weight of Keras's, such as the table of an `IntegerLookup`."""
    held = (value for layer in all_layers(model) for value in vars(layer).values())
    return [value for value in held if isinstance(value, tf.saved_model.experimental.TrackableResource | tf.Variable)]


def _input_specs(prepared: Prepared, steps: list[int | None]) -> list[tf.TensorSpec]:
    names: list[str] = []

    def inputs_of(records: Tensor) -> list[Tensor]:
        names.extend(inputs := model_inputs(prepared, parse_records(prepared, records)))
        return list(inputs.values())

    traced = tf.function(inputs_of, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))
    lengths = ([] if name in keys_ahead(prepared.job) else steps for name in names)
    return [
        tf.TensorSpec([None, *own, *each.shape[1 + len(own) :]], each.dtype)
        for own, each in zip(lengths, traced.outputs, strict=True)
    ]


def _describe(prepared: Prepared, facts: dict[str, Any], folder: str) -> None:
    """What `predict` and `evaluate` need, so that an export can be used without the folder that it came from."""
    manifest = prepared.manifest
    store_job(prepared.job, folder)
    copied = {key: manifest[key] for key in _DESCRIBED}
    copied |= {key: manifest[key] for key in ("tables", "window") if key in manifest}
    if prepared.series:
        prepared.series.save(folder)
    description = {"format_version": FORMAT_VERSION, "data_id": manifest["id"]}
    storage.write_json(f"{folder}/export.json", description | facts | copied)
