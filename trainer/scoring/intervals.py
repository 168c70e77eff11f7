"""How sure a difference between two models' scores is, where their labels may err together."""

import math
from collections.abc import Callable

import numpy as np
import scipy.stats

from transforms.heads.scores import ForecastScore
from transforms.job.definition import Job
from transforms.statistics.marks import Marks

Interval = tuple[float, float]
Differences = Callable[[np.ndarray], dict[str, float]]
"""By metric, over the labels that a mask keeps."""

_CONFIDENCE = 0.95
_FOLDS, _FEWEST_STRETCHES, _FEWEST_SEQUENCES = 20, 5, 10
_UNANIMOUS = 8
"""So many folds agree by chance less than once in a hundred times."""


def dealt(hashes: np.ndarray) -> np.ndarray:
    """A fold for each label, which is the same for equal hashes."""
    return np.unique(hashes, return_inverse=True)[1] % _FOLDS


def dependent_folds(job: Job, marks: Marks) -> list[np.ndarray]:
    """Each gives one fold to labels that may err together: those of a group, a sequence or a stretch of time."""
    found = []
    if marks.group.any():
        found.append(dealt(np.where(marks.group, marks.group, marks.example)))
    if len(np.unique(marks.sequence)) >= _FEWEST_SEQUENCES:
        found.append(dealt(marks.sequence))
    times, ranks = np.unique(marks.time, return_inverse=True)
    if len(times) >= _FEWEST_STRETCHES:
        # A stretch is longer than the rows that a window shares with the next ones.
        share = (job.window.stride or job.window.length) / (job.window.length + job.reach) if job.window else 1
        stretches = int(np.clip(len(times) * min(share, 1), _FEWEST_STRETCHES, _FOLDS))
        found.append(ranks * stretches // len(times))
    return found


def jackknife(differences: Differences, whole: dict[str, float], folds: np.ndarray) -> dict[str, Interval]:
    """Around the `whole` differences, by leaving out each fold. A metric that this leaves undefined has none."""
    if (count := len(numbers := np.unique(folds))) < 2:
        return {}
    factor = scipy.stats.t.ppf((1 + _CONFIDENCE) / 2, count - 1) * math.sqrt(count - 1)
    without_one = [differences(folds != number) for number in numbers]
    with np.errstate(all="ignore"):
        margins = {name: factor * np.std([each[name] for each in without_one]) for name in whole}
        found = {name: (whole[name] - margin, whole[name] + margin) for name, margin in margins.items()}
    # One huge error makes that very wide, even where every fold agrees.
    if count >= _UNANIMOUS and (errors := [name for name in whole if name in ForecastScore.errors]):
        of_one = [differences(folds == number) for number in numbers]
        for name in errors:
            own = np.array([each[name] for each in of_one])
            found[name] = np.fmax(found[name][0], own.min()), np.fmin(found[name][1], own.max())
    return {name: ends for name, ends in found.items() if np.isfinite(ends).all()}
