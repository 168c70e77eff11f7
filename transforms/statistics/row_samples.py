"""Samples of rows by their hashes, which tell how many rows of one set are also in another."""

import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fullpass_common.files import storage

_SAMPLED_ROWS = 2**16
_FEWEST_COMPARED = 5
_LARGEST_HASH = 2**64 - 1


@dataclasses.dataclass(frozen=True)
class RowSample:
    """Every row whose hash is at most `limit`. So a row that two sets share is in both samples, or in neither."""

    hashes: np.ndarray
    """Distinct, and in order."""
    counts: np.ndarray
    limit: int

    @staticmethod
    def limit_for(rows: int) -> int:
        return min(_LARGEST_HASH * _SAMPLED_ROWS // max(rows, 1), _LARGEST_HASH)

    @classmethod
    def of(cls, hashes: np.ndarray, limit: int) -> "RowSample":
        sampled, counts = np.unique(hashes[hashes <= np.uint64(limit)], return_counts=True)
        return cls(sampled, counts, limit)

    @classmethod
    def merge(cls, samples: Sequence["RowSample"]) -> "RowSample":
        limit = min(sample.limit for sample in samples)
        hashes, index = np.unique(np.concatenate([sample.hashes for sample in samples]), return_inverse=True)
        counts = np.bincount(index, np.concatenate([sample.counts for sample in samples])).astype(np.int64)
        is_sampled = hashes <= np.uint64(limit)
        return cls(hashes[is_sampled], counts[is_sampled], limit)

    def without(self, other: "RowSample") -> "RowSample":
        is_own = ~np.isin(self.hashes, other.hashes)
        return RowSample(self.hashes[is_own], self.counts[is_own], min(self.limit, other.limit))

    def each_once(self) -> "RowSample":
        return RowSample(self.hashes, np.ones_like(self.counts), self.limit)

    def is_apart_from(self, other: "RowSample") -> bool:
        """Whether no row is shared, as far as enough of them can be compared to tell."""
        compared = np.count_nonzero(self.hashes <= np.uint64(other.limit))
        return int(compared) >= min(_FEWEST_COMPARED, len(self.hashes)) and not np.isin(self.hashes, other.hashes).any()

    def share_in(self, other: "RowSample") -> float:
        """The share of these rows that the other set has too, or 0 where fresh rows would match as often."""
        compared = self.counts[self.hashes <= np.uint64(other.limit)].sum()
        # Good and Turing: a fresh row equals an earlier one as often as those equal each other. That none do is no
        # proof that it cannot happen, so at least one counts.
        earlier = max(other.counts.sum(), 1)
        chance = max(other.counts[other.counts > 1].sum(), 1) / earlier
        # Both counts are noisy, and equal rows come in bunches.
        noise = math.sqrt(compared * chance * (1 - chance) * (1 + compared / earlier))
        shared = self.counts[np.isin(self.hashes, other.hashes)].sum()
        return float(shared / compared) if shared > compared * chance + 5 * noise else 0.0


def save_samples(path: str, samples: Mapping[str, RowSample]) -> None:
    arrays: dict[str, Any] = {
        f"{name}/{key}": np.asarray(value, np.uint64) for name in samples for key, value in vars(samples[name]).items()
    }
    np.savez_compressed(content := io.BytesIO(), **arrays)
    storage.write_bytes(path, content.getvalue())


def load_samples(path: str) -> dict[str, RowSample]:
    with np.load(io.BytesIO(storage.read_bytes(path))) as arrays:
        names = dict.fromkeys(key.partition("/")[0] for key in arrays)
        return {
            name: RowSample(
                arrays[f"{name}/hashes"], arrays[f"{name}/counts"].astype(np.int64), int(arrays[f"{name}/limit"])
            )
            for name in names
        }
