"""How the default model takes each kind of feature. An encoder gets all features of its kind, so it can fuse them."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from trainer.layers import MaskedMean, PiecewiseLinear
from transforms.cleaning import exact
from transforms.column import Stats
from transforms.lazy import Tensor

Described = list[tuple[Any, Stats]]
"""Features of one kind, each with its statistics."""

_MAX_PIECES = 2048
_ROWS_FOR_A_PIECE = 60
_MAX_EMBEDDING = 32


def encode_numbers(features: Described, inputs: dict[str, Tensor], examples: int) -> list[Tensor]:
    numbers = ops.stack([inputs[feature.name] for feature, _ in features], axis=-1)
    pieces = max(min(_MAX_PIECES // len(features), examples // _ROWS_FOR_A_PIECE), 2)
    knots, centres, spreads = [], [], []
    for feature, stats in features:
        quantiles = feature.transform(exact(stats["quantiles"]), stats)[feature.name].numpy().astype(np.float64)
        chosen = np.unique(quantiles[np.linspace(0, len(quantiles) - 1, pieces + 1).round().astype(int)])
        knots.append(chosen.tolist() if len(chosen) > 1 else [chosen[0] - 1, chosen[0] + 1])
        is_standard = not feature.buckets and feature.scale in ("standard", "log")
        centres.append(0.0 if is_standard else float(np.mean(quantiles[1:-1])))
        spreads.append(1.0 if is_standard else float(np.std(quantiles)) or 1.0)
    # The pieces end where the training values do. The number itself, damped far out, carries a trend beyond.
    standard = keras.layers.Rescaling((1 / np.array(spreads)).tolist(), (-np.divide(centres, spreads)).tolist())(
        numbers
    )
    return [PiecewiseLinear(knots)(numbers), 3 * ops.arcsinh(standard / 3)]


def encode_categories(features: Described, inputs: dict[str, Tensor], examples: int) -> list[Tensor]:
    encoded = []
    for feature, stats in features:
        width = min(math.ceil(4 * stats["size"] ** 0.25), _MAX_EMBEDDING)
        # A value that training seldom or never saw then stays near zero, which says nothing.
        start = keras.initializers.RandomUniform(-0.01, 0.01)
        vectors = keras.layers.Embedding(stats["size"], width, embeddings_initializer=start)(inputs[feature.name])
        encoded.append(MaskedMean()(vectors, inputs[feature.mask_key]) if feature.separator else vectors)
    return encoded


def encode_times(features: Described, inputs: dict[str, Tensor], examples: int) -> list[Tensor]:
    return [ops.clip(inputs[feature.name], -3, 3) for feature, _ in features]


ENCODERS: dict[str, Callable[[Described, dict[str, Tensor], int], list[Tensor]]] = {
    "number": encode_numbers,
    "category": encode_categories,
    "datetime": encode_times,
}
