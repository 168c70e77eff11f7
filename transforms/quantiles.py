"""A summary from which quantiles are read, and which is the same however the rows are divided or ordered."""

import dataclasses
from collections.abc import Sequence

import numpy as np

QUANTILE_STEPS = 32


def quantiles_of(ordered: np.ndarray) -> list[float]:
    return np.quantile(ordered, np.linspace(0, 1, QUANTILE_STEPS + 1), method="nearest").tolist()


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
        ordered = np.sort(values[np.isfinite(values)]).astype(np.float64, copy=False) + 0.0  # -0.0 becomes 0.0
        return cls(size, 0, ordered, ordered, np.ones(len(ordered), np.int64))._gathered()

    @classmethod
    def merge(cls, parts: Sequence["Quantiles"]) -> "Quantiles":
        lows, highs, counts = map(np.concatenate, zip(*((p.lows, p.highs, p.counts) for p in parts), strict=True))
        order, bits = np.argsort(lows, kind="stable"), max(part.dropped_bits for part in parts)
        return cls(parts[0].size, bits, lows[order], highs[order], counts[order])._gathered()

    def _gathered(self) -> "Quantiles":
        if not len(self.lows):
            return self
        patterns, bits = self.lows.view(np.uint64), self.dropped_bits
        steps = patterns[1:] ^ patterns[:-1]
        if len(steps) >= self.size:
            bits = max(bits, int(np.partition(steps, -self.size)[-self.size]).bit_length())
        starts = np.concatenate([[0], np.flatnonzero(steps >> np.uint64(bits)) + 1])
        highs, counts = np.maximum.reduceat(self.highs, starts), np.add.reduceat(self.counts, starts)
        return Quantiles(self.size, bits, self.lows[starts], highs, counts)

    def sorted(self) -> np.ndarray:
        """All values, or `size` of them at even steps of rank. Those that share a count are spread evenly."""
        ends = np.cumsum(self.counts)
        total = int(self.counts.sum())
        ranks = np.linspace(0, total - 1, min(total, self.size)).round()
        group = np.searchsorted(ends, ranks, "right")
        progress = (ranks - (ends - self.counts)[group]) / np.maximum(self.counts[group] - 1, 1)
        return self.lows[group] + progress * (self.highs - self.lows)[group]
