"""The ways to bring numbers to a common scale. All work in float64 and round to float32 last."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from transforms.column import Column
from transforms.lazy import Tensor, tf
from transforms.ops.cleaning import Tokens, exact, fill_missing, lookup
from transforms.statistics.groups import GroupMoments
from transforms.statistics.stats import Stats
from transforms.statistics.summaries import Moments

Scale = Literal["standard", "minmax", "log", "quantile", "none"]

FLOAT32_MAX = float(np.finfo(np.float32).max)
_SMALLEST_SPREAD = np.finfo(np.float64).smallest_normal  # TensorFlow takes a smaller one for zero
_QUANTILE_KNOTS = 1000


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def kept_axes(column: Column, given: Sequence[int] | None, shape: Sequence[int | None]) -> list[int]:
    """Those that its `axis` gives statistics of their own, for rows of this shape. The batch counts as 0."""
    axes = sorted({axis if axis > 0 else axis + len(shape) + 1 for axis in given or ()})
    if any(not 1 <= axis <= len(shape) or shape[axis - 1] is None for axis in axes):
        cure = "Name axes of fixed length, counting the batch as 0, or use `axis: null`"
        raise column.unusable(f"`axis` is {given}, and one row has the shape {list(shape)}", cure)
    return axes


def as_matrix(values: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """With a column for each position along these axes."""
    return np.moveaxis(values, kept, range(-len(kept), 0)).reshape(-1, math.prod(values.shape[axis] for axis in kept))


def log_moments(scale: Scale, matrix: np.ndarray) -> list[Moments]:
    """What the log scale adds to a summary. The other scales add nothing."""
    return [Moments.of(signed_log(np.asarray(matrix, np.float64)))] if scale == "log" else []


def log_stats(logs: Sequence[Moments], shape: Sequence[int] = ()) -> Stats:
    """From what `log_moments` gave."""
    if not logs:
        return {}
    found = logs[0].describe(shape)
    return {"log_mean": found["mean"], "log_std": found["std"]}


def affine_terms(scale: Scale, stats: Stats) -> tuple[Any, Any, Any]:
    """The mean of the values that are scaled, what is subtracted from them, and what they are divided by."""
    if scale == "log":
        return stats["log_mean"], stats["log_mean"], stats["log_std"]
    if scale == "minmax":
        return stats["mean"], stats["min"], np.subtract(stats["max"], stats["min"])
    if scale == "none":
        return stats["mean"], 0.0, 1.0
    return stats["mean"], stats.get("offset", stats["mean"]), stats["std"]


def scale_values(values: Tensor, scale: Scale, stats: Stats) -> Tensor:
    """Float32 values in which a missing one has become the mean, and a constant column zero."""
    if scale == "quantile":
        ranks = _interpolate(fill_missing(values, 0), stats["knots"], stats["ranks"])
        return tf.cast(tf.where(tf.math.is_finite(values), ranks, exact(0.5)), tf.float32)
    mean, offset, spread = affine_terms(scale, stats)
    return _scaled(values, scale, exact(mean), exact(offset), exact(_or_else(spread, np.inf)))


def scale_columns(columns: Sequence[Tensor], scale: Scale, stats: Sequence[Stats]) -> list[Tensor]:
    """As `scale_values` of each, in one set of steps."""
    mean, offset, spread = np.array([affine_terms(scale, own) for own in stats], np.float64).T[..., None]
    scaled = _scaled(tf.stack(columns), scale, exact(mean), exact(offset), exact(_or_else(spread, np.inf)))
    return tf.unstack(scaled, len(columns))


def group_terms(scale: Scale, moments: GroupMoments, overall: Stats) -> dict[str, list[float]]:
    """As `affine_terms`, by group. One whose values are all alike has no spread to go by, and takes the overall one."""
    names, found = moments.describe()
    of_groups: Any = found | {"log_mean": found["mean"], "log_std": found["std"]}
    mean, offset, spread = affine_terms(scale, of_groups)
    terms = np.column_stack([mean, offset, _or_else(spread, affine_terms(scale, overall)[2])])
    return dict(zip(names, terms.tolist(), strict=True))


def scale_by_group(values: Tensor, groups: Tokens, scale: Scale, stats: Stats) -> Tensor:
    """A group that training has not seen gets the overall terms, which come last."""
    terms = np.array([*stats["groups"].values(), affine_terms(scale, stats)])
    terms[:, 2] = _or_else(terms[:, 2], np.inf)
    found = lookup(list(stats["groups"]), range(len(terms) - 1), groups.distinct, len(terms) - 1)
    return _scaled(values, scale, *tf.unstack(tf.gather(exact(terms), groups.spread(found)), 3, axis=1))


def _or_else(spread: Any, stand_in: float) -> np.ndarray:
    return np.where(np.greater_equal(spread, _SMALLEST_SPREAD), spread, stand_in)


def _scaled(values: Tensor, scale: Scale, mean: Tensor, offset: Tensor, spread: Tensor) -> Tensor:
    if scale == "log":
        values = tf.sign(values) * tf.math.log1p(tf.abs(values))
    scaled = (tf.where(tf.math.is_finite(values), values, mean) - offset) / spread
    limit = exact(FLOAT32_MAX)
    return tf.cast(tf.raw_ops.ClipByValue(t=scaled, clip_value_min=-limit, clip_value_max=limit), tf.float32)


def unscale_values(scaled: Tensor, scale: Scale, stats: Stats) -> Tensor:
    """Float64 values in the data's own units."""
    scaled = tf.cast(scaled, tf.float64)
    if scale == "quantile":
        return _interpolate(scaled, stats["ranks"], stats["knots"])
    _, offset, spread = affine_terms(scale, stats)
    values = scaled * exact(spread) + exact(offset)
    return tf.sign(values) * tf.math.expm1(tf.abs(values)) if scale == "log" else values


