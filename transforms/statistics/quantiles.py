"""A summary from which quantiles are read, and which is the same however the rows are divided or ordered."""

import dataclasses
from collections.abc import Sequence

import numpy as np

QUANTILE_STEPS = 32
KNOT_STEPS = 128


def quantiles_of(ordered: np.ndarray) -> list[float]:
    return np.quantile(ordered, np.linspace(0, 1, QUANTILE_STEPS + 1), method="nearest").tolist()


def knots_of(ordered: np.ndarray) -> list[float]:
    """Distinct values with about as many rows between each two. However common a value is, it takes one step."""
    values, counts = np.unique(ordered, return_counts=True)
    if len(values) <= KNOT_STEPS + 1:
        return values.tolist()
    common = np.sort(counts)[::-1][:KNOT_STEPS]
    step = np.min((counts.sum() - np.cumsum(common) + common) / (KNOT_STEPS - np.arange(KNOT_STEPS)))
    ends = np.cumsum(np.minimum(counts, step))
    inner = np.searchsorted(ends, np.linspace(0, ends[-1], KNOT_STEPS + 1)[1:-1])
    return values[np.unique([0, *inner, len(values) - 1])].tolist()


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """Counts each distinct finite value. Past `size` of them, those alike in their leading bits share a count."""

    size: int
    dropped_bits: int
    lows: np.ndarray
    highs: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, size: int) -> "Quantiles":
        ordered = np.sort(values).astype(np.float64, copy=False)
        ordered = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
        ordered += 0.0  # -0.0 becomes 0.0
        bits, bounds = _groups(ordered, size, 0)
        return cls(size, bits, ordered[bounds[:-1]], ordered[bounds[1:] - 1], bounds[1:] - bounds[:-1])

    @classmethod
    def merge(cls, parts: Sequence["Quantiles"]) -> "Quantiles":
        lows, highs, counts = map(np.concatenate, zip(*((p.lows, p.highs, p.counts) for p in parts), strict=True))
        order, size = np.argsort(lows, kind="stable"), parts[0].size
        bits, bounds = _groups(lows := lows[order], size, max(part.dropped_bits for part in parts))
        starts = bounds[:-1]
        return cls(
            size, bits, lows[starts], np.maximum.reduceat(highs[order], starts), np.add.reduceat(counts[order], starts)
        )

    def sorted(self) -> np.ndarray:
        """All values, or `size` of them at even steps of rank. Those that share a count are spread evenly."""
        ends = np.cumsum(self.counts)
        total = int(self.counts.sum())
        ranks = np.linspace(0, total - 1, min(total, self.size)).round()
        group = np.searchsorted(ends, ranks, "right")
        progress = (ranks - (ends - self.counts)[group]) / np.maximum(self.counts[group] - 1, 1)
        return self.lows[group] + progress * (self.highs - self.lows)[group]


def _groups(ordered: np.ndarray, size: int, bits: int) -> tuple[int, np.ndarray]:
    """How many bits, these or more, must be dropped to leave `size` groups at most; and the groups' bounds."""
    patterns = ordered.view(np.uint64)
    steps = patterns[1:] ^ patterns[:-1]
    indices = np.flatnonzero(steps >= np.uint64(1 << bits))
    if len(indices) >= size:
        bits = int(np.partition(steps := steps[indices], -size)[-size]).bit_length()
        indices = indices[steps >= np.uint64(1 << bits)]
    return bits, np.concatenate([[0], indices + 1, [len(ordered)]]) if len(ordered) else np.zeros(1, np.int64)
