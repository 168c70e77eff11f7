"""The metrics of each kind of head, added up batch by batch in bounded memory."""

import abc
from typing import Any

import numpy as np

from transforms.column import Stats
from transforms.heads.base import LABELLED
from transforms.statistics.summaries import Moments

_MAX_DISTINCT_SCORES = 2**21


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
        self._curve = RocCurve(_MAX_DISTINCT_SCORES)

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        known = (status == LABELLED) & (label[:, 0] != 0.5)
        positive, chance = label[known, 0] > 0.5, prediction[known, 0]
        self._right += int(((chance > 0.5) == positive).sum())
        self._rows += int(known.sum() + (status > LABELLED).sum())
        self._curve.add(positive, chance)

    def result(self) -> dict[str, float | None]:
        return {"accuracy": _ratio(self._right, self._rows), "auc": self._curve.area()}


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
        self._curves = [RocCurve(max(_MAX_DISTINCT_SCORES // stats["size"], 1024)) for _ in range(stats["size"])]

    def add(self, label: np.ndarray, prediction: np.ndarray, status: np.ndarray) -> None:
        true, guessed = label > 0.5, prediction > 0.5
        self._right += int((true & guessed).sum())
        self._involved += int(true.sum() + guessed.sum() + (status - LABELLED).sum())
        for curve, positive, chance in zip(self._curves, true.T, prediction.T, strict=True):
            curve.add(positive, chance)

    def result(self) -> dict[str, float | None]:
        areas = [area for curve in self._curves if (area := curve.area()) is not None]
        return {"auc": _ratio(sum(areas), len(areas)), "micro_f1": _ratio(2 * self._right, self._involved)}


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


class RocCurve:
    """Exact up to `limit` distinct scores. Past that, scores lose their last bits until they fit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._dropped_bits = 0
        self._parts: list[np.ndarray] = []  # each has the rows: score, negatives, positives

    def add(self, positive: np.ndarray, chance: np.ndarray) -> None:
        # The bits of a positive float sort as the float does.
        bits = np.clip(chance.astype(np.float32), 0, 1).view(np.int32).astype(np.int64)
        self._parts.append(np.stack([bits, ~positive, positive]))
        if sum(part.shape[1] for part in self._parts) > 2 * self._limit:
            self._parts = [self._by_score()]

    def area(self) -> float | None:
        if not self._parts:
            return None
        _, negatives, positives = self._by_score().astype(np.float64)
        return _ratio(positives @ (np.cumsum(negatives) - negatives / 2), positives.sum() * negatives.sum())

    def _by_score(self) -> np.ndarray:
        bits, negatives, positives = np.hstack(self._parts)
        while True:
            scores, index = np.unique(bits >> self._dropped_bits << self._dropped_bits, return_inverse=True)
            if len(scores) <= self._limit:
                return np.stack([scores, np.bincount(index, negatives), np.bincount(index, positives)]).astype(np.int64)
            self._dropped_bits += 1


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
