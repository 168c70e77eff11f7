"""Which split a row belongs to."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from transforms.job.sections import SPLITS

# No field can have these names.
POSITION = "\0position"
"""What a row's split is drawn from."""
STRATUM = "\0stratum"
"""The hash of its class, where each class is divided by itself."""


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Divides the rows of the training files."""

    splits: tuple[str, ...]
    cuts: tuple[float, ...]
    """Where each split but the first begins: a share, a value of `order_by`, or a row."""
    by_time: bool = False
    seed: int = 0
    strata: np.ndarray | None = None
    cuts_of_strata: np.ndarray | None = None
    """These two in place of `cuts`: the classes in order, and a row of draws for each."""

    @classmethod
    def by_hash(cls, shares: Iterable[tuple[str, float]], seed: int = 0) -> "Splitter":
        splits, sizes = zip(*(each for each in shares if each[1]), strict=True)
        return cls(splits, tuple(itertools.accumulate(sizes))[:-1], seed=seed)

    def by_count(self, rows: int) -> "Splitter":
        """Cut exactly by share, in the order of the source."""
        return Splitter(self.splits, tuple(round(share * rows) for share in self.cuts), by_time=True)

    @property
    def columns(self) -> list[str]:
        """Those of the staged rows that it goes by."""
        return [POSITION] if self.strata is None else [POSITION, STRATUM]

    def assign(self, rows: pa.Table | pa.RecordBatch, offset: int) -> np.ndarray:
        """Each row's index in `SPLITS`. `offset` is the number of rows before those counted here."""
        positions = rows[POSITION].to_numpy()
        draws = positions + offset if self.by_time else draws_of(positions, self.seed)
        if self.strata is None or self.cuts_of_strata is None:
            passed = np.searchsorted(self.cuts, draws, "right")
        else:
            passed = (self.cuts_of_strata[self.strata.searchsorted(rows[STRATUM].to_numpy())] <= draws[:, None]).sum(1)
        return np.array([SPLITS.index(split) for split in self.splits], np.int8)[passed]


def draws_of(hashes: np.ndarray, seed: int = 0) -> np.ndarray:
    """From 0 up to 1."""
    salted = hashes ^ mixed(np.array([seed], np.uint64)) if seed else hashes
    return (mixed(salted) >> np.uint64(11)) / 2.0**53


def mixed(keys: np.ndarray) -> np.ndarray:
    """SplitMix64. Splits depend on it, so it must never change."""
    bits = keys + np.uint64(1)
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(shift)
    return bits
