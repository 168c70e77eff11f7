"""The default model of a head with a horizon.

Each series is scaled by its own window, so levels and sizes do not matter, and all series share the weights. A linear
map forecasts it, and a small network, which starts at zero, corrects each step by what else is known.
"""

import functools
import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from trainer.models.encoders import FEW_ROWS, encoded_features
from trainer.models.forecast_layers import (
    AlikeSteps,
    EndingLast,
    SeasonalFill,
    StepEmbedding,
    WindowScale,
    WindowUnscale,
)
from trainer.models.head_layers import activated, head_output
from trainer.models.linear_start import linear_start
from trainer.models.names import LayerNames
from transforms.artifacts.prepared import Prepared
from transforms.features.base import WINDOW_MASK
from transforms.heads.base import Head
from transforms.heads.past import Past
from transforms.heads.regression import Regression
from transforms.job.definition import Job
from transforms.lazy import Tensor

_MOST_CLASSES = 64
"""Of a head whose past counts as one series for each class."""
_KNOWN_WIDTH, _PAST_WIDTH, _STEP_WIDTH = 32, 4, 8
_HIDDEN, _DECODER = [128], 64
_DROPOUT = 0.2
_SUREST, _LEAST_UNREST = 0.02, 0.02


def forecast(prepared: Prepared, job: Job, head: Head, inputs: dict[str, Tensor], names: LayerNames) -> Tensor:
    assert job.window and head.horizon
    named, stats, past = functools.partial(names, head.name), prepared.stats(head), prepared.pasts[head.name]
    follows_its_past = past.is_input and not (head.has_classes and stats["size"] > _MOST_CLASSES)
    before, known_before, known_ahead = _covariates(prepared, job, past if follows_its_past else None, inputs, names)
    if not follows_its_past:
        hidden = _decoded(job, head.horizon, [ops.expand_dims(each, 1) for each in before], [], known_ahead, named)
        return head_output(head, stats, hidden[:, 0], named)

    values, present = (inputs[key] for key in head.past_inputs)
    start = linear_start(prepared, past)
    values = SeasonalFill(start.season, name=named("filled"))(values, present)
    if len(values.shape) == 2:
        values, present = ops.one_hot(values, stats["size"]), ops.expand_dims(present, -1)
    series, centre, spread = WindowScale(divides=not head.has_classes, name=named("scale"))(values)
    linear = keras.layers.Dense(head.horizon, kernel_initializer="zeros", name=named("linear"))
    guesses = [linear(series)]
    linear.kernel.assign(start.weights)
    guesses += [ops.take(series, steps.tolist(), axis=-1) for steps in past.repeated_steps(job.window.length).T]
    steps = [ops.stack(guesses, axis=-1)]
    if known_ahead is not None:
        steps.append(AlikeSteps(name=named("alike"))(known_before, known_ahead[:, : head.horizon], series, present))
    levels = head.levels if isinstance(head, Regression) else []
    if levels:
        unrest = _unrest(series, past.seasons, head.horizon, steps[1:])
        steps.append(ops.log(unrest))
    summary = [series, *(ops.repeat(ops.expand_dims(each, 1), stats["size"], axis=1) for each in before)]
    hidden = _decoded(job, head.horizon, summary, steps, known_ahead, named)

    changes = keras.layers.Dense(len(levels) or 1, kernel_initializer="zeros", name=named("output"))(hidden)
    if levels:
        changes = _as_band(
            changes, levels, start.residuals, ops.mean(unrest, axis=-1, keepdims=True), named("distances")
        )
    guess, unscale = ops.expand_dims(guesses[0], -1), WindowUnscale(name=named("unscale"))
    if head.activation:
        chances = ops.clip(unscale(guess, centre, spread), _SUREST / stats["size"], 1 - _SUREST)
        found = ops.log(chances if head.activation == "softmax" else chances / (1 - chances)) + changes
    else:
        found = unscale(guess + changes, centre, spread)
    by_step = keras.layers.Reshape((head.horizon, -1), name=named("steps"))(ops.transpose(found, (0, 2, 1, 3)))
    return activated(head, by_step, named)


