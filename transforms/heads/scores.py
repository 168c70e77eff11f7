"""Labels beside predictions, in the three forms that are scored and plotted, and the metrics of each form."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from transforms.heads.curves import Curves

NO_LABEL, LABELLED = 0, 1
"""Values of a row's status. Each label in the row that training never saw adds one to `LABELLED`."""


class Answered(NamedTuple):
    """One head's stored values, beside what a model has made of their rows."""

    label: np.ndarray
    status: np.ndarray
    prediction: np.ndarray
    weight: np.ndarray
    spreads: np.ndarray
    guesses: np.ndarray
    """These two where the head looks ahead, and else empty: of each label's series, and of each baseline."""

    def only(self, chosen: np.ndarray) -> "Answered":
        return Answered(*(each[chosen] for each in self))

    def labelled(self) -> "Answered":
        return self.only(self.status != NO_LABEL)


class YesOrNo(NamedTuple):
    """Whether each class applies, its predicted probability, and the model's answer. All are `[rows, classes]`."""

    true: np.ndarray
    chance: np.ndarray
    guessed: np.ndarray
    weight: np.ndarray
    unseen: float
    """The weight of the further labels that training never saw. They count as wrong."""


class OneOfMany(NamedTuple):
    """Each row's class, and the probabilities as `[rows, classes]`. The id `classes` is for an unseen label."""

    true: np.ndarray
    chances: np.ndarray
    weight: np.ndarray


class Amounts(NamedTuple):
    """Numbers in the data's own units, as `[rows, size]`. A missing element of `true` is NaN."""

    true: np.ndarray
    predicted: np.ndarray
    weight: np.ndarray
    band: np.ndarray
    """`[rows, size, quantiles]`."""
    spreads: np.ndarray
    """`[rows, 2, size]`, or empty: each series' standard deviation, and its mean absolute change over a season."""


Outcomes = YesOrNo | OneOfMany | Amounts


class Score(abc.ABC):
    """Adds up metrics batch by batch, in bounded memory."""

    errors: ClassVar[tuple[str, ...]] = ()
    """The metrics for which lower is better. The others are shares from 0 to 1, or are not compared."""
    judged_by: ClassVar[tuple[str, ...]]
    """The report warns unless one of these metrics beats the baseline."""
    compared_by: ClassVar[tuple[str, ...]]
    """By which one model is worse than another, the main one first. No threshold changes them."""
    importance_by: ClassVar[str]
    """The metric by which the report ranks features."""

    @abc.abstractmethod
    def __init__(self, size: int) -> None:
        """`size` is the width of the head's output."""

    @abc.abstractmethod
    def add(self, batch: Any) -> None:
        """Takes what the head's `outcomes` gives."""

    @abc.abstractmethod
    def result(self) -> dict[str, float | None]:
        """None for a metric that the rows leave undefined."""


class _YesOrNoScore(Score):
    """Precision and recall pool the classes, and the areas under the curves are means over them."""

    judged_by = compared_by = ("auc",)

    def __init__(self, size: int) -> None:
        self._found = self._flagged = self._positives = 0.0
        self._curves = Curves(size)

    def add(self, batch: YesOrNo) -> None:
        self._found += (batch.true & batch.guessed).sum(axis=1) @ batch.weight
        self._flagged += batch.guessed.sum(axis=1) @ batch.weight
        self._positives += batch.true.sum(axis=1) @ batch.weight
        self._curves.add(batch.true, batch.chance, batch.weight)

    def result(self) -> dict[str, float | None]:
        return {
            "auc": (cuts := self._curves.cuts()).mean_area(),
            "precision": _ratio(self._found, self._flagged),
            "recall": _ratio(self._found, self._positives),
            "average_precision": cuts.average_precision(),
        }


class BinaryScore(_YesOrNoScore):
    importance_by = "auc"

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._right = self._rows = 0.0

    def add(self, batch: YesOrNo) -> None:
        super().add(batch)
        self._right += (batch.guessed == batch.true)[:, 0] @ batch.weight
        self._rows += batch.weight.sum() + batch.unseen

    def result(self) -> dict[str, float | None]:
        return {"accuracy": _ratio(self._right, self._rows)} | super().result()


