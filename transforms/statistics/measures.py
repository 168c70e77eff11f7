"""What a feature or a head looks like to a person: one number, or some ids, for each row."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from transforms.statistics.stats import Stats

_MOST_BARS = 48
_FARTHEST = 1e290  # from which an edge can go a step further, and stay finite
_MOST_CHANNELS = 4096


@dataclasses.dataclass(frozen=True)
class Measures:
    """Of a batch of rows."""

    missing: np.ndarray
    values: np.ndarray | None = None
    """One for each row, which means nothing where that is missing."""
    ids: np.ndarray | None = None
    """Those of all rows, one after the other. They count through the column's names; -1 is a value that has none."""
    lengths: np.ndarray | None = None
    """How many ids each row has."""
    channels: np.ndarray | None = None
    """Each row's mean for each index of its last axis, as the model gets it."""

    @classmethod
    def of_ids(cls, ids: np.ndarray, missing: np.ndarray) -> "Measures":
        """From one id for each row."""
        return cls(missing, ids=ids[~missing], lengths=(~missing).astype(np.int64))

    @classmethod
    def of_arrays(cls, stored: Any, shape: Sequence[int | None]) -> "Measures":
        """From arrays of this shape, which are flat lists where their length varies."""
        width = shape[-1] if shape and shape[-1] and shape[-1] <= _MOST_CHANNELS else 1
        if None not in shape:
            steps = np.asarray(stored).reshape(len(stored), -1, width)
            # Summing by einsum is several times as fast as NumPy's mean over a middle axis.
            means = steps[:, 0] if steps.shape[1] == 1 else np.einsum("ijk->ik", steps, dtype="f8") / steps.shape[1]
            missing = np.zeros(len(means), bool)
        else:
            flat, lengths = flat_lists(stored)
            lengths = lengths // width
            missing, means = lengths == 0, np.zeros((len(lengths), width))
            starts = (np.cumsum(lengths) - lengths)[~missing]
            means[~missing] = (
                np.add.reduceat(flat.reshape(-1, width), starts, dtype=np.float64) / lengths[~missing, None]
            )
        return cls(missing, np.einsum("ij->i", means, dtype="f8") / width, channels=means if width > 1 else None)

    def joined(self, rows: int) -> "Measures":
        """From those of elements, of which each row has as many, to those of the rows."""
        present = ~self.missing.reshape(rows, -1)
        values = lengths = None
        if self.values is not None:
            values = np.where(present, self.values.reshape(rows, -1), 0).sum(axis=1) / present.sum(axis=1).clip(1)
        if self.lengths is not None:
            lengths = self.lengths.reshape(rows, -1).sum(axis=1)
        return Measures(present.sum(axis=1) == 0, values, self.ids, lengths)

    def among(self, chosen: np.ndarray | slice) -> "Measures":
        """Of the rows that a mask or a slice chooses."""
        if (ids := self.ids) is not None and self.lengths is not None:
            if isinstance(chosen, slice):
                ids = ids[self.lengths[: chosen.start].sum() : len(ids) - self.lengths[chosen.stop :].sum()]
            else:
                ids = ids[np.repeat(chosen, self.lengths)]
        values, lengths, channels = (
            None if each is None else each[chosen] for each in (self.values, self.lengths, self.channels)
        )
        return Measures(self.missing[chosen], values, ids, lengths, channels)

    def ids_of(self, row: int) -> np.ndarray:
        assert self.ids is not None and self.lengths is not None
        start = int(self.lengths[:row].sum())
        return self.ids[start : start + self.lengths[row]]

    def one_per_row(self) -> np.ndarray | None:
        """Each row's only id, or else its value, with NaN where it is missing. None for lists and arrays."""
        if self.ids is None or self.lengths is None:
            if self.values is None or self.channels is not None:
                return None
            return np.where(self.missing, np.nan, self.values)
        if self.lengths.max(initial=0) > 1:
            return None
        found = np.full(len(self.missing), np.nan)
        found[self.lengths == 1] = self.ids
        return found


def flat_lists(stored: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values of a ragged tensor, and the length of each row."""
    return stored.values.numpy(), stored.row_lengths().numpy()


@dataclasses.dataclass(frozen=True)
class Axis:
    """Where a column's values are counted."""

    title: str
    bars: np.ndarray
    """The even edges of a plot's bars. Empty where only the counts can tell the range."""
    edges: np.ndarray
    """Those and many more, fine enough to compare two sets of rows at any scale."""
    is_time: bool = False

    @property
    def centre(self) -> float:
        middle = self.bars if len(self.bars) else self.edges
        return float(middle[len(middle) // 2])

    @classmethod
    def between(cls, title: str, low: float, high: float, marks: Sequence[float] = (), is_time: bool = False) -> "Axis":
        """For values that mostly lie in this range. `marks` are values that many rows may share."""
        low, high = np.clip([low, high], -_FARTHEST, _FARTHEST).tolist()
        marks = np.clip(marks, -_FARTHEST, _FARTHEST).tolist()
        is_whole = len(marks) > 0 and all(float(mark).is_integer() for mark in marks)
        rough = max((high / 2 - low / 2) / (_MOST_BARS / 2), max(abs(low), abs(high)) * 1e-12) or 1
        rough = max(rough, 1 / _FARTHEST)
        power = 10.0 ** math.floor(math.log10(rough))
        step = max(next(size * power for size in (1, 2, 5, 10, 20) if size * power >= rough), is_whole)
        # A little is taken off, so that a round value does not fall on either side of an edge by a rounding error.
        bars = (np.arange(math.floor(low / step), math.floor(high / step + 1e-3) + 2) - 1e-3) * step
        bars = bars - 0.499 if is_whole and step == 1 else bars
        sizes = max(abs(low), abs(high), 1 / _FARTHEST) * 1.0001 * 2 ** (np.arange(-48, 1) / 4)
        around = np.concatenate([marks, np.nextafter(marks, np.inf), sizes, -sizes if low < 0 else ()])
        return cls(title, bars, np.union1d(bars, around), is_time)

    @classmethod
    def of_numbers(cls, title: str, stats: Stats) -> "Axis":
        """By the training split's quantiles. A plot leaves out far tails, which would flatten the rest."""
        marks = stats["quantiles"]
        margin = (marks[-2] / 2 - marks[1] / 2) or math.inf
        return cls.between(title, max(stats["min"], marks[1] - margin), min(stats["max"], marks[-2] + margin), marks)

    @classmethod
    def around(cls, title: str, centre: float = 0, spread: float = 1) -> "Axis":
        """For means of arrays, which may lie far closer together than their elements do."""
        return cls(title, np.empty(0), np.unique(centre + (spread or 1) * np.sinh(np.linspace(-8, 8, 400)) / 100))
