"""What is known of examples beside their stored values, so that two models' answers to them can be paired."""

from typing import NamedTuple

import numpy as np


class Marks(NamedTuple):
    example: np.ndarray
    """A random number that follows from where its last row is in the source, whichever job has read it."""
    contents: np.ndarray
    """`[examples, steps]`: the hash of each row's fields."""
    group: np.ndarray
    sequence: np.ndarray
    """The hashes of `split.by` and of `window.by`. They are 0 where there is none."""
    time: np.ndarray
    """What orders the examples, or NaN."""

    @classmethod
    def of_stored(cls, count: int, rng: np.random.Generator) -> "Marks":
        """Shards say nothing of their rows' origin."""
        none = np.zeros(count, np.uint64)
        return cls(rng.integers(2**64, size=count, dtype=np.uint64), none[:, None], none, none, np.full(count, np.nan))