def check_unscaled(column: Column, stats: Stats) -> list[str]:
    """Refuse `scale: none` where float32 cannot hold the values, and warn where it blurs them."""
    largest = np.maximum(np.abs(stats["min"]), np.abs(stats["max"]))
    if largest.max() > FLOAT32_MAX:
        cause = f"values reach {largest.max():g}, which float32 cannot hold"
        raise column.unusable(cause, "Use `scale: standard` or `scale: log`")
    steps, std = np.spacing(largest.astype(np.float32)), np.asarray(stats["std"])
    if np.any((std > 0) & (steps > std / 100)):
        return [f"with `scale: none`, float32 rounds its values to steps of {steps.max():g}; scale it to keep them"]
    return []


def rank_curve(ordered: np.ndarray) -> Stats:
    """Knots through which a value maps to its rank between 0 and 1. Equal values share their middle rank."""
    knots = np.unique(np.quantile(ordered, np.linspace(0, 1, _QUANTILE_KNOTS + 1), method="nearest"))
    middle = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right") - 1) / 2
    ranks = middle / (len(ordered) - 1) if len(knots) > 1 else np.array([0.5])
    return {"knots": knots.tolist(), "ranks": ranks.tolist()}


def bucket_edges(ordered: np.ndarray, buckets: int) -> list[float]:
    """Where each bucket but the first begins. A value that would fill several buckets gets one to itself."""
    edges, repeats = np.unique(ordered[np.arange(1, buckets) * len(ordered) // buckets], return_counts=True)
    after = np.searchsorted(ordered, edges[(repeats > 1) | (edges == ordered[0])], "right")
    edges = np.union1d(edges, ordered[after[after < len(ordered)]])
    return [float(edge) for edge in edges if edge > ordered[0]]


def count_edges_below(values: Tensor, edges: Any) -> Tensor:
    """For each value, how many of the edges it has reached."""
    flat = tf.searchsorted(exact(edges), tf.reshape(values, [-1]), side="right", out_type=tf.int64)
    return tf.ensure_shape(tf.reshape(flat, tf.shape(values)), values.shape)


def _interpolate(values: Tensor, knots: list[float], heights: list[float]) -> Tensor:
    if len(knots) == 1:
        return tf.zeros_like(values) + exact(heights[0])
    values = tf.clip_by_value(values, exact(knots[0]), exact(knots[-1]))
    piece = tf.minimum(count_edges_below(values, knots), len(knots) - 1) - 1
    share = (values - tf.gather(exact(knots), piece)) / tf.gather(exact(np.diff(knots)), piece)
    return tf.gather(exact(heights), piece) + share * tf.gather(exact(np.diff(heights)), piece)
