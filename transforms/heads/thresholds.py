"""A head's `threshold`: the probability above which a class applies, and how a goal for it is met."""

import contextlib
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from fullpass_common.errors import DataError, quoted
from transforms.heads.curves import Curves
from transforms.heads.scores import YesOrNo
from transforms.options import Options, refuse
from transforms.statistics.stats import Stats

_USUAL = 0.5
_FEWEST_FLAGGED = 10
"""The precision of fewer rows says nothing of the next ones."""
_ROUNDING = 1e-12

_Goal = Annotated[float, pydantic.Field(gt=0, le=1)]


class Goal(Options):
    precision: _Goal | None = None
    recall: _Goal | None = None


def _one_form(given: Any, check: pydantic.ValidatorFunctionWrapHandler) -> Any:
    found = Goal()
    with contextlib.suppress(pydantic.ValidationError):
        found = check(given)
    if isinstance(found, Goal) and (found.precision is None) == (found.recall is None):
        cure = "Give a number between 0 and 1, {precision: 0.7}, {recall: 0.9} or f1"
        refuse(f"{quoted(given)} is no threshold. {cure}.")
    return found


Threshold = Annotated[
    Annotated[float, pydantic.Field(gt=0, lt=1)] | Literal["f1"] | Goal, pydantic.WrapValidator(_one_form)
]


def threshold_in(stats: Stats) -> float:
    return stats.get("threshold", _USUAL)


def applies(chances: Any, stats: Stats) -> Any:
    """For an array or a tensor, in the precision of the export."""
    return chances > np.float32(threshold_in(stats))


class OutOfReachError(DataError):
    """No threshold meets a goal. Its arguments are the cause and the cure."""

    def __str__(self) -> str:
        return "{}. {}.".format(*self.args)


class ThresholdSearch:
    """One threshold serves all classes of a head, so their labels are pooled."""

    def __init__(self) -> None:
        self._curve, self._labels, self._unseen = Curves(1), 0, 0.0

    def add(self, batch: YesOrNo) -> None:
        classes = batch.true.shape[1]
        self._curve.add(batch.true.reshape(-1, 1), batch.chance.reshape(-1, 1), np.repeat(batch.weight, classes))
        self._labels += np.count_nonzero(batch.weight) * classes
        self._unseen += batch.unseen * (classes > 1)

    def meeting(self, goal: Goal | str, key: str) -> float:
        """Of those that meet a goal for precision or recall, the one that is best by the other."""
        cuts = self._curve.cuts()
        if not cuts.positives.any():
            raise DataError(f"{key}: no validation row has a positive label to choose it by. Give a number instead.")
        found, flagged = cuts.from_here_up(cuts.positives), cuts.from_here_up(cuts.positives + cuts.negatives)
        precision, recall = cuts.precisions(), found / (found[0] + self._unseen)

        def threshold(cut: int) -> float:
            return _between(float(cuts.highest[cut - 1]) if cut else 0.0, float(cuts.lowest[cut]))

        if not isinstance(goal, Goal):
            return threshold(int(np.argmax(found / (flagged + found[0] + self._unseen))))
        if goal.precision:
            is_enough = flagged >= min(_FEWEST_FLAGGED * flagged[0] / self._labels, found[0] / 2) * (1 - _ROUNDING)
            name, wanted, reached, other = "precision", goal.precision, precision * is_enough, recall
        else:
            name, wanted, reached, other = "recall", goal.recall or 0, recall, precision
        if (is_met := reached >= wanted - _ROUNDING).any():
            best = np.flatnonzero(is_met & (other >= other[is_met].max() - _ROUNDING))
            return threshold(best[np.argmax(reached[best])])
        cut = int(np.argmax(reached))
        # Rounded down, so that the figure can be asked for.
        best_one = f"a precision of {_floor(precision[cut])} and a recall of {_floor(recall[cut])}"
        cause = f"no threshold gives a {name} of {wanted:g} on the validation split"
        raise OutOfReachError(f"{key}: {cause}. The best gives {best_one}", f"Ask for that {name} or less")


def _floor(share: float) -> str:
    return f"{np.floor(share * 1000 + _ROUNDING) / 1000:g}"


def _between(below: float, above: float) -> float:
    """A short decimal, well clear of both, so that no rounding of a probability can cross it."""
    if not above:
        return -1.0
    middles = (float(f"{(below + above) / 2:.{digits}g}") for digits in range(1, 10))
    clear = (each for each in middles if min(each - below, above - each) >= (above - below) / 4)
    return next((each for each in clear if np.float32(each) < np.float32(above)), below)
