"""Figures over stretches of sorted events. Each depends on those events alone, down to its last bit."""

import abc
import collections
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from transforms.statistics import exact_sums

Stored = dict[str, Any]
"""The arrays of one part of an index."""


class Aggregate(abc.ABC):
    """For a batch of questions, each of which is given its events in stretches, the newest first."""

    takes_numbers: ClassVar[bool] = True

    def __init__(self, size: int, blank: pa.Array) -> None:
        """`blank` has the type of the events' values, and none of them."""
        self._size = size

    @staticmethod
    @abc.abstractmethod
    def stored(values: pa.Array) -> Stored:
        """What a part of the index holds for it."""

    @abc.abstractmethod
    def add(self, part: Stored, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        """One stretch, which is not empty, for each of these questions."""

    @abc.abstractmethod
    def result(self, counts: np.ndarray) -> pa.Array: ...


class Count(Aggregate):
    takes_numbers = False

    @staticmethod
    def stored(values: pa.Array) -> Stored:
        return {}

    def add(self, part: Stored, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        """The index counts for all aggregates."""

    def result(self, counts: np.ndarray) -> pa.Array:
        return pa.array(counts.astype(np.float64))


class Sum(Aggregate):
    """The difference of two running sums, which are exact."""

    powers: ClassVar[tuple[str, ...]] = ("sum",)

    def __init__(self, size: int, blank: pa.Array) -> None:
        super().__init__(size, blank)
        self._digits: dict[str, exact_sums.Digits] = {
            power: collections.defaultdict(lambda: np.zeros(size, np.int64)) for power in self.powers
        }

    @staticmethod
    def stored(values: pa.Array) -> Stored:
        return _running("sum", exact_sums.digits_of(values.to_numpy()))

    def add(self, part: Stored, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        for name, running in part.items():
            power, _, place = name.partition(":")
            if power in self.powers:
                self._digits[power][int(place)][rows] += running[stops] - running[starts]

    def result(self, counts: np.ndarray) -> pa.Array:
        return _finite(exact_sums.total(self._digits["sum"], self._size))


class Mean(Sum):
    def result(self, counts: np.ndarray) -> pa.Array:
        return _finite(exact_sums.total(self._digits["sum"], self._size) / np.where(counts, counts, np.nan))


class Std(Sum):
    """Of a sample, as in SQL and pandas, so it takes two events."""

    powers = ("sum", "squares")

    @staticmethod
    def stored(values: pa.Array) -> Stored:
        return Sum.stored(values) | _running("squares", exact_sums.digits_of_squares(values.to_numpy()))

    def result(self, counts: np.ndarray) -> pa.Array:
        deviations = exact_sums.squared_deviations(counts, self._digits["sum"], self._digits["squares"])
        return _finite(np.sqrt(deviations / np.where(counts > 1, counts - 1, np.nan)))


class Min(Aggregate):
    """By a segment tree: the second half of an array has the values, and item i the lesser of 2i and 2i + 1."""

    sign: ClassVar[int] = 1

    def __init__(self, size: int, blank: pa.Array) -> None:
        super().__init__(size, blank)
        self._least = np.full(size, np.inf)

    @classmethod
    def stored(cls, values: pa.Array) -> Stored:
        tree, stop = np.concatenate([np.zeros(len(values)), cls.sign * values.to_numpy()]), len(values)
        while stop > 1:
            start = (stop + 1) // 2
            tree[start:stop] = np.minimum(tree[2 * start : 2 * stop : 2], tree[2 * start + 1 : 2 * stop : 2])
            stop = start
        return {cls.__name__: tree}

    def add(self, part: Stored, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        tree = part[type(self).__name__]
        starts, stops = starts + len(tree) // 2, stops + len(tree) // 2
        while len(rows):
            self._least[rows] = np.minimum(self._least[rows], np.minimum(tree[starts], tree[stops - 1]))
            starts, stops = (starts + 1) // 2, stops // 2
            left = starts < stops
            rows, starts, stops = rows[left], starts[left], stops[left]

    def result(self, counts: np.ndarray) -> pa.Array:
        return _finite(self.sign * self._least + 0.0)


class Max(Min):
    sign = -1


class List(Aggregate):
    takes_numbers = False

    def __init__(self, size: int, blank: pa.Array) -> None:
        super().__init__(size, blank)
        self._rows, self._values = [np.empty(0, np.int64)], [blank]

    @staticmethod
    def stored(values: pa.Array) -> Stored:
        return {"values": values}

    def add(self, part: Stored, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
        ends = np.cumsum(lengths := stops - starts)
        self._rows.append(np.repeat(rows, lengths))
        self._values.append(part["values"].take(np.arange(ends[-1]) + np.repeat(stops - ends, lengths)))

    def result(self, counts: np.ndarray) -> pa.Array:
        offsets = np.concatenate([[0], np.cumsum(counts)])
        return pa.LargeListArray.from_arrays(offsets, self._oldest_first(), mask=pa.array(counts == 0))

    def _oldest_first(self) -> pa.Array:
        if len(self._values) == 2:
            return self._values[1]
        order = np.argsort(np.concatenate(self._rows[::-1]), kind="stable")
        return pa.concat_arrays(self._values[::-1]).take(order)


class Last(List):
    """Its window is one event."""

    def result(self, counts: np.ndarray) -> pa.Array:
        values = self._oldest_first()
        return values if counts.all() else values.take(pa.array(np.cumsum(counts) - 1, mask=counts == 0))


AGGREGATES: dict[str, type[Aggregate]] = {
    kind.__name__.lower(): kind for kind in (Count, Sum, Mean, Min, Max, Std, Last, List)
}


def _running(power: str, digits: exact_sums.Digits) -> Stored:
    return {f"{power}:{place}": np.concatenate([[0], np.cumsum(digit)]) for place, digit in digits.items()}


def _finite(values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=~np.isfinite(values))
