"""Builds the model: the default one, sized from the manifest, or the user's own."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from trainer.feeding.dataset import batches
from trainer.feeding.inputs import model_inputs
from trainer.models.balance import is_balanced
from trainer.models.encoders import ENCODERS, is_learned_from_raw
from trainer.models.layers import LastStep, Probabilities
from transforms.column import Stats
from transforms.errors import DataError, JobError, listed, quoted
from transforms.features.base import WINDOW_MASK
from transforms.files import storage
from transforms.heads import Head
from transforms.job import Job
from transforms.lazy import Tensor
from transforms.prepared import Prepared
from transforms.signature_names import signature_names

_MEMORY_WIDTH = 64
_SMALL_TABLE, _MOST_NETWORKS = 100_000, 4
_NAME_PREFIX = "fullpass_of_"


@dataclasses.dataclass(frozen=True)
class HeadInfo:
    """What `model.build` is told of a head."""

    type: str
    size: int
    classes: list[str] | None


def build_model(prepared: Prepared, job: Job) -> keras.Model:
    """An uncompiled model from a dict of inputs to a dict of predictions, both by the job's names."""
    specs = batches(prepared, "train", 1, lambda stored: model_inputs(prepared, stored)).element_spec
    # The suffix keeps a feature called `dense` apart from the layer that Keras calls so.
    layer_names = {name: f"{plain}_input" for name, plain in signature_names(specs).items()}
    # A model takes windows of any length.
    shapes = {name: (None, *spec.shape[2:]) if job.window else spec.shape[1:] for name, spec in specs.items()}
    inputs = {name: keras.Input(shapes[name], dtype=specs[name].dtype.name, name=layer_names[name]) for name in specs}
    if job.model.build is None:
        outputs = _default_outputs(prepared, job, inputs)
    else:
        heads = {name: _info(head, prepared.stats(head)) for name, head in job.heads.items()}
        outputs = job.model.build(dict(inputs), heads)
        _check_outputs(outputs, heads, job)
    # Keras refuses a model with an input that is not used.
    used = _tensors_behind(list(outputs.values()))
    inputs = {name: tensor for name, tensor in inputs.items() if id(tensor) in used}
    return functional(inputs, outputs, _NAME_PREFIX + prepared.transform_id)


def require_same_data(name: str, prepared: Prepared, model: str) -> None:
    """A model's name says which transform it was built for, wherever it is copied and however it is trained further."""
    if name.startswith(_NAME_PREFIX) and name != _NAME_PREFIX + prepared.transform_id:
        out, ids = storage.shown(prepared.out), f"{name.removeprefix(_NAME_PREFIX)}, not {prepared.transform_id}"
        cause = f"{model} was trained on other prepared data than {out} holds ({ids}), so its ids and scales may differ"
        raise DataError(f"{cause}. Run `fullpass train {out}` again.")


def functional(inputs: dict[str, Tensor], outputs: dict[str, Tensor], name: str | None = None) -> keras.Model:
    with warnings.catch_warnings():
        # Keras matches by key, so it does no harm that a layer cannot have every name that a feature can.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return keras.Model(inputs, outputs, name=name)


def _info(head: Head, stats: Stats) -> HeadInfo:
    return HeadInfo(head.type, stats["size"], stats.get("classes"))


