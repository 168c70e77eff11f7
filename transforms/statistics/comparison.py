"""Tells whether a column's values differ from those in training, by more than chance and by enough to matter."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from fullpass_common.errors import quoted
from fullpass_common.terminal.text import figure, percent
from transforms.statistics.measures import Axis
from transforms.statistics.profiles import COUNTED_IDS, Profile

FALSE_ALARMS = 0.001
"""How often, at most, a fresh sample of the same data is said to differ in any column."""
_TESTS_OF_A_COLUMN = 5
_SHIFT = 0.1
_SHIFT_IN_SCALE = 0.04
_RARE_SHARE = 0.02
_CHANNEL_SHIFT = 0.5
_YEAR = 365.25 * 86_400


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str
    message: str


@dataclasses.dataclass(frozen=True)
class Comparison:
    training: Profile
    new: Profile
    axis: Axis | None
    names: Sequence[str]
    columns: int
    """How many are compared, which share the false alarms among them."""
    usually_unseen: float = 0
    """The share of values with no id that a fresh sample of the same data has."""

    @property
    def _level(self) -> float:
        return FALSE_ALARMS / (_TESTS_OF_A_COLUMN * self.columns)

    @property
    def shift(self) -> float | None:
        """From 0 to 1: the share of rows that would have to move for the two to be alike."""
        if not (self.training.present and self.new.present):
            return None
        if self.axis:
            return _largest_gap(self.training.histogram, self.new.histogram)
        then, now = self._pooled_tallies()
        return float(np.abs(then / max(then.sum(), 1e-9) - now / max(now.sum(), 1e-9)).sum() / 2)

    def missing_differs(self) -> bool:
        return self._shares_differ(self.training.missing, self.training.rows, self.new.missing, self.new.rows)

    def findings(self) -> list[Finding]:
        then, now = self.training, self.new
        found = []
        if self.missing_differs():
            shares = f"{percent(now.missing / now.rows)} of the rows, against {percent(then.missing / then.rows)}"
            found.append(Finding("missing", f"it is missing in {shares} in training"))
        if not (then.present and now.present):
            return found
        usual, unseen = max(self.usually_unseen, then.unseen_share), now.unseen_share
        if unseen > usual and self._shares_differ(
            usual * then.present, then.present, unseen * now.present, now.present
        ):
            shares = f"{percent(unseen)} of its values are unknown to the model, where {percent(usual)} is usual"
            return [*found, Finding("unseen", shares)]
        return [*found, *itertools.islice(self._shifts(), 1)]

    def _shifts(self) -> Iterator[Finding]:
        if self.axis:
            yield from self._shifted_time(self.axis) if self.axis.is_time else self._shifted_values(self.axis)
        if self.training.tally.sum() and self.new.tally.sum():
            yield from self._shifted_ids()
        if len(self.training.channel_sums):
            yield from self._shifted_channels()

    def _shifted_time(self, axis: Axis) -> Iterator[Finding]:
        """New rows are later as a matter of course."""
        (then, spread), (now, _) = self.training.mean_and_std(axis), self.new.mean_and_std(axis)
        if abs(now - then) > 10 * max(spread, _YEAR):
            years = (1970 + int(mean // _YEAR) for mean in (now, then))
            yield Finding("scale", "its times lie around the year {}, against {} in training".format(*years))

    def _shifted_values(self, axis: Axis) -> Iterator[Finding]:
        then, now = self.training.histogram, self.new.histogram
        factor = self._factor() if len(axis.bars) else None
        # A column of mostly zeros shows a change only in its other values.
        others = np.arange(len(then)) != then.argmax()
        pairs = [(then, now), *([(then * others, now * others)] if then.max() > 0.3 * then.sum() else [])]
        has_shifted = any(self._curves_differ(*pair, _SHIFT_IN_SCALE if factor else _SHIFT) for pair in pairs)
        first, last = np.flatnonzero(then)[[0, -1]]
        outside = now.sum() - now[first : last + 1].sum()
        is_outside = outside / now.sum() > 2 / then.sum() and self._shares_differ(2, then.sum(), outside, now.sum())
        means = [figure(profile.mean_and_std(axis)[0]) for profile in (self.new, self.training)]
        what = "its mean" if axis.title == "value" else f"the average {axis.title}"
        compared = f"{what} is {means[0]}, against {means[1]} in training"
        if factor and (has_shifted or is_outside):
            size = f"{figure(factor, 2)} times as large" if factor > 1 else f"1/{figure(1 / factor, 2)} of their size"
            yield Finding("scale", f"its values are about {size}: {compared}")
        elif is_outside:
            yield Finding(
                "shift", f"{percent(outside / now.sum())} of its values lie outside the training range: {compared}"
            )
        elif has_shifted:
            spreads = [figure(profile.mean_and_std(axis)[1]) for profile in (self.new, self.training)]
            yield Finding("shift", f"it has shifted: {compared}, and its spread {spreads[0]}, against {spreads[1]}")

    def _factor(self) -> float | None:
        """A change of unit moves the mean of the logarithms, and leaves their spread as it is."""
        (then, then_spread), (now, now_spread) = self.training.log_mean_and_std(), self.new.log_mean_and_std()
        slack = 1.2 + 3 / math.sqrt(self.new.present)
        is_scaled = then_spread > 0 and 1 / slack < now_spread / then_spread < slack
        return math.exp(now - then) if is_scaled and 0.2 < abs(now - then) < 700 else None

    def _curves_differ(self, then: np.ndarray, now: np.ndarray, least: float) -> bool:
        """The Kolmogorov-Smirnov test."""
        if not (then.sum() and now.sum()):
            return False
        by_chance = math.sqrt(math.log(2 / self._level) / 2 * (1 / then.sum() + 1 / now.sum()))
        return _largest_gap(then, now) > max(by_chance, least)

    def _shifted_ids(self) -> Iterator[Finding]:
        from scipy.special import chdtrc

        then, now = (tally[1 : COUNTED_IDS + 1] for tally in self._tallies())
        if not len(then):
            return
        rows, new_rows = self.training.present, self.new.present
        most = int(np.abs(then / rows - now / new_rows).argmax())
        has_shifted = abs(then[most] / rows - now[most] / new_rows) > _SHIFT and self._shares_differ(
            then[most], rows, now[most], new_rows, choices=len(then)
        )
        pooled, new_pooled = self._pooled_tallies()
        variances = (pooled + new_pooled) / (rows + new_rows) * (1 / rows + 1 / new_rows)
        gaps = np.abs(pooled / rows - new_pooled / new_rows)
        chance = chdtrc(max(len(gaps) - 1, 1), (gaps**2 / np.maximum(variances, 1e-300)).sum())
        # Chance alone leaves gaps of about 0.8 standard deviations.
        if has_shifted or (chance < self._level and (gaps - 0.8 * np.sqrt(variances)).sum() / 2 > _SHIFT):
            shares = f"{percent(now[most] / new_rows)}, against {percent(then[most] / rows)} in training"
            yield Finding("shift", f"its mix has changed: {quoted(self.names[most])} makes up {shares}")

    def _tallies(self) -> list[np.ndarray]:
        """Each row counts once, since the items of one list or text are not independent."""
        longest = max(len(self.training.tally), len(self.new.tally))
        return [each.tally_of(longest) * each.present / max(each.tally.sum(), 1) for each in (self.training, self.new)]

    def _pooled_tallies(self) -> list[np.ndarray]:
        """With all values that are too rare to compare, or have no id, counted as one."""
        then, now = self._tallies()
        is_common = then * min(self.new.present / self.training.present, 1) >= 10
        is_common[0] = is_common[COUNTED_IDS + 1 :] = False
        return [np.append(tally[is_common], tally[~is_common].sum()) for tally in (then, now)]

    def _shifted_channels(self) -> Iterator[Finding]:
        from scipy.special import stdtrit

        (then, spread), (now, new_spread) = self.training.channel_means_and_stds(), self.new.channel_means_and_stds()
        fewest = min(self.training.present, self.new.present)
        errors = np.maximum(spread, new_spread) * math.sqrt(1 / self.training.present + 1 / self.new.present)
        by_chance = -stdtrit(max(fewest - 1, 1), self._level / len(then) / 2) * errors
        gaps = np.where((spread > 0) & (abs(now - then) > by_chance), abs(now - then) / np.maximum(spread, 1e-30), 0)
        if gaps.max() > _CHANNEL_SHIFT:
            where = f"element {gaps.argmax()} of its last axis, counting from 0"
            yield Finding("shift", f"{where}, has shifted by {figure(gaps.max(), 2)} standard deviations")

    def _shares_differ(self, then: float, of_then: int, now: float, of_now: int, choices: int = 1) -> bool:
        """By Fisher's exact test, where the shares lie far enough apart."""
        low, high = sorted([then / max(of_then, 1), now / max(of_now, 1)])
        if not (of_then and of_now) or high - low < min(max(_RARE_SHARE, low / 2), _SHIFT):
            return False
        from scipy.stats import hypergeom

        then, now = min(round(then), of_then), round(now)
        draws = hypergeom(of_then + of_now, then + now, of_now)
        tail = draws.sf(now - 1) if now / of_now > then / of_then else draws.cdf(now)
        return bool(2 * tail * choices < self._level)


def usually_unseen(training: Profile, counts: Sequence[int]) -> float:
    """The share of values that would have no id if each, in turn, were left out of training. `counts` are those of the
    vocabulary."""
    fewest = min(counts, default=0)
    on_the_edge = fewest == 1 or (training.unseen_share > 0 and fewest <= 10)
    at_risk = sum(count for count in counts if count == fewest) if on_the_edge else 0
    return training.unseen_share + at_risk / max(training.tally.sum(), 1)


def _largest_gap(then: np.ndarray, now: np.ndarray) -> float:
    return float(np.abs(np.cumsum(then) / then.sum() - np.cumsum(now) / now.sum()).max())
