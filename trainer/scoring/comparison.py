"""How two models differ on the same labels, and how sure that is."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy.stats

from trainer.scoring.evaluation import finite
from trainer.scoring.pairs import Contender, Labels, answered_labels, paired, stored_examples
from transforms.artifacts.prepared import Prepared
from transforms.column import UNSEEN
from transforms.heads import Head
from transforms.heads.scores import LABELLED, Answered, ForecastScore, error_in
from transforms.statistics.stats import Stats

Comparison = dict[str, Any]
"""What `compare --json` prints."""

OTHER_LABELS = "the two make other labels of the same rows"

_CONFIDENCE = 0.95
_FOLDS, _FEWEST_STRETCHES, _FEWEST_SEQUENCES = 20, 5, 10
_UNANIMOUS = 8
"""So many folds agree by chance less than once in a hundred times."""
_MATERIAL_SHARE, _GROSS_SHARE, _MATERIAL_GAP = 0.05, 0.5, 0.01
_CHECKED_LABELS = 20_000


def on_shards(a: Contender, b: Contender, prepared: Prepared, split: str) -> Comparison:
    """For two that suit them. Each example counts as independent."""
    second = answered_labels(b, stored_examples(prepared, split))
    return compared(a, b, answered_labels(a, stored_examples(prepared, split), second), second) | {"data": split}


def compared(
    a: Contender,
    b: Contender,
    first: dict[str, Labels],
    second: dict[str, Labels],
    may_know: Sequence[tuple[Contender, bool]] = (),
    slices: Sequence[str] = (),
) -> Comparison:
    """`may_know` has those that may have been trained on some of the rows, each with whether that is likely."""
    reasons = {
        name: "only one of the two has it"
        for name in [*a.heads, *b.heads]
        if name not in a.heads or name not in b.heads
    }
    pairs: dict[str, _Pair] = {}
    everything, judged = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
    for name in (name for name in b.heads if name not in reasons):
        if (
            name not in first
            or name not in second
            or not len((pair := _Pair(name, a, b, *paired(first[name], second[name]))).ids)
        ):
            reasons[name] = "there is no label that both can answer"
            continue
        if not pair.has_same_labels():
            reasons[name] = OTHER_LABELS
            continue
        is_new = np.ones(len(pair.ids), bool)
        for contender, is_likely in may_know:
            is_new &= contender.exposure.surely_unseen(pair.labels[contender is b].marks.contents, is_likely)
        everything.append(pair.examples)
        judged.append(pair.examples[is_new])
        if is_new.any():
            pairs[name] = pair.only(is_new)
        else:
            reasons[name] = "no row is known to be new to both"
    heads = {name: pair.figures() for name, pair in pairs.items()}
    offered, examples = (len(np.unique(np.concatenate(each))) for each in (everything, judged))
    found = {"a": a.name, "b": b.name, "examples": examples, "trained_on": offered - examples, "heads": heads}
    found |= {
        "may_have_seen": [],
        "rejected": 0,
        "not_compared": reasons,
        "is_worse": any(own["verdict"] == "worse" for own in heads.values()),
    }
    by_slice: dict[int, dict[str, Any]] = {}
    for name, pair in pairs.items() if slices else ():
        for index in np.unique(own := pair.labels[1].slices).tolist():
            by_slice.setdefault(index, {})[name] = pair.only(own == index).figures()
    return found | (
        {"slices": [{"value": slices[at], "heads": by_slice[at]} for at in sorted(by_slice)]} if slices else {}
    )


class _Pair:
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

    def only(self, kept: np.ndarray) -> "_Pair":
        return _Pair(self._name, *self._contenders, *(each.only(kept) for each in self.labels))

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

    def figures(self) -> dict[str, Any]:
        first, second = self._scores(np.ones(len(self.ids), bool))
        names = [name for name in second if name in first]
        if getattr(self._heads[0], "quantiles", None) != getattr(self._heads[1], "quantiles", None):
            names = [name for name in names if name not in ("pinball", "coverage")]
        whole = {name: second[name] - first[name] for name in names}
        by_example = functools.cache(lambda: self._intervals(whole, _dealt(self.examples)))
        intervals = [self._intervals(whole, folds) for folds in self._divisions()]
        metrics: dict[str, dict[str, Any]] = {}
        for name in names:
            # One group, or one stretch that has all the positives, says nothing of how they differ.
            ends = [each[name] for each in intervals if each[name]] or list(filter(None, [by_example()[name]]))
            metrics[name] = {"a": finite(first[name]), "b": finite(second[name]), "difference": finite(whole[name])}
            metrics[name] |= {"interval": [float(np.min(ends)), float(np.max(ends))] if ends else None}
        verdicts = {name: _verdict(name, metrics[name]) for name in self._heads[1].score.compared_by}
        verdict, *other = {*verdicts.values()} - {"unclear"} or {"unclear"}

        def is_material(name: str) -> bool:
            if verdicts[name] == "worse":
                return self._is_worse_by(_MATERIAL_SHARE, name, metrics[name])
            # Few groups make nearly anything unclear.
            is_gross = self._is_worse_by(_GROSS_SHARE, name, metrics[name])
            return is_gross and _verdict(name, metrics[name] | {"interval": by_example()[name]}) == "worse"

        material = [] if "better" in verdicts.values() else list(filter(is_material, verdicts))
        found = {"metric": (main := next(iter(verdicts))), **metrics[main], "verdict": "mixed" if other else verdict}
        found |= {"decided_by": [*material, *(name for name in verdicts if verdicts[name] != "unclear"), main][0]}
        return found | {"is_material": bool(material), "labelled": len(self.ids), "metrics": metrics}

    def _is_worse_by(self, share: float, name: str, found: dict[str, Any]) -> bool:
        """By this share of the first one's error, and by a hundredth of all there is to get wrong."""
        if found["difference"] is None:
            return found["a"] is not None and name in ForecastScore.errors
        is_error = name in ForecastScore.errors
        error, whole = (found["a"], float(np.mean(self._stats[1]["std"]))) if is_error else (1 - found["a"], 1)
        return bool(error_in(name, found["difference"]) > max(share * error, _MATERIAL_GAP * whole))

    def _scores(self, kept: np.ndarray) -> list[dict[str, float]]:
        """With NaN for what the rows leave undefined."""
        found = []
        for head, rows, stats in zip(self._heads, self._rows, self._stats, strict=True):
            with np.errstate(all="ignore"):
                (score := head.new_score(stats)).add(head.outcomes(rows.only(kept), stats))
                found.append({name: math.nan if value is None else value for name, value in score.result().items()})
        return found

    def _differences(self, names: Collection[str], subsets: list[np.ndarray]) -> dict[str, np.ndarray]:
        scores = [self._scores(kept) for kept in subsets]
        return {name: np.array([second[name] - first[name] for first, second in scores]) for name in names}

    def _intervals(self, whole: dict[str, float], folds: np.ndarray) -> dict[str, Any]:
        """By the jackknife, which leaves out one fold at a time. None where that leaves a metric undefined."""
        if (count := len(numbers := np.unique(folds))) < 2:
            return dict.fromkeys(whole)
        factor, found = scipy.stats.t.ppf((1 + _CONFIDENCE) / 2, count - 1) * math.sqrt(count - 1), {}
        with np.errstate(all="ignore"):
            for name, without_one in self._differences(whole, [folds != number for number in numbers]).items():
                found[name] = whole[name] - factor * without_one.std(), whole[name] + factor * without_one.std()
        # One huge error makes that very wide, even where every fold agrees.
        errors = {name: whole[name] for name in whole if name in ForecastScore.errors and count >= _UNANIMOUS}
        for name, own in self._differences(errors, [folds == number for number in numbers if errors]).items():
            found[name] = np.fmax(found[name][0], own.min()), np.fmin(found[name][1], own.max())
        return {name: ends if np.isfinite(ends).all() else None for name, ends in found.items()}

    def _divisions(self) -> list[np.ndarray]:
        """Each puts labels that may err together into one fold. The widest of their intervals counts."""
        found = []
        for contender, marks in ((each, own.marks) for each, own in zip(self._contenders, self.labels, strict=True)):
            job = contender.transform.job
            if marks.group.any():
                found.append(_dealt(np.where(marks.group, marks.group, marks.example)))
            if len(np.unique(marks.sequence)) >= _FEWEST_SEQUENCES:
                found.append(_dealt(marks.sequence))
            times, ranks = np.unique(marks.time, return_inverse=True)
            if len(times) >= _FEWEST_STRETCHES:
                # A stretch is longer than the rows that a window shares with the next ones.
                share = (job.window.stride or job.window.length) / (job.window.length + job.reach) if job.window else 1
                stretches = int(np.clip(len(times) * min(share, 1), _FEWEST_STRETCHES, _FOLDS))
                found.append(ranks * stretches // len(times))
        return list({each.tobytes(): each for each in found}.values())


def _dealt(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes, return_inverse=True)[1] % _FOLDS


def _verdict(name: str, found: dict[str, Any]) -> str:
    """Of the second model."""
    if name in ForecastScore.errors and (found["a"] is None) != (found["b"] is None):  # an error past all bounds
        return "worse" if found["b"] is None else "better"
    low, high = sorted(error_in(name, end) for end in found["interval"] or (0, 0))
    return "worse" if low > 0 else "better" if high < 0 else "unclear"
