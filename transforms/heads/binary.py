"""A head with two classes, or with soft labels between them."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from fullpass_common.errors import listed, quoted, suggestion
from transforms.fields import Form
from transforms.heads.base import Head, balanced
from transforms.heads.bins import Edges, binned, range_names
from transforms.heads.scores import LABELLED, Answered, BinaryScore, YesOrNo
from transforms.heads.thresholds import Threshold, applies
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning, spelling
from transforms.ops.cleaning import Tokens, exact
from transforms.options import Text, refuse
from transforms.statistics.counting import Counts
from transforms.statistics.measures import Measures
from transforms.statistics.stats import Stats


class Binary(Head):
    """Its classes are the negative one and then the positive one."""

    activation: ClassVar[str | None] = "sigmoid"
    cleans_texts = True
    score = BinaryScore
    losses: ClassVar[tuple[str, ...]] = ("binary_crossentropy", "binary_focal_crossentropy", "mse", "mae")

    type: Literal["binary"]
    positive: Text | None = None
    bins: Edges | None = None
    threshold: Threshold | None = None

    @pydantic.model_validator(mode="after")
    def _one_edge(self) -> Self:
        if self.bins and self.bins[1:]:
            refuse("a binary head has one edge. For more, use a multiclass head.", "bins")
        if self.bins and self.positive not in (None, *range_names(self.bins)):
            refuse(f"with `bins`, the classes are {listed(range_names(self.bins))}. Name one of them.", "positive")
        return self

    def form(self) -> Form:
        return "number" if self.bins else "text"

    def field_options(self) -> dict[str, Any]:
        return {} if self.bins else {"takes_numbers": True, "is_class": True}

    def clean(self, fields: list[Tensor]) -> Tokens:
        if self.bins:
            return binned(fields[0], self.rules(), self.bins, range_names(self.bins))
        return cleaning.text(fields[0], self.rules())

    def observe(self, values: Tokens) -> list[Tensor]:
        # Soft labels may all differ, so they are counted as the tenth in which they fall.
        number = _numbers(values.distinct)
        tenth = tf.strings.as_string((tf.floor(number * 10) + 0.5) / 10, precision=2)
        return [tf.where((number > 0) & (number < 1), tenth, values.distinct), values.counts()]

    def summarize(self, *observed: np.ndarray) -> Counts:
        return Counts.of(*observed)

    def finalize(self, summary: Counts) -> Stats:
        ranking = summary.ranked(limit=100)
        self.require_values(ranking.present)
        shares = {text: _share(text) for text in ranking.counts}
        soft = any(share is not None and 0 < share < 1 for share in shares.values())
        # N and F, as for normal and faulty, are two names and not two ways to say no.
        are_initials = {text.lower() for text in shares} in ({"n", "f"}, {"y", "t"})
        if None not in shares.values() and not are_initials:
            stats = self._infer_yes_and_no(ranking.counts, soft)
        elif soft:
            others = listed((text for text, share in shares.items() if share is None), 8)
            cure = "Give the classes names with `replace`, or name what means no label in `missing`"
            raise self.unusable(f"it has labels between 0 and 1, which are soft ones, and also {others}", cure)
        else:
            stats = self._infer_two_names(ranking.counts, ranking.distinct)
        if self.positive is None and not (stats["yes_and_no"] or self.bins):
            stats["notes"] = [f"{quoted(stats['classes'][1])} is the positive class; `positive` names another"]
        return stats | {"positive": stats["classes"][1], "size": 1, "missing": ranking.missing}

    def _infer_yes_and_no(self, counts: dict[str, int], soft: bool) -> Stats:
        """Classes that are spellings of yes and no, each named by its commonest spelling."""
        sides = [[text for text in counts if ((_share(text) or 0) > 0.5) == yes] for yes in (False, True)]
        if not soft:
            self.require_classes([side[0] for side in sides if side])
        classes = ["0", "1"] if soft else [side[0] for side in sides]
        totals = [sum(counts[text] for text in side) for side in sides]
        flipped = self.positive is not None and _share(self.positive) == 0
        if self.positive is not None and _share(self.positive) not in (0, 1):
            self._refuse_positive(classes)
        order = slice(None, None, -1 if flipped else 1)
        return {"classes": classes[order], "counts": totals[order], "yes_and_no": True}

    def _infer_two_names(self, counts: dict[str, int], distinct: int) -> Stats:
        self.require_classes(list(counts))
        if distinct > 2:
            cure = "Join them with `replace`, name those that mean no label in `missing`, or use a multiclass head"
            raise self.unusable(f"a binary head has two classes, and this has {distinct}: {listed(counts, 8)}", cure)
        classes = range_names(self.bins) if self.bins else spelling.in_natural_order(list(counts))
        if (named := self.positive and self.spelled(self.positive)) is not None and named not in classes:
            self._refuse_positive(classes)
        positive = named or next((text for text in classes if text.lower() in ("1", "true", "yes")), classes[1])
        classes.sort(key=lambda text: text == positive)
        return {"classes": classes, "counts": [counts[text] for text in classes], "yes_and_no": False}

    def _refuse_positive(self, classes: list[str]) -> None:
        cause = f"`positive` is {quoted(self.positive)}, but the classes are {listed(classes)}"
        raise self.unusable(cause, suggestion(str(self.positive), classes).strip(" ?") or "Name one of them")

    def transform(self, values: Tokens, stats: Stats) -> dict[str, Tensor]:
        if stats["yes_and_no"]:
            words = [*spelling.NO, *spelling.YES]
            meanings = [0.0] * len(spelling.NO) + [1.0] * len(spelling.YES)
            share = cleaning.lookup(words, meanings, tf.strings.lower(values.distinct), -1.0, "float64")
            share = tf.where(share >= 0, share, _numbers(values.distinct))
            share = 1 - share if _share(stats["positive"]) == 0 else share
        else:
            share = tf.cast(cleaning.positions(stats["classes"], values.distinct), tf.float64)
        known = (share >= 0) & (share <= 1)
        label = values.spread(tf.cast(tf.where(known, share, exact(0)), tf.float32))
        return self.stored(label[:, None], values.spread(tf.not_equal(values.distinct, "")), values.spread(~known))

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        missing, unseen = self.statuses(stored)
        return Measures.of_ids(np.where(unseen, -1, np.asarray(stored[self.label_key])[:, 0] > 0.5), missing)

    def class_weights(self, label: Tensor, stats: Stats) -> Tensor:
        negative, positive = balanced(stats["counts"])
        return negative + (positive - negative) * label[..., 0]

    def outcomes(self, rows: Answered, stats: Stats) -> YesOrNo:
        label, status, prediction, weight, *_ = rows
        known = (status == LABELLED) & (label[:, 0] != 0.5)
        chance, unseen = prediction[known], float(weight[status > LABELLED].sum())
        return YesOrNo(label[known] > 0.5, chance, applies(chance, stats), weight[known], unseen)

    def constant_guesses(self, stats: Stats) -> list[np.ndarray]:
        return [np.array([stats["counts"][1] / sum(stats["counts"])])]

    def answers(self, prediction: Tensor, stats: Stats) -> dict[str, Tensor]:
        positive = prediction[..., 0]
        return {
            self.name: tf.gather(stats["classes"], tf.cast(applies(positive, stats), tf.int32)),
            f"{self.name}_probability": positive,
            f"{self.name}_probabilities": tf.stack([1 - positive, positive], axis=-1),
        }


def _share(text: str) -> float | None:
    """How positive a label is, where it is a yes, a no, or a number from 0 to 1."""
    if text.lower() in spelling.YES + spelling.NO:
        return float(text.lower() in spelling.YES)
    number = spelling.as_number(text)
    return number if number is not None and 0 <= number <= 1 else None


def _numbers(texts: Tensor) -> Tensor:
    return tf.strings.to_number(tf.where(tf.strings.regex_full_match(texts, spelling.NUMBER), texts, "-1"), tf.float64)
