"""The warnings that the report begins with."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from etl.read.reason_lines import reason_lines
from fullpass_common.errors import quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted, metric, percent
from transforms.artifacts.exports import publishing_command
from transforms.artifacts.exposure import Seen, caveat
from transforms.artifacts.prepared import Prepared
from transforms.column import Column
from transforms.statistics.comparison import Comparison, usually_unseen
from transforms.statistics.leaks import LIKELY_LEAK, leak
from transforms.statistics.measures import Measures

_MOSTLY = 0.5
_IMBALANCE = 10
_SMALLEST_GAIN = 0.01

Case = tuple[Column | None, str]


@dataclasses.dataclass(frozen=True)
class Concern:
    title: str
    advice: str
    cases: list[tuple[str, str, str]]
    """Each is a column's key in the job and its name, both empty where no column is meant, and the finding."""


def of_data(prepared: Prepared, sample: dict[str, Measures]) -> list[Concern]:
    rows, data = prepared.manifest["rows"], storage.shown(prepared.path(prepared.manifest["id"]))
    rejected = ((None, line.strip()) for line in reason_lines(prepared.manifest["rejected_reasons"]))
    return [
        *_concern(
            "A feature may give the label away",
            "If it is not known when a prediction is made, remove it: the scores would be too good to be true.",
            _leaks(prepared, sample),
        ),
        *_concern(
            f"{rows['rejected']:,} of {rows['read']:,} rows could not be read",
            f"They were left out. Each is listed with its reason in {data}/rejected-*.jsonl.",
            rejected,
        ),
        *_concern(
            "Some rows of a table could not be read",
            f"A join lacks their values, and history does without them. Each is listed in {data}/rejected-*.jsonl.",
            _faults_in_tables(prepared),
        ),
        *_concern(
            "Most rows have no match",
            "Check `by`, and that the table covers the source's keys and times.",
            _unmatched(prepared),
        ),
        *_concern(
            "Some labels never occur in training",
            "The model cannot predict them, and they are scored as wrong. Join rare classes with replace, or add rows.",
            _unseen_labels(prepared),
        ),
        *_concern(
            "The splits differ",
            "That is to be expected of a split by time or by group. Otherwise, check how the files were divided.",
            _differences(prepared),
        ),
        *_concern(
            "Some classes are rare",
            "Accuracy says little about them. Look at the other metrics, and at the probabilities.",
            _imbalances(prepared),
        ),
        *_concern("Mostly missing", "Check that the column is read as meant, and filled as expected.", _gaps(prepared)),
        *_concern(
            "Always the same", "Such a feature tells the model nothing, and can be removed.", _constants(prepared)
        ),
    ]


def of_model(prepared: Prepared, split: str, scores: dict[str, dict[str, Any]], seen: dict[str, Seen]) -> list[Concern]:
    def cases() -> Iterator[Case]:
        for name, own in scores.items():
            head = prepared.job.heads[name]
            labelled = prepared.distributions[head.job_key].splits[split].present
            judged = [key for key in head.score.judged_by if None not in (own[key], own["baseline"][key])]
            wins = [_is_better(own[key], own["baseline"][key], key in head.score.errors, labelled) for key in judged]
            guess = "repeating the last value or season" if name in prepared.pasts else "a constant guess"
            if name in prepared.pasts and (finding := head.loss_to_baseline(own)):
                yield head, f"on the {split} split, {finding}"
            elif judged and not any(wins):
                figures = f"{metric(own[judged[0]])}, and that of {guess} {metric(own['baseline'][judged[0]])}"
                yield head, f"its {judged[0]} on the {split} split is {figures}"

    advice = "Either the features say little, or training needs more rows, more epochs or a lower learning rate."
    return [
        *_concern(
            "The scores may be too good to be true",
            "Judge the model by rows that it has not been trained on.",
            ((None, caveat(f"the {name} split", share)) for name, share in seen.items()),
        ),
        *_concern("The model is not clearly better than its baseline", advice, cases()),
    ]


def of_gate(prepared: Prepared, out: str, training: dict[str, Any] | None) -> list[Concern]:
    if not (training and (training.get("gate") or {}).get("holds_back")):
        return []
    earlier, heads = f"export/{training['gate']['against']}", training["gate"]["heads"]
    worse = ((name, own["decided_by"], own["metrics"]) for name, own in heads.items() if own["is_material"])
    cases = (
        (prepared.job.heads[name], f"its {key} is {metric(figures[key]['b'])}, against {metric(figures[key]['a'])}")
        for name, key, figures in worse
    )
    if not training.get("held_back"):
        advice = "It was published all the same. To go back, remove its folder from export/."
        return _concern(f"On validation rows this model is worse than {earlier}", advice, cases)
    advice = f"The model in use is still {earlier}. To publish this one anyway, run: {publishing_command(out)}"
    return _concern(f"This model is held back: on validation rows it is worse than {earlier}", advice, cases)


