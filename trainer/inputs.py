"""From stored values to what a model takes. Training and the export both go through here."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from transforms.errors import JobError, listed, quoted, suggestion
from transforms.features.base import MISSING_FLAGS
from transforms.graph import TransformGraph
from transforms.lazy import Tensor
from transforms.prepared import Prepared

Selection = str | Sequence[str] | None
"""One name for that tensor alone, several for a tuple in that order, or None for a dict of all."""


def parse_records(prepared: Prepared, serialized: Tensor) -> dict[str, Tensor]:
    def feature(dtype: str, shape: list[int | None]) -> Any:
        return tf.io.RaggedFeature(tf.as_dtype(dtype)) if None in shape else tf.io.FixedLenFeature(shape, dtype)

    layout = prepared.manifest["records"]
    return tf.io.parse_example(serialized, {key: feature(**entry) for key, entry in layout.items()})


def model_inputs(prepared: Prepared, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    flagged = prepared.manifest["missing_flags"]
    flags = tf.unstack(tf.cast(stored[MISSING_FLAGS], tf.float32), len(flagged), axis=-1) if flagged else []
    flag_of = dict(zip(flagged, flags, strict=True))
    inputs: dict[str, Tensor] = {}
    for name, feature in prepared.job.features.items():
        inputs |= feature.model_inputs(stored, prepared.stats(feature))
        if name in flag_of:
            inputs[feature.missing_key] = flag_of[name]
    return inputs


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
        if not self.stack:
            return selected
        features = prepared.job.features
        columns = [
            features[name].as_columns(inputs, prepared.stats(features[name]))
            if name in features
            else inputs[name][:, None]
            for name in as_names(list(features) if self.inputs is None else self.inputs)
        ]
        return tf.concat(columns, axis=-1)


def load_transform(out: str | os.PathLike[str]) -> Callable[[Mapping[str, Any]], dict[str, Tensor]]:
    """A function from a batch of fields, as the export takes them, to the model's inputs."""
    prepared = Prepared(out)
    graph = TransformGraph(prepared.path(prepared.manifest["transform_graph"]))

    def transform(fields: Mapping[str, Any]) -> dict[str, Tensor]:
        tensors = {}
        for name, alias in prepared.manifest["signature_names"].items():
            if name not in fields and alias not in fields:
                raise JobError(f"the transform needs the field {quoted(name)}, and was given {listed(fields)}.")
            tensors[name] = _as_tensor(fields[name if name in fields else alias], graph.input_specs[name].dtype)
        return model_inputs(prepared, graph(tensors))

    return transform


def _as_tensor(values: Any, dtype: tf.DType) -> Tensor:
    tensor = tf.convert_to_tensor(values, dtype_hint=dtype)
    return tensor if dtype == tf.string else tf.cast(tensor, dtype)
