"""Summaries of a batch that merge into exact statistics, whatever the order in which they meet."""

import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from transforms.statistics.counting import Counts
from transforms.statistics.stats import Stats

_VALUES_AT_A_TIME = 2**17  # so that they stay in the processor's cache
_MIN_ROWS_AT_A_TIME = 256

_as_fractions: Any = np.frompyfunc(Fraction, 1, 1)


def merge(summaries: Sequence[Any]) -> Any:
    """Join summaries of one kind; tuples of summaries are joined item by item."""
    first = summaries[0]
    if isinstance(first, tuple):
        return tuple(merge(same_index) for same_index in zip(*summaries, strict=True))
    if isinstance(first, frozenset):
        return first.union(*summaries)
    return sum(summaries) if isinstance(first, int) else type(first).merge(summaries)


def spilled(summary: Any, folder: str) -> Any:
    """With whatever grows with the data moved into files in this folder."""
    if isinstance(summary, tuple):
        return tuple(spilled(part, folder) for part in summary)
    return summary.spilled(folder) if isinstance(summary, Counts) else summary


@dataclasses.dataclass(frozen=True)
class Moments:
    """Count, mean, spread and range of the finite values in each column of a matrix.

    The sums are fractions, so merging loses nothing, and the result does not depend on the number of workers.
    """

    rows: int
    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Moments":
        step = max(_VALUES_AT_A_TIME // max(matrix.shape[1], 1), _MIN_ROWS_AT_A_TIME)
        low = np.fmin.reduce(matrix, axis=0, initial=np.inf).astype(np.float64)
        high = np.fmax.reduce(matrix, axis=0, initial=-np.inf).astype(np.float64)
        if np.any(low == -np.inf) or np.any(high == np.inf):
            return cls.of(np.where(np.isinf(matrix), np.nan, matrix))

        # Deviations from a rough mean, in units of a power of two, neither cancel nor overflow when squared.
        unit = np.ldexp(1.0, np.frexp(np.where(low <= high, np.maximum(abs(low), abs(high)), 1))[1] - 1)
        centre = _rough_mean(matrix[:: max(len(matrix) // _MIN_ROWS_AT_A_TIME, 1)], unit, low, high)
        count = np.full(matrix.shape[1], len(matrix))
        sums = np.zeros((2, matrix.shape[1]))
        for start in range(0, len(matrix), step):
            deviations = np.divide(matrix[start : start + step], unit, dtype=np.float64)
            deviations -= centre
            if (gaps := np.isnan(deviations)).any():
                deviations[gaps] = 0
                count -= gaps.sum(axis=0)
            sums += deviations.sum(axis=0), np.einsum("ij,ij->j", deviations, deviations)
        first, second = _as_fractions(sums[0]), _as_fractions(sums[1])

        n, centre, unit = count.astype(object), _as_fractions(centre), _as_fractions(unit)
        total = (n * centre + first) * unit
        squares = (n * centre**2 + 2 * centre * first + second) * unit**2
        return cls(len(matrix), count, total, squares, low, high)

    @classmethod
    def of_levels(cls, whole: np.ndarray, one: int) -> "Moments":
        """Of `whole / one` along the last axis, for whole numbers from 0 to 65,535 such as pixels."""
        matrix, levels = whole.reshape(-1, whole.shape[-1]), np.arange(2**16)
        tallies = np.stack([np.bincount(column, minlength=len(levels)) for column in matrix.T])
        total, squares = (_as_fractions((tallies @ levels**power).astype(object)) / one**power for power in (1, 2))
        low, high = (tallies > 0).argmax(axis=1), levels[-1] - (tallies > 0)[:, ::-1].argmax(axis=1)
        return cls(len(matrix), tallies.sum(axis=1), total, squares, low / one, high / one)

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        return cls(
            rows=sum(part.rows for part in parts),
            count=np.sum([part.count for part in parts], axis=0),
            total=np.sum([part.total for part in parts], axis=0),
            squares=np.sum([part.squares for part in parts], axis=0),
            low=np.min([part.low for part in parts], axis=0),
            high=np.max([part.high for part in parts], axis=0),
        )

    def describe(self, shape: Sequence[int] = ()) -> Stats:
        """The statistics as JSON, each in this shape. A column with no value gets zeros."""
        n = np.maximum(self.count, 1).astype(object)
        mean = self.total / n
        return {
            "mean": mean.astype(np.float64).reshape(shape).tolist(),
            "std": np.reshape([_root(variance) for variance in self.squares / n - mean**2], shape).tolist(),
            "min": np.where(self.count > 0, self.low, 0).reshape(shape).tolist(),
            "max": np.where(self.count > 0, self.high, 0).reshape(shape).tolist(),
            "missing": self.rows * self.count.size - int(self.count.sum()),
        }


def _rough_mean(some_rows: np.ndarray, unit: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """In units. It lies within each column's range, and is the value itself where that is constant."""
    present = np.count_nonzero(~np.isnan(some_rows), axis=0)
    mean = np.nansum(some_rows / unit, axis=0) / np.maximum(present, 1)
    return np.where(low <= high, np.clip(mean, np.minimum(low, high) / unit, high / unit), 0)


def _root(value: Fraction) -> float:
    """The square root of a fraction that may itself lie outside the range of a float."""
    if value <= 0:
        return 0.0
    halved = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** halved), halved)
