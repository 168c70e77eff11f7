"""A head with any number of classes for each row."""

from typing import Any, ClassVar, Literal

import numpy as np

from transforms.fields import Form
from transforms.heads.base import MAX_CLASSES, ClassOptions, Head, balanced
from transforms.heads.scores import LABELLED, Answered, MultilabelScore, YesOrNo
from transforms.heads.thresholds import Threshold, applies
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import Tokens
from transforms.ops.spelling import in_natural_order
from transforms.options import Name
from transforms.statistics.counting import Counts
from transforms.statistics.look_alikes import look_alike_notes
from transforms.statistics.measures import Measures
from transforms.statistics.stats import Stats


class Multilabel(Head, ClassOptions):
    """An empty cell is a missing label. The separator alone, or an empty list, says that no class applies."""

    activation: ClassVar[str | None] = "sigmoid"
    cleans_texts = True
    score = MultilabelScore
    losses: ClassVar[tuple[str, ...]] = ("binary_crossentropy", "binary_focal_crossentropy")
    has_one_class_a_row: ClassVar[bool] = False

    type: Literal["multilabel"]
    separator: Name = ","
    threshold: Threshold | None = None

    def form(self) -> Form:
        return "text"

    def field_options(self) -> dict[str, Any]:
        return {"separator": self.separator, "is_class": True}

    def clean(self, fields: list[Tensor]) -> Tokens:
        return cleaning.text(fields[0], self.rules())

    def observe(self, values: Tokens) -> list[Tensor]:
        items, counts = values.split(self.separator, self.rules()), values.counts()
        return [items.values, items.value_rowids(), counts, tf.cast(tf.equal(values.distinct, ""), tf.int64)]

    def summarize(self, *observed: np.ndarray) -> tuple[Counts, int, int]:
        items, cells, counts, blank = observed
        names, ids = np.unique(items, return_inverse=True)
        # A class that a cell names twice counts once.
        cells, ids = np.unique(np.stack([cells, ids]), axis=1)
        return Counts.of(names[ids], counts[cells]), int(counts.sum()), int(counts @ blank)

    def finalize(self, summary: tuple[Counts, int, int]) -> Stats:
        counts, rows, missing = summary
        seen = counts.ranked(limit=MAX_CLASSES + 1).counts
        classes = self.classes or in_natural_order(list(seen))
        self.require_classes([name for name in classes if name in seen])
        return {
            "classes": classes,
            "counts": [seen.get(name, 0) for name in classes],
            "size": len(classes),
            "labelled": rows - missing,
            "missing": missing,
            "notes": look_alike_notes(seen),
        }

    def transform(self, values: Tokens, stats: Stats) -> dict[str, Tensor]:
        items = values.split(self.separator, self.rules())
        # Column 0 gathers the labels that training never saw.
        indices = tf.stack([items.value_rowids(), cleaning.positions(stats["classes"], items.values) + 1], axis=1)
        tally = tf.scatter_nd(indices, tf.ones_like(items.values, tf.float32), [items.nrows(), stats["size"] + 1])
        label = tf.ensure_shape(values.spread(tf.minimum(tally[:, 1:], 1)), [None, stats["size"]])
        return self.stored(label, values.spread(tf.not_equal(values.distinct, "")), values.spread(tally[:, 0]))

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        missing, unseen = self.statuses(stored)
        named = np.column_stack([unseen > 0, np.asarray(stored[self.label_key]) > 0.5]) & ~missing[:, None]
        return Measures(missing, ids=np.nonzero(named)[1] - 1, lengths=named.sum(axis=1))

    def weights(self, stored: dict[str, Tensor], stats: Stats) -> Tensor:
        """A row with an unseen label still says which of the known classes apply."""
        return super().weights(stored | {self.status_key: tf.minimum(stored[self.status_key], LABELLED)}, stats)

    def class_weights(self, label: Tensor, stats: Stats) -> Tensor:
        """The mean weight of a row's classes."""
        count = tf.reduce_sum(label, axis=-1)
        total = tf.reduce_sum(label * balanced(stats["counts"]), axis=-1)
        return tf.where(count > 0, total / tf.maximum(count, 1), 1.0)

    def class_weight_logits(self, stats: Stats, labels: np.ndarray) -> np.ndarray:
        """By how much more the rows with a class weigh than those without. One made-up row keeps each mean defined."""
        if not self.class_weight:
            return np.zeros(stats["size"])
        weights = self.class_weights(tf.constant(labels, tf.float32), stats).numpy()
        having = (weights @ labels + balanced(stats["counts"])) / (labels.sum(axis=0) + 1)
        lacking = (weights @ (1 - labels) + 1) / ((1 - labels).sum(axis=0) + 1)
        return np.log(having / lacking)

    def outcomes(self, rows: Answered, stats: Stats) -> YesOrNo:
        unseen = float((rows.status - LABELLED) @ rows.weight)
        return YesOrNo(rows.label > 0.5, rows.prediction, applies(rows.prediction, stats), rows.weight, unseen)

    def constant_guesses(self, stats: Stats) -> list[np.ndarray]:
        return [np.divide(stats["counts"], stats["labelled"])]

    def output_names(self) -> list[str]:
        return [self.name, f"{self.name}_probabilities"]

    def answers(self, prediction: Tensor, stats: Stats) -> dict[str, Tensor]:
        marked = [self.separator + name for name in stats["classes"]]
        joined = tf.strings.reduce_join(tf.where(applies(prediction, stats), marked, ""), axis=-1)
        skipped = tf.minimum(tf.strings.length(joined), len(self.separator.encode()))
        return {
            self.name: tf.strings.substr(joined, skipped, tf.strings.length(joined)),
            f"{self.name}_probabilities": prediction,
        }
