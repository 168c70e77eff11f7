"""From stored values to what a model takes. Training and the export both go through here."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from fullpass_common.errors import JobError, listed, quoted, suggestion
from fullpass_common.files.local_copies import LocalCopy
from trainer.feeding.by_key import match_by_key
from transforms.artifacts.graph import TransformGraph, names_ahead
from transforms.artifacts.prepared import Prepared, Transform
from transforms.features.base import WINDOW_MASK, inputs_ahead, stored_ahead, with_flags
from transforms.job.definition import Job
from transforms.lazy import Tensor

AUGMENTED = "\0augmented"
"""Among stored values: the model's inputs, where `augment` has had to make them."""

Predict = Callable[[dict[str, Tensor]], dict[str, Tensor]]
"""From a model's inputs to its predictions, by head."""

Selection = str | Sequence[str] | None
"""One name for that tensor alone, several for a tuple in that order, or None for a dict of all."""


def parse_records(prepared: Prepared, serialized: Tensor, with_kept: bool = False) -> dict[str, Tensor]:
    def feature(dtype: str, shape: list[int | None], packed: Any = None) -> Any:
        return tf.io.RaggedFeature(tf.as_dtype(dtype)) if None in shape else tf.io.FixedLenFeature(shape, dtype)

    keys = [key for key, entry in prepared.layout.items() if with_kept or entry["dtype"] != "string"]
    parsed = tf.io.parse_example(serialized, {key: feature(**prepared.manifest["records"][key]) for key in keys})
    return prepared.in_a_batch(prepared.unpacked(parsed))


