"""Which of two models is better at one head, and whether that matters."""

import functools
import math
from typing import Any

import numpy as np

from trainer.scoring.evaluation import finite
from trainer.scoring.intervals import Interval, dealt, dependent_folds, jackknife
from trainer.scoring.pairs import Contender, Labels
from transforms.column import UNSEEN
from transforms.heads.base import Head
from transforms.heads.scores import LABELLED, Answered, ForecastScore, error_in
from transforms.statistics.stats import Stats

Figures = dict[str, Any]
"""One metric's `a`, `b`, `difference` and `interval`."""

_MATERIAL_SHARE, _GROSS_SHARE, _MATERIAL_GAP = 0.05, 0.5, 0.01
_CHECKED_LABELS = 20_000


class HeadPair:
    """One head's labels, with the answers of both in the same order."""

    def __init__(self, name: str, a: Contender, b: Contender, first: Labels, second: Labels) -> None:
        self._name, self._contenders, self.labels = name, (a, b), (first, second)
        self.ids, self.examples = second.ids, second.marks.example
        self._heads: list[Head] = [each.transform.job.heads[name] for each in (a, b)]
        self._stats: list[Stats] = [each.transform.manifest["heads"][name] for each in (a, b)]
        self._rows: list[Answered] = [first.answered._replace(weight=second.answered.weight), second.answered]
        if all(head.has_classes and not head.has_one_class_a_row for head in self._heads):
            self._keep_shared_classes()

    def _keep_shared_classes(self) -> None:
        """Or a new class that is hard would lower the mean of the model that has it."""
        first, second = (stats["classes"] for stats in self._stats)
        if first == second:
            return
        shared, *columns = np.intersect1d(first, second, return_indices=True)
        self._stats = [stats | {"classes": shared.tolist(), "size": len(shared)} for stats in self._stats]
        self._rows = [
            rows._replace(
                label=rows.label[:, own], status=rows.status.clip(max=LABELLED), prediction=rows.prediction[:, own]
            )
            for rows, own in zip(self._rows, columns, strict=True)
        ]

    def only(self, kept: np.ndarray) -> "HeadPair":
        return HeadPair(self._name, *self._contenders, *(each.only(kept) for each in self.labels))

    def has_same_labels(self) -> bool:
        """Classes may have other names, and one model may not know them all."""
        if self._heads[0].type != self._heads[1].type or not self._stats[0]["size"]:
            return False
        first, second = (
            head.labels(
                {head.label_key: rows.label[:_CHECKED_LABELS], head.status_key: rows.status[:_CHECKED_LABELS]}, stats
            )
            for head, rows, stats in zip(self._heads, self._rows, self._stats, strict=True)
        )
        if not self._heads[1].has_classes:
            rounding = 1e-4 * max(np.max(stats["std"]) for stats in self._stats)
            return first.shape == second.shape and np.allclose(first, second, 1e-4, rounding, equal_nan=True)
        names = {pair for pair in zip(first, second, strict=True) if UNSEEN not in "".join(pair)}
        return len(names) == len({name for name, _ in names}) == len({name for _, name in names})

    def outcome(self) -> dict[str, Any]:
        """The head's part of a comparison."""
        metrics, compared_by = self._metrics(), self._heads[1].score.compared_by
        verdicts = {name: _verdict(name, metrics[name]) for name in compared_by}
        clear = {name: verdict for name, verdict in verdicts.items() if verdict != "unclear"}
        material = [] if "better" in clear.values() else [n for n in compared_by if self._is_material(n, metrics[n])]
        return {
            "metric": compared_by[0],
            **metrics[compared_by[0]],
            "verdict": "mixed" if len({*clear.values()}) > 1 else next(iter(clear.values()), "unclear"),
            "decided_by": [*material, *clear, *compared_by][0],
            "is_material": bool(material),
            "labelled": len(self.ids),
            "metrics": metrics,
        }

    def _metrics(self) -> dict[str, Figures]:
        """Each with the widest of its intervals."""
        first, second = self._whole_scores
        found: dict[str, Figures] = {}
        intervals = [jackknife(self._differences, self._whole, folds) for folds in self._divisions()]
        for name, difference in self._whole.items():
            # One group, or one stretch that has all the positives, says nothing of how they differ.
            ends = [each[name] for each in intervals if name in each] or self._by_example.get(name)
            found[name] = {"a": finite(first[name]), "b": finite(second[name]), "difference": finite(difference)}
            found[name]["interval"] = [float(np.min(ends)), float(np.max(ends))] if ends else None
        return found

    def _is_material(self, name: str, figures: Figures) -> bool:
        if _verdict(name, figures) == "worse":
            return self._is_worse_by(_MATERIAL_SHARE, name, figures)
        # Few groups make nearly anything unclear.
        is_gross = self._is_worse_by(_GROSS_SHARE, name, figures)
        return is_gross and _verdict(name, figures | {"interval": self._by_example.get(name)}) == "worse"

    def _is_worse_by(self, share: float, name: str, figures: Figures) -> bool:
        """By this share of the first one's error, and by a hundredth of all there is to get wrong."""
        if figures["difference"] is None:
            return figures["a"] is not None and name in ForecastScore.errors
        is_error = name in ForecastScore.errors
        error, whole = (figures["a"], float(np.mean(self._stats[1]["std"]))) if is_error else (1 - figures["a"], 1)
        return bool(error_in(name, figures["difference"]) > max(share * error, _MATERIAL_GAP * whole))

    def _scores(self, kept: np.ndarray) -> list[dict[str, float]]:
        """With NaN for what the rows leave undefined."""
        found = []
        for head, rows, stats in zip(self._heads, self._rows, self._stats, strict=True):
            with np.errstate(all="ignore"):
                (score := head.new_score(stats)).add(head.outcomes(rows.only(kept), stats))
                found.append({name: math.nan if value is None else value for name, value in score.result().items()})
        return found

    def _differences(self, kept: np.ndarray) -> dict[str, float]:
        return self._subtracted(*self._scores(kept))

    def _subtracted(self, first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
        has_same_levels = getattr(self._heads[0], "quantiles", None) == getattr(self._heads[1], "quantiles", None)
        names = [name for name in second if name in first and (has_same_levels or name not in ("pinball", "coverage"))]
        return {name: second[name] - first[name] for name in names}

    @functools.cached_property
    def _whole_scores(self) -> list[dict[str, float]]:
        return self._scores(np.ones(len(self.ids), bool))

    @property
    def _whole(self) -> dict[str, float]:
        return self._subtracted(*self._whole_scores)

    @functools.cached_property
    def _by_example(self) -> dict[str, Interval]:
        return jackknife(self._differences, self._whole, dealt(self.examples))

    def _divisions(self) -> list[np.ndarray]:
        """Those of both jobs, each once."""
        sides = zip(self._contenders, self.labels, strict=True)
        found = (folds for contender, own in sides for folds in dependent_folds(contender.transform.job, own.marks))
        return list({folds.tobytes(): folds for folds in found}.values())


def _verdict(name: str, figures: Figures) -> str:
    """Of the second model."""
    if name in ForecastScore.errors and (figures["a"] is None) != (figures["b"] is None):  # an error past all bounds
        return "worse" if figures["b"] is None else "better"
    low, high = sorted(error_in(name, end) for end in figures["interval"] or (0, 0))
    return "worse" if low > 0 else "better" if high < 0 else "unclear"
