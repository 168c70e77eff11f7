"""How the default model takes each kind of feature. An encoder gets all features of its kind, so it can fuse them."""

import functools
import math
from collections.abc import Callable, Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from trainer.models.layers import EachStep, MaskedMax, MaskedMean, PiecewiseLinear, Recent, WordPairs
from trainer.models.names import LayerNames
from trainer.models.pretrained import pretrained_encoder
from trainer.models.pretrained_text import encoded_text
from transforms.artifacts.prepared import Prepared
from transforms.features.base import Feature
from transforms.features.image import ImageFeature
from transforms.lazy import Tensor
from transforms.statistics.stats import Stats

Described = list[tuple[Any, Stats]]
"""Features of one kind, each with its statistics."""
Encoder = Callable[[Described, dict[str, Tensor], int, LayerNames], list[Tensor]]
"""From those, the model's inputs, the number of training examples and the layers' names, to vectors for the trunk."""

ENCODERS: dict[str, Encoder] = {}

FEW_ROWS = 500
"""The encoders size themselves by the training rows. Told this many, they stay coarse and cheap."""

_MAX_PIECES = 1024
_ROWS_FOR_A_PIECE = 60
_MAX_EMBEDDING = 32
_WORD_WIDTH = 128
_EVENT_WIDTH = 7
_MAX_WORD_PAIRS = 2**14
_CONVOLUTION_WIDTHS = (32, 64, 96, 128, 128, 128, 128)
_SMALL_TENSOR = 128


def encodes(*kinds: str) -> Callable[[Encoder], Encoder]:
    def register(encoder: Encoder) -> Encoder:
        ENCODERS.update(dict.fromkeys(kinds, encoder))
        return encoder

    return register


def encoded_features(
    prepared: Prepared, features: Collection[Feature], inputs: dict[str, Tensor], examples: int, named: LayerNames
) -> list[Tensor]:
    encoded = []
    for kind, encode in ENCODERS.items():
        if described := [(feature, prepared.stats(feature)) for feature in features if feature.type == kind]:
            encoded += encode(described, inputs, examples, named)
    flags = [inputs[feature.missing_key] for feature in features if feature.name in prepared.manifest["missing_flags"]]
    return encoded + ([ops.stack(flags, axis=-1)] if flags else [])