def _unrest(series: Tensor, seasons: list[int], horizon: int, alike: list[Tensor]) -> Tensor:
    """For each step ahead, a few figures of how irregular the series has been, of late and in the whole window."""
    found = []
    for season in [each for each in seasons if each < series.shape[-1]] or [0]:
        changes = ops.abs(series[..., season:] - series[..., : series.shape[-1] - season])
        found.append(ops.stack([ops.mean(each, axis=-1) for each in (changes, changes[..., -2 * horizon :])], axis=-1))
    figures = ops.repeat(ops.expand_dims(ops.min(ops.stack(found), axis=0), 2), horizon, axis=2)
    return ops.concatenate([figures, *(each[..., each.shape[-1] // 2 :] for each in alike)], axis=-1) + _LEAST_UNREST


def _as_band(values: Tensor, levels: list[float], residuals: np.ndarray, unrest: Tensor, name: str) -> Tensor:
    """The median's value moves all quantiles. Each other one stretches a distance from it, which follows the unrest."""
    middle = levels.index(0.5)
    distances = (np.quantile(residuals, levels) - np.median(residuals)) / (np.mean(np.abs(residuals)) or 1)
    stretches = unrest * ops.softplus(values + math.log(math.e - 1))
    return values[..., middle : middle + 1] + keras.layers.Rescaling(distances.tolist(), name=name)(stretches)


def _covariates(
    prepared: Prepared, job: Job, past: Past | None, inputs: dict[str, Tensor], named: LayerNames
) -> tuple[list[Tensor], Tensor, Tensor]:
    """All that is no series, as one vector; and what is known ahead, for the window's steps and the later ones."""
    assert job.window
    own = set(past.head.sources) if past else set()
    others = [each for each in job.features.values() if not (each.known_ahead or own.issuperset(each.sources))]
    length, by_step, known_before, known_ahead = job.window.length, [], None, None
    if WINDOW_MASK in inputs:
        steps = {key for each in job.features.values() for key in (each.name, each.missing_key)} & inputs.keys()
        inputs = inputs | {
            key: EndingLast(name=named(key, "aligned"))(inputs[key], inputs[WINDOW_MASK]) for key in sorted(steps)
        }
    if others:
        by_step += encoded_features(prepared, others, inputs, FEW_ROWS, named)
    if job.known_ahead:
        keys = {own: key for feature in job.known_ahead for key, own in feature.ahead_keys.items() if key in inputs}
        whole = {own: ops.concatenate([inputs[own], inputs[key]], axis=1) for own, key in keys.items()}
        # A time's trend would tell the training years apart, and says nothing of a later one.
        whole |= {each.name: whole[each.name][..., 1:] for each in job.known_ahead if each.type == "datetime"}
        encoded = encoded_features(prepared, job.known_ahead, whole, FEW_ROWS, named)
        known = keras.layers.Dense(_KNOWN_WIDTH, "silu", name=named("known", "dense"))(
            ops.concatenate(encoded, axis=-1)
        )
        known_before, known_ahead = known[:, :length], known[:, length:]
        by_step += [] if past else [known_before]
    if not by_step:
        return [], known_before, known_ahead
    projected = keras.layers.Dense(_PAST_WIDTH, name=named("window", "dense"))(ops.concatenate(by_step, axis=-1))
    return [keras.layers.Flatten(name=named("window", "flat"))(projected)], known_before, known_ahead


def _decoded(
    job: Job, horizon: int, summary: list[Tensor], steps: list[Tensor], known: Tensor, named: Callable[[str], str]
) -> Tensor:
    """From vectors for each series, and for each of its steps ahead, to `[batch, series, horizon, width]`."""
    context, dropout = ops.concatenate(summary, axis=-1), _DROPOUT if job.model.dropout is None else job.model.dropout
    for units in _HIDDEN if job.model.hidden is None else job.model.hidden:
        context = keras.layers.Dense(units, "silu", name=named("dense"))(context)
        context = keras.layers.Dropout(dropout, name=named("dropout"))(context)
    for_steps = keras.layers.Dense(horizon * _STEP_WIDTH, name=named("spread"))(context)
    for_steps = keras.layers.Reshape((-1, horizon, _STEP_WIDTH), name=named("by_step"))(for_steps)
    hidden = keras.layers.Dense(_DECODER, name=named("decoder"))(ops.concatenate([for_steps, *steps], axis=-1))
    hidden = StepEmbedding(name=named("step"))(hidden)
    if known is not None:
        hidden += ops.expand_dims(keras.layers.Dense(_DECODER, name=named("known"))(known[:, :horizon]), 1)
        hidden = keras.layers.Dense(_DECODER, name=named("decoder"))(ops.silu(hidden))
    return ops.silu(hidden)
