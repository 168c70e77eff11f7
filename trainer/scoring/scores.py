"""The metrics of each kind of head, added up batch by batch in bounded memory."""

import abc
from typing import Any

import numpy as np

from transforms.column import Stats
from transforms.heads.base import LABELLED
from transforms.statistics.summaries import Moments

_MAX_DISTINCT_SCORES = 2**21
_SCORES_OF_A_CLASS = 128


class Score(abc.ABC):
    """Compares predictions with the labels of rows that have one."""

    def __init__(self, head: Any, stats: Stats) -> None:
        self.head, self.stats = head, stats

    @abc.abstractmethod
    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None: ...

    @abc.abstractmethod
    def result(self) -> dict[str, float | None]:
        """None for a metric that the rows leave undefined."""


class BinaryScore(Score):
    def __init__(self, head: Any, stats: Stats) -> None:
        super().__init__(head, stats)
        self._right = self._rows = 0
        self._curve = RocCurves(1)

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        known = (status == LABELLED) & (label[:, 0] != 0.5)
        positive, chance = label[known, 0] > 0.5, prediction[known, 0]
        self._right += int(((chance > 0.5) == positive).sum())
        self._rows += int(known.sum() + (status > LABELLED).sum())
        self._curve.add(positive[:, None], chance[:, None])

    def result(self) -> dict[str, float | None]:
        return {"accuracy": _ratio(self._right, self._rows), "auc": self._curve.mean_area()}


class MulticlassScore(Score):
    def __init__(self, head: Any, stats: Stats) -> None:
        super().__init__(head, stats)
        # The last place is for all labels that training never saw.
        self._true, self._guessed, self._right = np.zeros((3, stats["size"] + 1), np.int64)

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        true = np.where(status == LABELLED, self.head.class_ids(label), self.stats["size"])
        guessed = prediction.argmax(axis=-1)
        for counts, ids in ((self._true, true), (self._guessed, guessed), (self._right, true[true == guessed])):
            counts += np.bincount(ids, minlength=len(counts))

    def result(self) -> dict[str, float | None]:
        involved = self._true + self._guessed
        f1 = 2 * self._right[involved > 0] / involved[involved > 0]
        return {"accuracy": _ratio(self._right.sum(), self._true.sum()), "macro_f1": _ratio(f1.sum(), len(f1))}


class MultilabelScore(Score):
    def __init__(self, head: Any, stats: Stats) -> None:
        super().__init__(head, stats)
        self._right = self._involved = 0
        self._curves = RocCurves(stats["size"])

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        true, guessed = label > 0.5, prediction > 0.5
        self._right += int((true & guessed).sum())
        self._involved += int(true.sum() + guessed.sum() + (status - LABELLED).sum())
        self._curves.add(true, prediction)

    def result(self) -> dict[str, float | None]:
        return {"auc": self._curves.mean_area(), "micro_f1": _ratio(2 * self._right, self._involved)}


class RegressionScore(Score):
    """For a vector, errors are pooled over its elements, and each element's spread is about its own mean."""

    def __init__(self, head: Any, stats: Stats) -> None:
        super().__init__(head, stats)
        self._absolute = self._squared = 0.0
        self._labels = Moments.of(np.empty((0, stats["size"])))

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        true = np.where(self.head.present(label), self.head.in_own_units(label, self.stats), np.nan)
        errors = (self.head.in_own_units(prediction, self.stats).numpy() - true)[~np.isnan(true)]
        self._absolute += float(np.abs(errors).sum())
        self._squared += float(np.square(errors).sum())
        self._labels = Moments.merge([self._labels, Moments.of(true)])

    def result(self) -> dict[str, float | None]:
        counts = self._labels.count
        spread = float(counts @ np.square(self._labels.describe([-1])["std"]))
        squared, unexplained = _ratio(self._squared, counts.sum()), _ratio(self._squared, spread)
        return {
            "mae": _ratio(self._absolute, counts.sum()),
            "rmse": None if squared is None else squared**0.5,
            "r2": None if unexplained is None else 1 - unexplained,
        }


SCORES: dict[str, type[Score]] = {
    "binary": BinaryScore,
    "multiclass": MulticlassScore,
    "multilabel": MultilabelScore,
    "regression": RegressionScore,
}


class RocCurves:
    """One for each class. Exact up to a number of distinct scores; past that, scores lose their last bits to fit."""

    def __init__(self, classes: int) -> None:
        self._limit = max(_MAX_DISTINCT_SCORES, _SCORES_OF_A_CLASS * classes)
        self._dropped_bits = 0
        self._parts: list[np.ndarray] = []  # each has the rows: keys, counts

    def add(self, positive: np.ndarray, chance: np.ndarray) -> None:
        """Of shape `[rows, classes]`. A key holds the class, the score and the truth, and sorts by them."""
        # The bits of a positive float sort as the float does.
        bits = np.abs(np.clip(chance.astype(np.float32), 0, 1)).view(np.int32).astype(np.int64)
        keys = np.arange(chance.shape[1]) << 32 | bits << 1 | positive
        self._parts.append(np.stack(np.unique(self._rounded(keys), return_counts=True)))
        if sum(part.shape[1] for part in self._parts) > 2 * self._limit:
            self._parts = [self._merged()]

    def mean_area(self) -> float | None:
        """Over the classes that have both positive and negative rows."""
        if not self._parts:
            return None
        keys, counts = self._merged()
        classes, positives, negatives = keys >> 32, counts * (keys & 1), counts * (~keys & 1)
        all_positives, all_negatives = np.bincount(classes, positives), np.bincount(classes, negatives)
        below = np.cumsum(negatives) - (np.cumsum(all_negatives) - all_negatives)[classes]
        tied = np.roll(negatives, 1) * (np.roll(keys, 1) == keys - 1)
        wins, pairs = np.bincount(classes, positives * (below - tied / 2)), all_positives * all_negatives
        return _ratio((wins[pairs > 0] / pairs[pairs > 0]).sum(), np.count_nonzero(pairs))

    def _rounded(self, keys: np.ndarray) -> np.ndarray:
        return keys & ~(2 ** (self._dropped_bits + 1) - 2)

    def _merged(self) -> np.ndarray:
        keys, counts = np.hstack(self._parts)
        ordered = np.sort(keys)
        while np.count_nonzero(np.diff(ordered >> (self._dropped_bits + 1))) >= self._limit:
            self._dropped_bits += 1
        distinct, index = np.unique(self._rounded(keys), return_inverse=True)
        return np.stack([distinct, np.bincount(index, counts).astype(np.int64)])


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
