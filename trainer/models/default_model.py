"""The default model, sized from the manifest: encoders, a trunk, and an output layer for each head."""

import functools
import math

import keras
import numpy as np
from keras import ops

from trainer.models.balance import is_balanced
from trainer.models.decoders import of_elements, of_shape
from trainer.models.encoders import FEW_ROWS, encoded_features, is_learned_from_raw
from trainer.models.forecaster import forecast
from trainer.models.head_layers import head_output
from trainer.models.layers import LastStep, Shared
from trainer.models.names import LayerNames
from transforms.artifacts.prepared import Prepared
from transforms.features.base import WINDOW_MASK, Feature
from transforms.heads.base import Head
from transforms.job.definition import Job
from transforms.lazy import Tensor

_MEMORY_WIDTH = 64
_WIDEST_CODE = 128
_SMALL_TABLE, _MOST_NETWORKS = 100_000, 4


def default_outputs(prepared: Prepared, job: Job, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    named = LayerNames([*job.features, *job.heads], (tensor.name for tensor in inputs.values()))
    outputs = {name: forecast(prepared, job, head, inputs, named) for name, head in job.heads.items() if head.horizon}
    others = [name for name in job.heads if name not in outputs]
    for heads in [[name] for name in others] if has_network_per_head(prepared, job) else filter(None, [others]):
        outputs |= _network(prepared, job, inputs, heads, named)
    return {name: outputs[name] for name in job.heads}


def has_network_per_head(prepared: Prepared, job: Job) -> bool:
    """On a small table one head overfits while another still learns, and a network is cheap."""
    is_small_table = not (job.window or has_learned_encoders(prepared)) and prepared.examples("train") < _SMALL_TABLE
    can_stop_apart = is_balanced(job) and prepared.validates
    return job.model.build is None and is_small_table and can_stop_apart and len(job.heads) <= _MOST_NETWORKS


def _network(
    prepared: Prepared, job: Job, inputs: dict[str, Tensor], names: list[str], named: LayerNames
) -> dict[str, Tensor]:
    """A feature whose elements have labels gets a network that answers each. The other heads share a trunk."""
    heads = [job.heads[name] for name in names]
    by_element = [head for head in heads if head.each and not _is_squeezed(prepared, head)]
    groups = {head.each: _with_its_like(prepared, job, job.features[head.each]) for head in by_element if head.each}
    rest = [each for each in job.features.values() if not any(each is own for g in groups.values() for own in g)]
    # Rows of one day share values such as its weather, by which fine encoders would learn each day by heart.
    rows = min(prepared.examples("train"), FEW_ROWS) if _is_in_time(job) else prepared.examples("train")
    vectors, outputs = encoded_features(prepared, rest, inputs, rows, named), dict[str, Tensor]()
    context = ops.concatenate(vectors, axis=-1) if vectors and groups else None
    for name, group in groups.items():
        elements, whole = of_elements(prepared, group, inputs, context, functools.partial(named, name))
        vectors.append(whole)
        if len(by_element) == len(heads):
            elements = Shared(name=named(name, "shared"))([elements, whole])
        if (dropout := job.model.dropout if job.model.dropout is not None else 0.1 * (len(elements.shape) < 4)) > 0:
            elements = keras.layers.Dropout(dropout, name=named(name, "dropout"))(elements)
        outputs |= {h.name: _output(prepared, h, elements, named) for h in by_element if h.each == name}
    if others := [head for head in heads if head.name not in outputs]:
        outputs |= _of_trunk(prepared, job, inputs, ops.concatenate(vectors, axis=-1), others, named)
    return outputs


def _is_squeezed(prepared: Prepared, head: Head) -> bool:
    """A reconstruction is made from the trunk's one vector, since it would only copy what it got past that."""
    return bool(head.original) and None not in prepared.axes(head)


def _with_its_like(prepared: Prepared, job: Job, feature: Feature) -> list[Feature]:
    """Images of one size are taken for views of one scene."""
    images = (each for each in job.features.values() if each.type == feature.type == "image" and each is not feature)
    return [
        feature,
        *(each for each in images if prepared.stats(each)["shape"][:2] == prepared.stats(feature)["shape"][:2]),
    ]


def _is_in_time(job: Job) -> bool:
    return bool(job.order_by) and not job.window


def _of_trunk(
    prepared: Prepared, job: Job, inputs: dict[str, Tensor], trunk: Tensor, heads: list[Head], named: LayerNames
) -> dict[str, Tensor]:
    examples, is_deep = prepared.examples("train"), has_learned_encoders(prepared)
    has_shapes = any(head.each or getattr(head, "is_array", False) for head in heads)
    usual_dropout = 0.0 if has_shapes else 0.3 if is_deep or _is_in_time(job) else 0.1
    dropout = job.model.dropout if job.model.dropout is not None else usual_dropout
    width = 256 if is_deep or examples >= 200_000 else 128 if examples >= 2_000 else 64
    depth = 0 if _is_text_alone(job) else 1 if is_deep or job.window else 2
    hidden = job.model.hidden if job.model.hidden is not None else [width] * depth
    if job.model.hidden is None and (copied := [head for head in heads if head.original]):
        values = math.prod([*filter(None, prepared.axes(copied[0])), prepared.stats(copied[0])["size"]])
        hidden[-1] = int(np.clip(values // 8, 2, _WIDEST_CODE))
    for units in hidden:
        trunk = keras.layers.Dense(units, "silu", name=named("trunk", "dense"))(trunk)
        trunk = keras.layers.Dropout(dropout, name=named("trunk", "dropout"))(trunk)
    last = trunk
    if job.window:
        # It looks only back, and padding comes last, so padding cannot change a real step.
        memory = keras.layers.GRU(_MEMORY_WIDTH, return_sequences=True, name=named("window", "memory"))(trunk)
        trunk, last_step = ops.concatenate([trunk, memory], axis=-1), LastStep(name=named("window", "last"))
        last = last_step(trunk, inputs[WINDOW_MASK]) if WINDOW_MASK in inputs else trunk[:, -1]
    if job.known_ahead:
        later = {own: inputs[key] for each in job.known_ahead for key, own in each.ahead_keys.items() if key in inputs}
        known = ops.concatenate(encoded_features(prepared, job.known_ahead, later, examples, named), axis=-1)
        steps = sorted({head.offsets[0] - 1 for head in heads})
        known = keras.layers.Flatten(name=named("known", "flat"))(ops.take(known, steps, axis=1))
        last = keras.layers.Dense(width, "silu", name=named("known", "dense"))(ops.concatenate([last, known], axis=-1))
    has_steps = bool(job.window) and all(head.is_per_step for head in heads)
    shared = Shared(name=named("trunk", "shared"))([trunk if has_steps else last, last])

    def taken_by(head: Head) -> Tensor:
        if job.window:
            return trunk if head.is_per_step and not has_steps else shared
        axes = [size for size in prepared.axes(head) if size]
        return of_shape(shared, axes, functools.partial(named, head.name)) if axes else shared

    return {head.name: _output(prepared, head, taken_by(head), named) for head in heads}


def has_learned_encoders(prepared: Prepared) -> bool:
    features = prepared.job.features.values()
    return any(feature.is_labelled or is_learned_from_raw(feature, prepared.stats(feature)) for feature in features)


def _is_text_alone(job: Job) -> bool:
    """Its word vectors can learn all that a hidden layer would, and overfit less."""
    return [feature.type for feature in job.features.values()] == ["text"]


def _output(prepared: Prepared, head: Head, hidden: Tensor, named: LayerNames) -> Tensor:
    return head_output(head, prepared.stats(head), hidden, functools.partial(named, head.name))
