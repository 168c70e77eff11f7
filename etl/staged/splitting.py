"""Which split a row belongs to."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from transforms.sections import SPLITS

_SKETCH_POINTS = 1024


def sketch(order: np.ndarray) -> np.ndarray:
    """Evenly spaced order statistics, each standing for as many rows as the others."""
    ordered = np.sort(order)
    points = min(len(ordered), _SKETCH_POINTS)
    return ordered[(2 * np.arange(points) + 1) * len(ordered) // (2 * points)]


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Divides the rows of the training files."""

    splits: tuple[str, ...]
    cuts: tuple[float, ...]
    """Where each split but the first begins: a share, a value of `order_by`, or a row."""
    by_time: bool = False

    @classmethod
    def by_hash(cls, shares: dict[str, float]) -> "Splitter":
        return cls(tuple(shares), tuple(itertools.accumulate(shares.values()))[:-1])

    @classmethod
    def by_count(cls, shares: dict[str, float], rows: int) -> "Splitter":
        """Cut exactly by share, in the order of the source."""
        return cls(tuple(shares), tuple(round(share * rows) for share in cls.by_hash(shares).cuts), by_time=True)

    @classmethod
    def by_order(cls, shares: dict[str, float], sketches: Sequence[tuple[np.ndarray, int]]) -> "Splitter":
        """Cut at the times that come nearest to the shares. Rows with the same time stay together."""
        weights = np.concatenate([np.full(len(points), rows / len(points)) for points, rows in sketches])
        times, index = np.unique(np.concatenate([points for points, _ in sketches]), return_inverse=True)
        through = np.cumsum(np.bincount(index, weights)) / weights.sum()
        after = np.append(times[1:], np.inf)
        cuts = (float(after[np.abs(through - share).argmin()]) for share in cls.by_hash(shares).cuts)
        return cls(tuple(shares), tuple(cuts), by_time=True)

    def assign(self, positions: np.ndarray, offset: int) -> np.ndarray:
        """Each row's index in `SPLITS`. `offset` is the number of rows before those counted here."""
        draws = positions + offset if self.by_time else _uniform(positions + np.uint64(offset))
        return np.array([SPLITS.index(split) for split in self.splits], np.int8)[
            np.searchsorted(self.cuts, draws, "right")
        ]


def _uniform(keys: np.ndarray) -> np.ndarray:
    """SplitMix64, as a share. Stored splits depend on this function never changing."""
    mixed = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