class MulticlassScore(Score):
    judged_by, compared_by, importance_by = ("accuracy",), ("accuracy", "macro_f1"), "accuracy"

    def __init__(self, size: int) -> None:
        self._true, self._guessed, self._right = np.zeros((3, size + 1))
        self._curve = Curves(1) if size == 2 else None

    def add(self, batch: OneOfMany) -> None:
        true, guessed = batch.true, batch.chances.argmax(axis=-1)
        for counts, ids, counted in (
            (self._true, true, 1),
            (self._guessed, guessed, 1),
            (self._right, true, true == guessed),
        ):
            counts += np.bincount(ids, batch.weight * counted, len(counts))
        if self._curve:
            self._curve.add(true[:, None] == 1, batch.chances[:, 1:], batch.weight * (true < 2))

    def result(self) -> dict[str, float | None]:
        involved = self._true + self._guessed
        f1 = 2 * self._right[involved > 0] / involved[involved > 0]
        found = {"accuracy": _ratio(self._right.sum(), self._true.sum()), "macro_f1": _ratio(f1.sum(), len(f1))}
        return found | ({"auc": self._curve.cuts().mean_area()} if self._curve else {})


class MultilabelScore(_YesOrNoScore):
    importance_by = "micro_f1"

    def add(self, batch: YesOrNo) -> None:
        super().add(batch)
        self._positives += batch.unseen

    def result(self) -> dict[str, float | None]:
        found = super().result()
        return {"auc": found["auc"], "micro_f1": _ratio(2 * self._found, self._flagged + self._positives)} | found


class RegressionScore(Score):
    """For a vector, errors are pooled over its elements, and each element's spread is about its own mean."""

    importance_by = "mae"
    errors: ClassVar[tuple[str, ...]] = ("mae", "rmse")
    judged_by = compared_by = errors

    def __init__(self, size: int) -> None:
        self._absolute = self._squared = 0.0
        self._centre, self._sums = np.full(size, np.nan), np.zeros((3, size))
        """A label of each element; and the sums of the weights, of the labels' distances from it, and their squares."""

    def add(self, batch: Amounts) -> None:
        is_gap = np.isnan(batch.true)
        errors = np.where(is_gap, 0, batch.predicted - batch.true)
        self._absolute += float(batch.weight @ np.abs(errors).sum(axis=1))
        self._squared += float(batch.weight @ np.square(errors).sum(axis=1))
        self._centre = np.where(np.isnan(self._centre), np.fmin.reduce(batch.true, initial=np.nan), self._centre)
        apart = np.where(is_gap, 0, batch.true - self._centre)
        self._sums += [batch.weight @ each for each in (~is_gap, apart, np.square(apart))]

    def result(self) -> dict[str, float | None]:
        counts, firsts, seconds = self._sums[:, self._sums[0] > 0]
        spread = float(np.sum(seconds - np.square(firsts) / counts))
        squared, unexplained = _ratio(self._squared, counts.sum()), _ratio(self._squared, spread)
        return {
            "mae": _ratio(self._absolute, counts.sum()),
            "rmse": None if squared is None else squared**0.5,
            "r2": None if unexplained is None else 1 - unexplained,
        }


class ForecastScore(RegressionScore):
    """With the metrics of series, of quantiles, or of both. A series that never varied in training has no scale."""

    errors = (*RegressionScore.errors, "scaled_mse", "mase", "pinball")

    def __init__(self, size: int, has_spreads: bool, quantiles: Sequence[float]) -> None:
        super().__init__(size)
        self._levels = np.array(quantiles)
        names = ["scaled_mse", "mase"] * has_spreads + ["pinball", "coverage"][: len(quantiles)]
        self._means = {name: np.zeros(2) for name in names}

    def add(self, batch: Amounts) -> None:
        super().add(batch)
        found, is_known, errors = dict[str, np.ndarray](), ~np.isnan(batch.true), np.abs(batch.predicted - batch.true)
        if "mase" in self._means:
            scaled = errors[:, None] / np.where(batch.spreads > 0, batch.spreads, np.nan)
            found |= {"scaled_mse": np.square(scaled[:, 0]), "mase": scaled[:, 1]}
        if len(self._levels):
            above = batch.true[..., None] - batch.band
            found["pinball"] = np.maximum(self._levels * above, (self._levels - 1) * above).mean(axis=-1)
            found["coverage"] = np.where(is_known, (above[..., 0] >= 0) & (above[..., -1] <= 0), np.nan)
        for name, sums in self._means.items():
            sums += [batch.weight @ each.sum(axis=1) for each in (np.nan_to_num(found[name]), ~np.isnan(found[name]))]

    def result(self) -> dict[str, float | None]:
        return super().result() | {name: _ratio(*sums) for name, sums in self._means.items()}


def error_in(metric: str, value: Any) -> float:
    """A built-in metric as a figure of which less is better."""
    return float(value if metric in ForecastScore.errors else -value)


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
