"""The last layers of a head in the default model."""

from collections.abc import Callable

import keras
import numpy as np

from trainer.models.layers import Probabilities
from transforms.heads.base import Head
from transforms.lazy import Tensor
from transforms.statistics.stats import Stats


def head_output(head: Head, stats: Stats, hidden: Tensor, named: Callable[[str], str]) -> Tensor:
    """It starts at the best constant guess, so that a rare class or an unscaled label costs no epochs."""
    start = keras.initializers.Constant(np.broadcast_to(head.constant_logits(stats), head.width(stats)).tolist())
    logits = keras.layers.Dense(head.width(stats), bias_initializer=start, name=named("output"))(hidden)
    return activated(head, logits, named)


def activated(head: Head, logits: Tensor, named: Callable[[str], str]) -> Tensor:
    return Probabilities(head.activation, name=named("probabilities"))(logits) if head.activation else logits
