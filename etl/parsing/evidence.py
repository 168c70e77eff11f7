"""Weighs what a file's values say about a convention, so that a few odd ones decide nothing."""

import collections
import dataclasses
import math
from typing import Any


class Contrary(str):
    """A reason to reject a value that another convention would read. Many such values stop the run."""


def possible_typos(values: int) -> float:
    """Among this many values: one, and 1% of them with three standard deviations to spare."""
    expected = values / 100
    return 1 + expected + 3 * math.sqrt(expected)


@dataclasses.dataclass(frozen=True)
class Evidence:
    rows: int = 0
    doubtful: int = 0
    """Values that have two readings."""
    votes: collections.Counter[Any] = dataclasses.field(default_factory=collections.Counter)
    """Values that have only one, by the convention that gives it."""

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.rows + other.rows, self.doubtful + other.doubtful, self.votes + other.votes)

    @property
    def leader(self) -> Any:
        """The convention with more votes than the other, however few."""
        return next((value for value, votes in self.votes.items() if 2 * votes > self.votes.total()), None)

    def verdict(self, is_complete: bool) -> Any:
        """The leader, if its lead cannot be typos. Until all values are in, each row counts as a doubtful one."""
        lead = 2 * self.votes[self.leader] - self.votes.total()
        at_stake = self.doubtful if is_complete and self.doubtful else max(self.rows, self.doubtful)
        return self.leader if lead > possible_typos(at_stake) else None
