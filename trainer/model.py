"""Builds the model: the default one, sized from the manifest, or the user's own."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from trainer.dataset import batches
from trainer.encoders import ENCODERS
from trainer.inputs import model_inputs
from transforms.column import Stats
from transforms.errors import JobError, listed, quoted
from transforms.heads import Head
from transforms.job import Job
from transforms.lazy import Tensor
from transforms.prepared import Prepared
from transforms.signature_names import signature_names

_DEFAULT_DROPOUT = 0.1


@dataclasses.dataclass(frozen=True)
class HeadInfo:
    """What `model.build` is told of a head."""

    type: str
    size: int
    classes: list[str] | None


def build_model(prepared: Prepared, job: Job) -> keras.Model:
    """An uncompiled model from a dict of inputs to a dict of predictions, both by the job's names."""
    specs = batches(prepared, "train", 1, lambda stored: model_inputs(prepared, stored)).element_spec
    layer_names = signature_names(specs)
    inputs = {
        name: keras.Input(specs[name].shape[1:], dtype=specs[name].dtype.name, name=layer_names[name]) for name in specs
    }
    if job.model.build is None:
        return functional(inputs, _default_outputs(prepared, job, inputs))
    heads = {name: _info(head, prepared.stats(head)) for name, head in job.heads.items()}
    outputs = job.model.build(dict(inputs), heads)
    _check_outputs(outputs, heads, f"model.build ({job.model.build})")
    used = _inputs_behind(list(outputs.values()))
    return functional({name: tensor for name, tensor in inputs.items() if id(tensor) in used}, outputs)


def functional(inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> keras.Model:
    with warnings.catch_warnings():
        # Keras matches by key, so it does no harm that a layer cannot have every name that a feature can.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return keras.Model(inputs, outputs)


def _info(head: Head, stats: Stats) -> HeadInfo:
    return HeadInfo(head.type, stats["size"], stats.get("classes"))


def _default_outputs(prepared: Prepared, job: Job, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    examples = prepared.examples("train")
    encoded = []
    for kind, encode in ENCODERS.items():
        if features := [
            (feature, prepared.stats(feature)) for feature in job.features.values() if feature.type == kind
        ]:
            encoded += encode(features, inputs, examples)
    if flags := [inputs[job.features[name].missing_key] for name in prepared.manifest["missing_flags"]]:
        encoded.append(ops.stack(flags, axis=-1))

    trunk = ops.concatenate(encoded, axis=-1)
    dropout = _DEFAULT_DROPOUT if job.model.dropout is None else job.model.dropout
    default_width = 64 if examples < 2_000 else 128 if examples < 200_000 else 256
    for width in [default_width] * 2 if job.model.hidden is None else job.model.hidden:
        trunk = keras.layers.Dropout(dropout)(keras.layers.Dense(width, "silu")(trunk))
    return {name: _output_layer(head, prepared.stats(head))(trunk) for name, head in job.heads.items()}


def _output_layer(head: Head, stats: Stats) -> keras.layers.Layer:
    """It starts at the best constant guess, so that a rare class or an unscaled label costs no epochs."""
    start = np.broadcast_to(head.constant_logits(stats), stats["size"]).tolist()
    return keras.layers.Dense(stats["size"], head.activation, bias_initializer=keras.initializers.Constant(start))


def _check_outputs(outputs: Any, heads: dict[str, HeadInfo], builder: str) -> None:
    if not isinstance(outputs, dict) or outputs.keys() != heads.keys():
        returned = listed(outputs) if isinstance(outputs, dict) else f"a {type(outputs).__name__}"
        raise JobError(f"{builder} returned {returned}. Return a dict with one output for each head: {listed(heads)}.")
    for name, head in heads.items():
        shape = getattr(outputs[name], "shape", None)
        if not isinstance(outputs[name], keras.KerasTensor) or shape is None or tuple(shape[1:]) != (head.size,):
            needed = f"a Keras tensor of shape (None, {head.size})"
            raise JobError(f"{builder} returned shape {shape} for {quoted(name)}. That head needs {needed}.")


def _inputs_behind(outputs: list[Tensor]) -> set[int]:
    """The ids of all tensors that the outputs are made from. Keras refuses a model with an input that is not used."""
    seen: set[int] = set()
    while outputs:
        tensor = outputs.pop()
        if id(tensor) not in seen:
            seen.add(id(tensor))
            operation, node, _ = tensor._keras_history
            outputs += operation._inbound_nodes[node].input_tensors
    return seen