def _default_outputs(prepared: Prepared, job: Job, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    groups = [[name] for name in job.heads] if has_network_per_head(prepared, job) else [list(job.heads)]
    return {name: output for heads in groups for name, output in _network(prepared, job, inputs, heads).items()}


def has_network_per_head(prepared: Prepared, job: Job) -> bool:
    """On a small table one head overfits while another still learns, and a network is cheap."""
    is_small_table = not (job.window or has_learned_encoders(prepared)) and prepared.examples("train") < _SMALL_TABLE
    can_stop_apart = is_balanced(job) and prepared.examples("validation") > 0
    return job.model.build is None and is_small_table and can_stop_apart and len(job.heads) <= _MOST_NETWORKS


def weights_by_head(model: keras.Model) -> dict[str, list[int]] | None:
    """By output, the places in `model.weights` of those behind it. None where outputs share any."""
    places = {id(weight): place for place, weight in enumerate(model.weights)}
    by_head = {}
    for name, output in model.output.items():
        layers = {tensor._keras_history.operation for tensor in _tensors_behind([output]).values()}
        by_head[name] = [places[id(weight)] for layer in layers for weight in getattr(layer, "weights", ())]
    return by_head if sum(map(len, by_head.values())) == len(places) else None


def _network(prepared: Prepared, job: Job, inputs: dict[str, Tensor], heads: list[str]) -> dict[str, Tensor]:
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
    is_deep = has_learned_encoders(prepared)
    dropout = job.model.dropout if job.model.dropout is not None else 0.3 if is_deep else 0.1
    width = 256 if is_deep or examples >= 200_000 else 128 if examples >= 2_000 else 64
    depth = 0 if _is_text_alone(job) else 1 if is_deep or job.window else 2
    hidden = job.model.hidden if job.model.hidden is not None else [width] * depth
    for units in hidden:
        trunk = keras.layers.Dropout(dropout)(keras.layers.Dense(units, "silu")(trunk))
    last = trunk
    if job.window:
        # It looks only back, and padding comes last, so padding cannot change a real step.
        trunk = ops.concatenate([trunk, keras.layers.GRU(_MEMORY_WIDTH, return_sequences=True)(trunk)], axis=-1)
        last = LastStep()(trunk, inputs[WINDOW_MASK]) if WINDOW_MASK in inputs else trunk[:, -1]
    return {
        name: _output(head, prepared.stats(head), trunk if head.is_per_step else last)
        for name, head in job.heads.items()
        if name in heads
    }


def has_learned_encoders(prepared: Prepared) -> bool:
    return any(map(is_learned_from_raw, prepared.manifest["features"].values()))


def _is_text_alone(job: Job) -> bool:
    """Its word vectors can learn all that a hidden layer would, and overfit less."""
    return [feature.type for feature in job.features.values()] == ["text"]


def _output(head: Head, stats: Stats, trunk: Tensor) -> Tensor:
    """It starts at the best constant guess, so that a rare class or an unscaled label costs no epochs."""
    start = np.broadcast_to(head.constant_logits(stats), stats["size"]).tolist()
    logits = keras.layers.Dense(stats["size"], bias_initializer=keras.initializers.Constant(start))(trunk)
    return Probabilities(head.activation)(logits) if head.activation else logits


def _check_outputs(outputs: Any, heads: dict[str, HeadInfo], job: Job) -> None:
    builder = f"model.build ({job.model.build})"
    if not isinstance(outputs, dict) or outputs.keys() != heads.keys():
        returned = listed(outputs) if isinstance(outputs, dict) else f"a {type(outputs).__name__}"
        raise JobError(f"{builder} returned {returned}. Return a dict with one output for each head: {listed(heads)}.")
    for name, head in heads.items():
        shape = getattr(outputs[name], "shape", None)
        axes = (None, None, head.size) if job.window and job.heads[name].is_per_step else (None, head.size)
        if not isinstance(outputs[name], keras.KerasTensor) or (len(shape or ()), *(shape or ())[-1:]) != (
            len(axes),
            head.size,
        ):
            needed = f"a Keras tensor of shape {axes}"
            raise JobError(f"{builder} returned shape {shape} for {quoted(name)}. That head needs {needed}.")


def _tensors_behind(outputs: list[Tensor]) -> dict[int, Tensor]:
    """All tensors that the outputs are made from, by id."""
    seen: dict[int, Tensor] = {}
    while outputs:
        tensor = outputs.pop()
        if id(tensor) not in seen:
            seen[id(tensor)] = tensor
            operation, node, _ = tensor._keras_history
            outputs += operation._inbound_nodes[node].input_tensors
    return seen
