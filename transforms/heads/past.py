"""The labels of a window's own steps, for a head that looks ahead: what its baselines repeat, and its model goes on."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from transforms.column import Column
from transforms.features.base import WINDOW_MASK, Feature, with_flags
from transforms.heads.base import Head
from transforms.heads.scores import LABELLED
from transforms.lazy import Tensor, tf
from transforms.ops.scaling import affine_terms
from transforms.statistics.stats import Stats

_SEASONS_BACK = 3


def past_entry(
    head: Head, features: Collection[Feature], stats: Callable[[Column], Stats], seasons: list[int]
) -> dict[str, Any]:
    """For the manifest. Nothing is stored that features hold already, and for `ahead` only what the baselines need."""
    entry: dict[str, Any] = {}
    if twins := head.twins_among(features, stats):
        entry["features"] = [feature.name for feature in twins]
    elif not head.horizon:
        entry["lags"] = sorted({_lag(season, head.ahead or 0) for season in seasons}, reverse=True)
    is_input = set(head.sources) <= {name for feature in features for name in feature.sources}
    return entry | {"input": bool(head.horizon) and is_input}


@dataclasses.dataclass(frozen=True)
class Past:
    head: Head
    stats: Stats
    seasons: list[int]
    twins: list[Feature]
    """The features that hold its labels, if any do."""
    flagged: list[Feature]
    lags: list[int] | None
    """How far before the window's last step each stored one lies, unless all are stored."""
    is_input: bool

    def inputs(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.head.past_inputs, self.labels(stored), strict=True)) if self.is_input else {}

    def labels(self, stored: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Up to the window's last step, with the latest label in place of a missing one; and 1 where there was one."""
        labels, present = self._as_stored(stored)
        if WINDOW_MASK in stored and self.lags is None:
            real = stored[WINDOW_MASK]
            labels, present = ending_last(labels, real), ending_last(present * _like(real, present), real)
        return _filled(labels, present), present

    def repeated_steps(self, length: int) -> np.ndarray:
        """For each label and each baseline, which of the `length` steps of `labels` it repeats."""
        lags = np.array([[_lag(season, offset) for season in self.seasons] for offset in self.head.offsets])
        return length - 1 - lags if self.lags is None else np.vectorize(self.lags.index)(lags)

    def guesses(self, stored: dict[str, Tensor]) -> np.ndarray:
        """For each label, the prediction of each baseline: `[batch, ..., seasons, width]`."""
        (labels, present), guesses = self.labels(stored), []
        for season, steps in zip(self.seasons, self.repeated_steps(labels.shape[1]).T, strict=True):
            filled = labels if self.lags else filled_by_season(labels, present, season)
            guesses.append(tf.gather(filled, steps if self.head.horizon else steps[0], axis=1))
        return np.asarray(self.head.as_prediction(tf.stack(guesses, axis=2 if self.head.horizon else 1), self.stats))

    def error_units(self, stored: dict[str, Tensor]) -> Tensor:
        """What training divides the errors of a regression by, `[batch, size]`: the spread of each series, as scaled.

        That of the window counts where it is larger, or a series that woke up after training would rule all others.
        """
        scale, overall = affine_terms(getattr(self.head, "scaling", "none"), self.stats)[2], self.stats["std"]
        scale, overall = (np.where(np.greater(each, 0), each, 1).astype(np.float32) for each in (scale, overall))
        own = stored[self.head.spread_key][:, 0]
        return tf.maximum(tf.where(own > 0, own, overall) / scale, tf.math.reduce_std(self.labels(stored)[0], axis=1))

    def _as_stored(self, stored: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        if self.twins:
            labels, flags = tf.stack([stored[each.name] for each in self.twins], -1), with_flags(stored, self.flagged)
            never = tf.zeros_like(labels[..., 0], tf.int64)
            missing = tf.stack([flags.get(each.missing_key, never) for each in self.twins], -1)
            return labels, 1 - tf.cast(missing, tf.float32)
        labels, status = (tf.convert_to_tensor(stored[key]) for key in self.head.past_keys)
        present = _like(status == LABELLED, labels) & self.head.present(labels)
        return tf.where(present, labels, tf.zeros_like(labels)), tf.cast(present, tf.float32)


def filled_by_season(labels: Tensor, present: Tensor, season: int) -> Tensor:
    """Each gap gets the label of the same step in one of the few seasons before it, where there is one."""
    is_there = present > 0
    for _ in range(min((labels.shape[1] - 1) // season, _SEASONS_BACK) if season > 1 else 0):
        earlier, was_there = (tf.concat([each[:, :season], each[:, :-season]], axis=1) for each in (labels, is_there))
        labels, is_there = tf.where(was_there & ~is_there, earlier, labels), is_there | was_there
    return labels


def ending_last(steps: Tensor, real: Tensor) -> Tensor:
    """With the padding moved to the front."""
    length = tf.shape(real)[1]
    indices = (tf.range(length) + tf.math.count_nonzero(real, 1, True, tf.int32)) % length
    return tf.ensure_shape(tf.gather(steps, indices, batch_dims=1), steps.shape)


def _lag(season: int, offset: int) -> int:
    """How far before the window's last step lies the latest one that is whole seasons before the label."""
    return -offset % season


def _like(steps: Tensor, values: Tensor) -> Tensor:
    return steps[..., None] if len(values.shape) > len(steps.shape) else steps


def _filled(labels: Tensor, present: Tensor) -> Tensor:
    """Steps before the first label get that one."""
    order = [0, 2, 1] if labels.shape.rank == 3 else [0, 1]
    values, seen = tf.transpose(labels, order), tf.cumsum(tf.transpose(present, order), axis=-1)
    latest = tf.minimum(tf.searchsorted(seen, tf.maximum(seen, 1)), tf.shape(seen)[-1] - 1)
    return tf.ensure_shape(tf.transpose(tf.gather(values, latest, batch_dims=len(order) - 1), order), labels.shape)