def _is_better(model: float, baseline: float, is_error: bool, labelled: int) -> bool:
    if is_error:
        return model < baseline * (1 - _SMALLEST_GAIN)
    return model > baseline + min(2 * math.sqrt(baseline * (1 - baseline) / max(labelled, 1)), (1 - baseline) / 5)


def _concern(title: str, advice: str, cases: Iterator[Case]) -> list[Concern]:
    found = [(column.job_key, column.name, text) if column else ("", "", text) for column, text in cases]
    return [Concern(title, advice, found)] if found else []


def _leaks(prepared: Prepared, sample: dict[str, Measures]) -> Iterator[Case]:
    job = prepared.job
    values = {job_key: measures.one_per_row() for job_key, measures in sample.items()}
    for head in (each for each in job.answers().values() if not each.each):
        labels, is_class = values[head.job_key], sample[head.job_key].ids is not None
        for feature in job.features.values() if labels is not None else ():
            own, is_category = values[feature.job_key], sample[feature.job_key].ids is not None
            if own is None or labels is None:
                continue
            if leak(own, labels, is_category=is_category, is_class=is_class) >= LIKELY_LEAK:
                yield feature, f"it alone all but settles {quoted(head.name)}"


def _faults_in_tables(prepared: Prepared) -> Iterator[Case]:
    for table in (prepared.manifest.get("joins", {}) | prepared.manifest.get("history", {})).values():
        yield from ((None, line.strip()) for line in reason_lines(table["rejected_reasons"]))


def _unmatched(prepared: Prepared) -> Iterator[Case]:
    for name, join in prepared.manifest.get("joins", {}).items():
        if (share := join["unmatched"] / prepared.manifest["rows"]["kept"]) > _MOSTLY:
            yield None, f"{percent(share)} of the rows have none in {quoted(name)}"


def _unseen_labels(prepared: Prepared) -> Iterator[Case]:
    for name, head in prepared.job.heads.items():
        counts = {split: entry["labels"][name]["unseen"] for split, entry in prepared.manifest["splits"].items()}
        if any(counts.values()):
            yield head, ", ".join(f"{counted(n, head.unit)} in {split}" for split, n in counts.items() if n)


def _differences(prepared: Prepared) -> Iterator[Case]:
    columns = prepared.job.columns
    for column in columns:
        stored = prepared.distributions[column.job_key]
        if (training := stored.splits.get("train")) is None:
            return
        counts = list(prepared.vocabularies.get(column.name, {}).values()) if column.section == "features" else []
        usual, names = usually_unseen(training, counts), prepared.id_names(column)
        for split, profile in reversed(stored.splits.items()):
            if findings := Comparison(training, profile, stored.axis, names, 2 * len(columns), usual).findings():
                yield column, f"in {split}, {findings[0].message}"
                break


def _imbalances(prepared: Prepared) -> Iterator[Case]:
    for head in prepared.job.heads.values():
        stats = prepared.stats(head)
        counts = np.array(stats.get("counts", [1]))
        if (rare := np.flatnonzero(counts * _IMBALANCE < counts.max())).size:
            rarest, commonest = (quoted(stats["classes"][index]) for index in (counts.argmin(), counts.argmax()))
            rows = counted(int(counts.min()), f"training {head.unit}")
            sizes = f"{rarest} has {rows}, and {commonest} has {counts.max():,}"
            yield head, sizes + (f"; {len(rare):,} classes have under a tenth of that" if len(rare) > 1 else "")


def _gaps(prepared: Prepared) -> Iterator[Case]:
    for column in prepared.job.columns:
        profile = prepared.distributions[column.job_key].splits.get("train")
        if profile and profile.missing > _MOSTLY * profile.rows:
            yield column, f"{percent(profile.missing / profile.rows)} of the training rows have no value"


def _constants(prepared: Prepared) -> Iterator[Case]:
    for feature in prepared.job.features.values():
        stats = prepared.stats(feature)
        if (stats["distinct"] == 1 if "distinct" in stats else stats["min"] == stats["max"]) and not stats["missing"]:
            yield feature, "every training row has the same value"