@encodes("number")
def encode_numbers(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    numbers = ops.stack([inputs[feature.name] for feature, _ in features], axis=-1)
    pieces = max(min(_MAX_PIECES // len(features), examples // _ROWS_FOR_A_PIECE), 2)
    knots, centres, spreads = [], [], []
    for feature, stats in features:
        quantiles, offered = (feature.scaled_marks(marks, stats) for marks in (stats["quantiles"], stats["knots"]))
        chosen = np.unique(offered[np.linspace(0, len(offered) - 1, pieces + 1).round().astype(int)])
        knots.append(chosen.tolist() if len(chosen) > 1 else [chosen[0] - 1, chosen[0] + 1])
        is_standard = not feature.buckets and feature.scale in ("standard", "log")
        centres.append(0.0 if is_standard else float(np.mean(quantiles[1:-1])))
        spreads.append(1.0 if is_standard else float(np.std(quantiles)) or 1.0)
    # The pieces end where the training values do. The number itself, damped far out, carries a trend beyond.
    factors, shifts = (1 / np.array(spreads)).tolist(), (-np.divide(centres, spreads)).tolist()
    standard = keras.layers.Rescaling(factors, shifts, name=named("numbers", "standard"))(numbers)
    return [PiecewiseLinear(knots, name=named("numbers", "pieces"))(numbers), 3 * ops.arcsinh(standard / 3)]


@encodes("category")
def encode_categories(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    encoded = []
    for feature, stats in features:
        width = min(math.ceil(4 * stats["size"] ** 0.25), _MAX_EMBEDDING)
        # A value that training seldom or never saw then stays near zero, which says nothing.
        start = keras.initializers.RandomUniform(-0.01, 0.01)
        embedding = keras.layers.Embedding(stats["size"], width, start, name=named(feature.name, "embedding"))
        vectors = embedding(inputs[feature.name])
        encoded += _pooled(feature, vectors, inputs, named) if feature.separator else [vectors]
    return encoded


@encodes("datetime")
def encode_times(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    return [ops.clip(inputs[feature.name], -3, 3) for feature, _ in features]


@encodes("text")
def encode_texts(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    """The mean and the peaks of the vectors of a text's words and pairs of words. A convolution overfits sooner."""
    encoded: list[Tensor] = []
    for feature, stats in features:
        own = functools.partial(named, feature.name)
        if feature.encoder:
            encoded.append(encoded_text(feature, inputs, own)[0])
            continue
        vectors, real = word_vectors(stats, inputs[feature.name], own), inputs[feature.mask_key]
        pooled = [MaskedMean(name=own("mean"))(vectors, real), MaskedMax(name=own("max"))(ops.relu(vectors), real)]
        encoded += map(keras.layers.Dropout(0.3, name=own("dropout")), pooled)
    return encoded


def word_vectors(stats: Stats, ids: Tensor, named: Callable[[str], str]) -> Tensor:
    pair_count = min(4 * stats["size"], _MAX_WORD_PAIRS)
    words = keras.layers.Embedding(stats["size"], _WORD_WIDTH, name=named("embedding"))(ids)
    pair_ids = WordPairs(pair_count, name=named("pairs"))(ids)
    pairs = keras.layers.Embedding(pair_count, _WORD_WIDTH, "zeros", name=named("pair_embedding"))(pair_ids)
    words, pairs = (
        keras.layers.Dropout(share, noise_shape=(*[None] * len(ids.shape), 1), name=named("dropout"))(vectors)
        for share, vectors in ((0.15, words), (0.5, pairs))
    )
    return words + pairs


@encodes("tensor", "audio")
def encode_arrays(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    """Tensors and sounds, each by its shape."""
    encoded = []
    for feature, stats in features:
        values, shape = inputs[feature.name], stats["shape"]
        own = functools.partial(named, feature.name)
        if feature.is_history:
            steps = 3 * ops.arcsinh(ops.expand_dims(values, -1) / 3)
            bent = keras.layers.Dense(_EVENT_WIDTH, "silu", name=own("events"))(steps)
            encoded += _pooled(feature, ops.concatenate([steps, bent], axis=-1), inputs, named)
        elif None in shape:
            encoded += _encode_steps(values, inputs[feature.mask_key], math.prod(shape[1:]), own)
        elif len(shape) <= 1:
            encoded.append(3 * ops.arcsinh((values if shape else ops.expand_dims(values, -1)) / 3))
        else:
            network = _convolutions([*shape, 1] if feature.type == "audio" else shape, feature.is_reconstructed)
            encoded.append(_apply(network, values, shape, own))
    return encoded


@encodes("image")
def encode_images(features: Described, inputs: dict[str, Tensor], examples: int, named: LayerNames) -> list[Tensor]:
    encoded = []
    for feature, stats in features:
        values, shape = inputs[feature.name], stats["shape"]
        own = functools.partial(named, feature.name)
        if feature.encoder:
            encoded.append(_apply(pretrained_encoder(feature, stats), values, shape, own))
        else:
            network = _convolutions(shape, feature.is_reconstructed)
            encoded.append(_apply(network, standard_image(feature, values, own), shape, own))
    return encoded


def standard_image(feature: ImageFeature, values: Tensor, named: Callable[[str], str]) -> Tensor:
    if feature.scale == "standard":
        return values
    low, high = (0, 255) if feature.scale == "none" else feature.scale
    return keras.layers.Rescaling(4 / (high - low), -2 * (high + low) / (high - low), name=named("standard"))(values)


def is_learned_from_raw(feature: Feature, stats: Stats) -> bool:
    """Whether a feature's encoder is a network of its own, after which the trunk can be shallow."""
    shape = () if feature.is_history else stats.get("shape", ())
    return feature.type == "text" or len(shape) > 1 or None in shape


def _pooled(feature: Feature, steps: Tensor, inputs: dict[str, Tensor], named: LayerNames) -> list[Tensor]:
    """A list in a cell is a set. One from history has an order."""
    layers = {"mean": MaskedMean} | ({"recent": Recent} if feature.is_history else {})
    return [layer(name=named(feature.name, role))(steps, inputs[feature.mask_key]) for role, layer in layers.items()]


def _apply(network: keras.Model, values: Tensor, shape: list[int], named: Callable[[str], str]) -> Tensor:
    network.name, is_window = named("encoder"), len(values.shape) > len(shape) + 1
    return (EachStep(network, name=named("steps")) if is_window else network)(values)


def _encode_steps(values: Tensor, real: Tensor, width: int, named: Callable[[str], str]) -> list[Tensor]:
    """Padding is zeroed before each convolution, so that a row's result does not depend on its batch."""
    steps = keras.layers.Reshape((-1, width), name=named("steps"))(values)
    for dilation in (1, 2, 4):
        convolution = keras.layers.Conv1D(
            64, 5, padding="same", dilation_rate=dilation, activation="relu", name=named("convolution")
        )
        steps = convolution(steps * ops.expand_dims(real, -1))
    return [MaskedMean(name=named("mean"))(steps, real), MaskedMax(name=named("max"))(steps, real)]


def _convolutions(shape: list[int], keeps_places: bool) -> keras.Model:
    """The last axis is the channels, and each block halves the others. A reconstruction must know where all was."""
    if math.prod(shape) <= _SMALL_TENSOR or len(shape) > 4:
        return keras.Sequential([keras.layers.Flatten()])
    sides, rank = shape[:-1], len(shape) - 1
    convolution, pool, mean = (
        getattr(keras.layers, f"{name}{rank}D") for name in ("Conv", "MaxPooling", "GlobalAveragePooling")
    )
    layers = [keras.layers.Reshape(shape)]
    for block, width in enumerate(_CONVOLUTION_WIDTHS):
        stride = 2 if block == 0 and min(sides) > 64 else 1
        sides = [math.ceil(side / stride / 2) for side in sides]
        layers += [
            convolution(width, 3 if rank > 1 else 5, stride, padding="same", use_bias=False),
            pool(2, padding="same"),  # before the normalization, which then has less to do
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
        ]
        if max(sides) <= (4 if block < 3 else 8):
            break
    return keras.Sequential([*layers, keras.layers.Flatten() if keeps_places else mean()])
