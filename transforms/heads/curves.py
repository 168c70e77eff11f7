"""What each threshold on a probability would give: the curves of ROC, and of precision against recall."""

from typing import NamedTuple

import numpy as np

_MAX_DISTINCT_SCORES = 2**21
_SCORES_OF_A_CLASS = 128


class Cuts(NamedTuple):
    """One for each distinct score of each class, rising. A cut says yes to that score and to all above it."""

    classes: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    """Of the probabilities that count as this score."""
    positives: np.ndarray
    negatives: np.ndarray
    """The weights of the rows that have this very score."""

    def from_here_up(self, weights: np.ndarray) -> np.ndarray:
        return np.cumsum(np.bincount(self.classes, weights))[self.classes] - np.cumsum(weights) + weights

    def precisions(self) -> np.ndarray:
        return np.minimum(self.from_here_up(self.positives) / self.from_here_up(self.positives + self.negatives), 1)

    def mean_area(self) -> float | None:
        """Under the ROC curve, over the classes that have both positive and negative rows."""
        wins = self.negatives * (self.from_here_up(self.positives) - self.positives / 2)
        return self._mean(wins, np.bincount(self.classes, self.positives) * np.bincount(self.classes, self.negatives))

    def average_precision(self) -> float | None:
        """Over the classes that have positive rows."""
        return self._mean(self.positives * self.precisions(), np.bincount(self.classes, self.positives))

    def _mean(self, parts: np.ndarray, wholes: np.ndarray) -> float | None:
        shares = np.bincount(self.classes, parts)[wholes > 0] / wholes[wholes > 0]
        return float(shares.mean()) if len(shares) else None


class Curves:
    """One for each class. Exact up to a number of distinct scores; past that, scores lose their last bits to fit."""

    def __init__(self, classes: int) -> None:
        self._limit = max(_MAX_DISTINCT_SCORES, _SCORES_OF_A_CLASS * classes)
        self._dropped_bits = 0
        self._parts = [(np.empty(0, np.int64), np.empty(0))]  # keys, and their weights

    def add(self, positive: np.ndarray, chance: np.ndarray, weight: np.ndarray | float = 1.0) -> None:
        """Of shape `[rows, classes]`. A key holds the class, the score and the truth, and sorts by them."""
        # The bits of a positive float sort as the float does.
        bits = np.abs(np.clip(chance.astype(np.float32), 0, 1)).view(np.int32).astype(np.int64)
        keys = np.arange(chance.shape[1]) << 32 | bits << 1 | positive
        self._parts.append(
            self._added_up(keys.ravel(), np.broadcast_to(np.reshape(weight, (-1, 1)), keys.shape).ravel())
        )
        if sum(len(keys) for keys, _ in self._parts) > 2 * self._limit:
            self._parts = [self._merged()]

    def cuts(self) -> Cuts:
        keys, weights = self._merged()
        keys, weights = keys[weights > 0], weights[weights > 0]
        scores, index = np.unique(keys >> 1, return_inverse=True)
        bits = (scores & (2**31 - 1)).astype(np.int32)
        ends = (each.view(np.float32) for each in (bits, bits | (2**self._dropped_bits - 1)))
        return Cuts(scores >> 31, *ends, *(np.bincount(index, weights * (side & 1)) for side in (keys, ~keys)))

    def _added_up(self, keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distinct, index = np.unique(keys & ~(2 ** (self._dropped_bits + 1) - 2), return_inverse=True)
        return distinct, np.bincount(index, weights)

    def _merged(self) -> tuple[np.ndarray, np.ndarray]:
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        ordered = np.sort(keys) if len(keys) > self._limit else keys[:0]
        while np.count_nonzero(np.diff(ordered >> (self._dropped_bits + 1))) >= self._limit:
            self._dropped_bits += 1
        return self._added_up(keys, counts)
