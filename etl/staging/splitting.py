"""Which split a row belongs to."""

import dataclasses
import itertools

import numpy as np

from transforms.job.sections import SPLITS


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

    def assign(self, positions: np.ndarray, offset: int) -> np.ndarray:
        """Each row's index in `SPLITS`. `offset` is the number of rows before those counted here."""
        draws = positions + offset if self.by_time else (mixed(positions) >> np.uint64(11)) / 2.0**53
        return np.array([SPLITS.index(split) for split in self.splits], np.int8)[
            np.searchsorted(self.cuts, draws, "right")
        ]


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64. Splits depend on it, so it must never change."""
    bits = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
