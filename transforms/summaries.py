"""Summaries of a batch that merge into exact statistics, whatever the order in which they meet."""

import dataclasses
import math
import zlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

_as_fractions = np.frompyfunc(Fraction, 1, 1)


def merge(summaries: Sequence[Any]) -> Any:
    """Join summaries of one kind; tuples of summaries are joined place by place."""
    first = summaries[0]
    if isinstance(first, tuple):
        return tuple(merge(same_place) for same_place in zip(*summaries, strict=True))
    return sum(summaries) if isinstance(first, int) else type(first).merge(summaries)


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
        finite = np.isfinite(matrix)
        count = finite.sum(axis=0)
        matrix = np.where(finite, matrix, np.nan) if count.sum() < matrix.size else matrix
        low = np.fmin.reduce(matrix, axis=0, initial=np.inf).astype(np.float64)
        high = np.fmax.reduce(matrix, axis=0, initial=-np.inf).astype(np.float64)

        # Deviations from a rough mean, in units of a power of two, neither cancel nor overflow when squared.
        unit = np.ldexp(1.0, np.frexp(np.where(count > 0, np.maximum(abs(low), abs(high)), 1))[1] - 1)
        deviations = np.divide(matrix, unit, dtype=np.float64)
        deviations[~finite] = 0
        centre = np.where(low == high, low / unit, deviations.sum(axis=0) / np.maximum(count, 1))
        deviations -= centre
        deviations[~finite] = 0
        first = _as_fractions(deviations.sum(axis=0))
        second = _as_fractions(np.square(deviations, out=deviations).sum(axis=0))

        n, centre, unit = count.astype(object), _as_fractions(centre), _as_fractions(unit)
        total = (n * centre + first) * unit
        squares = (n * centre**2 + 2 * centre * first + second) * unit**2
        return cls(len(matrix), count, total, squares, low, high)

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

    def describe(self, shape: Sequence[int] = ()) -> dict[str, Any]:
        """The statistics as JSON, each in this shape. A column with no value gets zeros."""
        n = np.maximum(self.count, 1).astype(object)
        mean = self.total / n
        found = {
            "mean": mean.astype(np.float64),
            "std": np.array([_root(variance) for variance in self.squares / n - mean**2]),
            "min": np.where(self.count > 0, self.low, 0),
            "max": np.where(self.count > 0, self.high, 0),
        }
        missing = self.rows * self.count.size - int(self.count.sum())
        return {key: values.reshape(shape).tolist() for key, values in found.items()} | {"missing": missing}


def _root(value: Fraction) -> float:
    """The square root of a fraction that may itself lie outside the range of a float."""
    if value <= 0:
        return 0.0
    halved = (value.numerator.bit_length() - value.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(value / Fraction(4) ** halved), halved)


@dataclasses.dataclass(frozen=True)
class Sample:
    """A uniform sample of finite values: those that drew the smallest lots. A batch's content seeds its lots."""

    size: int
    values: np.ndarray
    lots: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, size: int) -> "Sample":
        values = values[np.isfinite(values)]
        lots = np.random.default_rng(zlib.crc32(values.data)).random(len(values))
        return cls.merge([cls(size, values, lots)])

    @classmethod
    def merge(cls, parts: Sequence["Sample"]) -> "Sample":
        size = parts[0].size
        values, lots = np.concatenate([part.values for part in parts]), np.concatenate([part.lots for part in parts])
        if len(lots) <= size:
            return cls(size, values, lots)
        kept = np.argpartition(lots, size)[:size]
        return cls(size, values[kept], lots[kept])

    def sorted(self) -> np.ndarray:
        return np.sort(self.values)


@dataclasses.dataclass(frozen=True)
class Counts:
    """How often each text occurs, as Arrow tables that are added up only once there is enough to gain."""

    tables: tuple[Any, ...]

    @classmethod
    def of(cls, texts: np.ndarray, counts: np.ndarray) -> "Counts":
        import pyarrow as pa

        return cls((pa.table({"text": pa.array(texts, pa.large_binary()), "count": pa.array(counts, pa.int64())}),))

    @classmethod
    def merge(cls, parts: Sequence["Counts"]) -> "Counts":
        joined = cls(tuple(table for part in parts for table in part.tables))
        sizes = [len(table) for table in joined.tables]
        return cls((joined._added_up(),)) if sum(sizes) > 4 * max(sizes) or len(sizes) > 64 else joined

    def _added_up(self) -> Any:
        import pyarrow as pa

        totals = pa.concat_tables(self.tables).group_by("text", use_threads=False).aggregate([("count", "sum")])
        return pa.table({"text": totals["text"], "count": totals["count_sum"]})

    def ranked(self, limit: int | None = None, min_count: int = 1) -> "Ranking":
        import pyarrow.compute as pc

        table = self._added_up().filter(pc.field("count") > 0)
        present = table.filter(pc.field("text") != b"")
        kept = present.filter(pc.field("count") >= min_count)
        kept = kept.sort_by([("count", "descending"), ("text", "ascending")])[:limit]
        total = pc.sum(present["count"], min_count=0).as_py()
        return Ranking(
            counts=dict(zip(kept["text"].cast("large_string").to_pylist(), kept["count"].to_pylist(), strict=True)),
            distinct=len(present),
            present=total,
            missing=pc.sum(table["count"], min_count=0).as_py() - total,
        )


@dataclasses.dataclass(frozen=True)
class Ranking:
    counts: dict[str, int]
    """The texts that were kept: most frequent first, ties by value."""
    distinct: int
    present: int
    missing: int