def model_inputs(prepared: Transform, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    if AUGMENTED in stored:
        return dict(stored[AUGMENTED])
    flagged, inputs = prepared.flagged, dict[str, Tensor]()
    with_each_flag = with_flags(stored, flagged)
    for name, feature in prepared.job.features.items():
        inputs |= feature.model_inputs(with_each_flag, prepared.stats(feature))
        if name in prepared.manifest["missing_flags"]:
            inputs[feature.missing_key] = tf.cast(with_each_flag[feature.missing_key], tf.float32)
    if WINDOW_MASK in prepared.manifest["records"]:
        inputs[WINDOW_MASK] = stored[WINDOW_MASK]
    inputs |= inputs_ahead(stored, prepared.job.known_ahead, flagged)
    for past in prepared.pasts.values():
        inputs |= past.inputs(stored)
    match_by_key(inputs)
    return inputs


def keys_ahead(job: Job) -> set[str]:
    """The inputs whose steps are those after a window, and not its own."""
    return {key for feature in job.known_ahead for key in feature.ahead_keys}


def check_inputs(prepared: Prepared) -> dict[str, Tensor]:
    """Of the few examples whose raw rows `prepare` has kept."""
    prepared.verify([name := prepared.manifest["check"]["records"]])
    with LocalCopy(prepared.path(name)) as path:
        records = tf.stack(list(tf.data.TFRecordDataset(path)))
    return model_inputs(prepared, parse_records(prepared, records))


def raw_to_inputs(
    prepared: Prepared,
    graph: TransformGraph,
    fields: dict[str, Tensor],
    ahead: dict[str, Tensor],
    padded_to: int | None = None,
) -> dict[str, Tensor]:
    """From fields as the export takes them. `ahead` has those that are known for the steps after a window."""
    if (job := prepared.job).window is None:
        return model_inputs(prepared, graph(fields))
    stored, first = _of_each_step(graph, fields), next(iter(fields.values()))
    stored[WINDOW_MASK] = tf.ensure_shape(tf.ones(tf.shape(first)[:2]), first.shape[:2])
    for head in job.heads.values():
        stored = dict(zip(head.past_keys, (stored[head.label_key], stored[head.status_key]), strict=True)) | stored
    if padded_to:
        stored = {key: _padded(value, padded_to) for key, value in stored.items()}
    if ahead:
        # The graph needs all fields, and an image cannot be missing. What it makes of these is not used.
        unknown = {name: tf.repeat(field[:, -1:], job.reach, axis=1) for name, field in fields.items()}
        stored |= stored_ahead(_of_each_step(graph, unknown | ahead), job.known_ahead, prepared.flagged)
    return model_inputs(prepared, stored)


def _of_each_step(graph: TransformGraph, fields: dict[str, Tensor]) -> dict[str, Tensor]:
    """The graph sees each step as a row."""
    first = next(iter(fields.values()))
    steps = tf.shape(first)[:2]
    same = [
        tf.debugging.assert_equal(tf.shape(field)[:2], steps, "fields differ in windows or steps")
        for field in fields.values()
    ]
    with tf.control_dependencies([check for check in same if check is not None]):
        rows = {name: tf.reshape(field, [-1, *field.shape[2:]]) for name, field in fields.items()}
    return {
        key: tf.ensure_shape(
            tf.reshape(value, [steps[0], steps[1], *value.shape[1:]]), [*first.shape[:2], *value.shape[1:]]
        )
        for key, value in graph(rows).items()
    }


def _padded(windows: Tensor, length: int) -> Tensor:
    """With zeros, as short windows are stored."""
    steps = tf.shape(windows)[1]
    with tf.control_dependencies([tf.debugging.assert_less_equal(steps, length, f"a window has over {length} steps")]):
        padded = tf.pad(windows, [[0, 0], [0, length - steps], *[[0, 0]] * (windows.shape.rank - 2)])
    return tf.ensure_shape(padded, [None, length, *windows.shape[2:]])


def select(tensors: Mapping[str, Any], selection: Selection, argument: str) -> Any:
    if selection is None:
        return dict(tensors)
    for name in as_names(selection):
        if name not in tensors:
            raise JobError(
                f"{argument}= names {quoted(name)}.{suggestion(name, tensors)} There are: {listed(tensors)}."
            )
    return tensors[selection] if isinstance(selection, str) else tuple(tensors[name] for name in selection)


def as_names(selection: str | Sequence[str]) -> list[str]:
    return [selection] if isinstance(selection, str) else list(selection)


@dataclasses.dataclass(frozen=True)
class Arrangement:
    """The form in which a model takes its inputs and gives its outputs."""

    inputs: Selection = None
    labels: Selection = None
    stack: bool = False

    def arrange_inputs(self, prepared: Prepared, inputs: dict[str, Tensor]) -> Any:
        selected = select(inputs, self.inputs, "inputs")
        return self.joined(self.parts(prepared, inputs, self.ordered_inputs(prepared))) if self.stack else selected

    def ordered_inputs(self, prepared: Prepared) -> list[str]:
        """Those that the model takes by position: none, where it takes a dict."""
        if self.inputs is None:
            return list(prepared.job.features) if self.stack else []
        return as_names(self.inputs)

    def parts(self, prepared: Prepared, inputs: dict[str, Tensor], names: list[str]) -> list[Tensor]:
        return [_as_columns(prepared, inputs, name) if self.stack else inputs[name] for name in names]

    def joined(self, parts: list[Tensor]) -> Any:
        if self.stack:
            return tf.concat(parts, axis=-1)
        return parts[0] if isinstance(self.inputs, str) else tuple(parts)


def _as_columns(prepared: Prepared, inputs: dict[str, Tensor], name: str) -> Tensor:
    features, leading = prepared.job.features, 2 if prepared.job.window else 1
    values = features[name].as_columns(inputs, prepared.stats(features[name])) if name in features else inputs[name]
    width = values.shape[leading:].num_elements()
    flat = tf.reshape(values, tf.concat([tf.shape(values)[:leading], [width]], axis=0))
    return tf.ensure_shape(flat, [*values.shape[:leading], width])


def load_transform(out: str | os.PathLike[str]) -> Callable[[Mapping[str, Any]], dict[str, Tensor]]:
    """A function from a batch of fields, as the export takes them, to the model's inputs."""
    prepared = Prepared(out)
    graph = TransformGraph.for_inputs(prepared)

    def transform(fields: Mapping[str, Any]) -> dict[str, Tensor]:
        def given(name: str, *keys: str) -> Tensor:
            if not (found := [key for key in keys if key in fields]):
                raise JobError(f"the transform needs the field {quoted(keys[0])}, and was given {listed(fields)}.")
            return _as_tensor(fields[found[0]], graph.input_specs[name].dtype)

        own = {name: given(name, name, alias) for name, alias in prepared.manifest["signature_names"].items()}
        ahead = {name: given(name, f"{name}_ahead", alias) for name, alias in names_ahead(prepared.manifest).items()}
        return raw_to_inputs(prepared, graph, own, ahead)

    return transform


def _as_tensor(values: Any, dtype: tf.DType) -> Tensor:
    tensor = tf.convert_to_tensor(values, dtype_hint=dtype)
    return tensor if dtype == tf.string else tf.cast(tensor, dtype)
