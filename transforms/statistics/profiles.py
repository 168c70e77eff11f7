"""How each column's values are distributed in a set of rows, as counts that add up over batches."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from transforms.column import Column
from transforms.features.base import MISSING_FLAGS, Feature
from transforms.heads.base import Head
from transforms.heads.element_batches import measure_elements
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.stats import Stats, without

COUNTED_IDS = 1000
"""Ids beyond these are counted together."""
_LOGARITHMS = 2048  # of a batch
_LARGEST = 1e150  # of which many squares can be added up


@dataclasses.dataclass(frozen=True)
class Profile:
    """Of one column. Each part is empty where the column has no such measure."""

    rows: int = 0
    missing: int = 0
    histogram: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    """How many values lie below the first edge of its axis, between each two, and from the last one on."""
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    """Of the values and of their squares, as distances from the centre of its axis."""
    log_sums: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    """About how many values are not zero, and the sums of their logarithms and of those squared."""
    tally: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    """How often a value has no id, and then how often each id occurs."""
    channel_sums: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    """For each channel, of its values and of their squares."""

    @classmethod
    def of(cls, measures: Measures, axis: Axis | None) -> "Profile":
        missing, parts = int(np.count_nonzero(measures.missing)), {}
        rows = ~measures.missing if missing else slice(None)
        if measures.values is not None and axis is not None:
            ordered = np.sort(measures.values[rows])
            parts["histogram"] = _between(ordered, axis.edges)
            apart = ordered - axis.centre
            if len(apart) and not -_LARGEST <= apart[0] <= apart[-1] <= _LARGEST:
                apart = np.clip(apart, -_LARGEST, _LARGEST)
            parts["sums"] = np.array([apart.sum(), np.einsum("i,i", apart, apart)])
            parts["log_sums"] = _log_sums(ordered)
        if measures.ids is not None:
            parts["tally"] = np.bincount(np.minimum(measures.ids, COUNTED_IDS) + 1, minlength=1)
        if measures.channels is not None:
            means = measures.channels[rows]
            parts["channel_sums"] = np.stack([means.sum(0, "f8"), np.einsum("ij,ij->j", means, means, dtype="f8")])
        return cls(len(measures.missing), missing, **parts)

    def __add__(self, other: "Profile") -> "Profile":
        if not (self.rows and other.rows):
            return self if self.rows else other
        longest = max(len(self.tally), len(other.tally))
        sums = {key: value + vars(other)[key] for key, value in vars(self).items() if key != "tally"}
        return Profile(**sums, tally=self.tally_of(longest) + other.tally_of(longest))

    @property
    def present(self) -> int:
        return self.rows - self.missing

    @property
    def unseen_share(self) -> float:
        return float(self.tally[0] / self.tally.sum()) if self.tally.sum() else 0.0

    def tally_of(self, length: int) -> np.ndarray:
        return self.tally if len(self.tally) >= length else np.pad(self.tally, (0, length - len(self.tally)))

    def mean_and_std(self, axis: Axis) -> tuple[float, float]:
        mean, squares = self.sums / max(self.present, 1)
        return float(mean + axis.centre), float(np.sqrt(max(squares - mean**2, 0)))

    def log_mean_and_std(self) -> tuple[float, float]:
        mean, squares = self.log_sums[1:] / max(self.log_sums[0], 1)
        return float(mean), float(np.sqrt(max(squares - mean**2 * (1 + 1e-12), 0)))

    def channel_means_and_stds(self) -> tuple[np.ndarray, np.ndarray]:
        means, squares = self.channel_sums / max(self.present, 1)
        return means, np.sqrt(np.maximum(squares - means**2, 0))


def _between(ordered: np.ndarray, edges: np.ndarray) -> np.ndarray:
    below = np.concatenate([[0], ordered.searchsorted(edges), [len(ordered)]])
    return below[1:] - below[:-1]


def _log_sums(ordered: np.ndarray) -> np.ndarray:
    step = len(ordered) // _LOGARITHMS + 1
    some = ordered[step // 2 :: step]
    logs = np.log(np.abs(some[some != 0]))
    return np.array([len(logs), logs.sum(), np.square(logs).sum()]) * step


Profiles = dict[str, Profile]
"""By each column's `job_key`."""


def added(parts: Iterable[Profiles]) -> Profiles:
    total: Profiles = {}
    for part in parts:
        for job_key, profile in part.items():
            total[job_key] = total.get(job_key, Profile()) + profile
    return total


@dataclasses.dataclass(frozen=True)
class Distribution:
    """One column's profile in each split, as it is stored."""

    axis: Axis | None
    splits: dict[str, Profile]

    def as_json(self) -> dict[str, Any]:
        return {"axis": self.axis and _as_json(self.axis), "splits": {k: _as_json(v) for k, v in self.splits.items()}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Distribution":
        splits = {split: _from_json(Profile, profile) for split, profile in stored["splits"].items()}
        return cls(stored["axis"] and _from_json(Axis, stored["axis"]), splits)


def _as_json(part: Axis | Profile) -> dict[str, Any]:
    return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in vars(part).items()}


def _from_json(kind: Callable[..., Any], stored: dict[str, Any]) -> Any:
    return kind(**{key: np.array(value) if isinstance(value, list) else value for key, value in stored.items()})


@dataclasses.dataclass(frozen=True)
class Profiler:
    columns: list[Column]
    stats: dict[str, Stats]
    axes: dict[str, Axis | None]
    derived: Collection[str]
    """The fields that reach the columns by way of `preprocess`, and not as they are."""
    flagged: list[Feature]

    @classmethod
    def of(cls, job: Job, stats: Mapping[str, Stats], derived: Collection[str] = ()) -> "Profiler":
        light = {job_key: without(found, "vocabulary") for job_key, found in stats.items()}
        axes = {column.job_key: column.value_axis(light[column.job_key]) for column in job.columns}
        return cls(job.columns, light, axes, derived, job.flagged(light))

    def measures(self, fields: dict[str, Tensor], stored: dict[str, Tensor]) -> dict[str, Measures]:
        """From a batch of fields, and what the graph has made of it."""
        given = {name: field for name, field in fields.items() if name not in self.derived}
        flags = np.moveaxis(np.asarray(stored[MISSING_FLAGS]), -1, 0) if self.flagged else ()
        stored = stored | {feature.missing_key: own for feature, own in zip(self.flagged, flags, strict=True)}
        return {
            column.job_key: measure_elements(column, stored, self.stats[column.job_key])
            if isinstance(column, Head) and column.each
            else column.measure(stored, self.stats[column.job_key], given)
            for column in self.columns
        }

    def profiles(self, measures: dict[str, Measures], chosen: np.ndarray | None = None) -> Profiles:
        """Of all rows, or of those that a mask chooses."""
        if chosen is not None:
            first, count = int(chosen.argmax()), np.count_nonzero(chosen)
            rows = slice(first, first + count) if chosen[first : first + count].all() else chosen
            measures = {job_key: found.among(rows) for job_key, found in measures.items()}
        return {job_key: Profile.of(found, self.axes[job_key]) for job_key, found in measures.items()}
