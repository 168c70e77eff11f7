"""How two models differ on the same labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainer.scoring.head_pair import HeadPair
from trainer.scoring.pairs import Contender, Labels, answered_labels, paired, stored_examples
from transforms.artifacts.prepared import Prepared

Comparison = dict[str, Any]
"""What `compare --json` prints."""
Doubt = tuple[Contender, bool]
"""A model that may have been trained on some of the rows, and whether that is likely."""

OTHER_LABELS = "the two make other labels of the same rows"


def on_shards(a: Contender, b: Contender, prepared: Prepared, split: str) -> Comparison:
    """For two that suit them. Each example counts as independent."""
    second = answered_labels(b, stored_examples(prepared, split))
    return compared(a, b, answered_labels(a, stored_examples(prepared, split), second), second) | {"data": split}


def compared(
    a: Contender,
    b: Contender,
    first: dict[str, Labels],
    second: dict[str, Labels],
    doubts: Sequence[Doubt] = (),
    slices: Sequence[str] = (),
) -> Comparison:
    offered, reasons = _pairs(a, b, first, second)
    judged = {}
    for name, pair in offered.items():
        is_new = np.ones(len(pair.ids), bool)
        for contender, is_likely in doubts:
            is_new &= contender.exposure.surely_unseen(pair.labels[contender is b].marks.contents, is_likely)
        if is_new.any():
            judged[name] = pair.only(is_new)
        else:
            reasons[name] = "no row is known to be new to both"
    heads, examples = {name: pair.outcome() for name, pair in judged.items()}, _count_examples(judged)
    return {
        "a": a.name,
        "b": b.name,
        "examples": examples,
        "trained_on": _count_examples(offered) - examples,
        "heads": heads,
        "may_have_seen": [],
        "rejected": 0,
        "not_compared": reasons,
        "is_worse": any(own["verdict"] == "worse" for own in heads.values()),
    } | ({"slices": _by_slice(judged, slices)} if slices else {})


def _pairs(
    a: Contender, b: Contender, first: dict[str, Labels], second: dict[str, Labels]
) -> tuple[dict[str, HeadPair], dict[str, str]]:
    """For the heads that can be compared; and for each other one, why not."""
    pairs, reasons = {}, {}
    for name in dict.fromkeys([*b.heads, *a.heads]):
        pair = HeadPair(name, a, b, *paired(first[name], second[name])) if name in first and name in second else None
        if name not in a.heads or name not in b.heads:
            reasons[name] = "only one of the two has it"
        elif pair is None or not len(pair.ids):
            reasons[name] = "there is no label that both can answer"
        elif not pair.has_same_labels():
            reasons[name] = OTHER_LABELS
        else:
            pairs[name] = pair
    return pairs, reasons


def _count_examples(pairs: dict[str, HeadPair]) -> int:
    return len(np.unique(np.concatenate([np.empty(0, np.uint64), *(pair.examples for pair in pairs.values())])))


def _by_slice(pairs: dict[str, HeadPair], names: Sequence[str]) -> list[dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    for head, pair in pairs.items():
        for index in np.unique(own := pair.labels[1].slices).tolist():
            found.setdefault(index, {})[head] = pair.only(own == index).outcome()
    return [{"value": names[index], "heads": found[index]} for index in sorted(found)]
