"""A head with one class for each row: named in the data, or a range of a number."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from fullpass_common.errors import listed
from transforms.fields import Form
from transforms.heads.base import MAX_CLASSES, ClassOptions, Head, balanced
from transforms.heads.bins import Edges, binned, range_names
from transforms.heads.scores import LABELLED, Answered, MulticlassScore, OneOfMany
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import Tokens
from transforms.ops.spelling import in_natural_order
from transforms.options import refuse
from transforms.statistics.counting import Counts
from transforms.statistics.look_alikes import look_alike_notes
from transforms.statistics.measures import Measures
from transforms.statistics.stats import Stats


class Multiclass(Head, ClassOptions):
    activation: ClassVar[str | None] = "softmax"
    cleans_texts = True
    score = MulticlassScore
    losses: ClassVar[tuple[str, ...]] = (
        "sparse_categorical_crossentropy",
        "categorical_crossentropy",
        "categorical_focal_crossentropy",
        "kl_divergence",
    )

    type: Literal["multiclass"]
    bins: Edges | None = None
    encoding: Literal["index", "one_hot"] = "index"

    @pydantic.model_validator(mode="after")
    def _check_bins(self) -> Self:
        if self.bins and self.classes and len(self.classes) != len(self.bins) + 1:
            refuse(f"{len(self.bins)} edges make {len(self.bins) + 1} classes. Name that many.", "classes")
        return self

    def form(self) -> Form:
        return "number" if self.bins else "text"

    def field_options(self) -> dict[str, Any]:
        return {"is_class": not self.bins}

    def fixed_classes(self) -> list[str] | None:
        if self.classes or not self.bins:
            return self.classes and list(map(self.spelled, self.classes))
        return range_names(self.bins)

    def clean(self, fields: list[Tensor]) -> Tokens:
        if not self.bins:
            return cleaning.text(fields[0], self.rules())
        return binned(fields[0], self.rules(), self.bins, self.fixed_classes() or ())

    def observe(self, values: Tokens) -> list[Tensor]:
        return [values.distinct, values.counts()]

    def summarize(self, *observed: np.ndarray) -> Counts:
        return Counts.of(*observed)

    def finalize(self, summary: Counts) -> Stats:
        ranking = summary.ranked(limit=MAX_CLASSES + 1)
        self.require_values(ranking.present)
        classes = self.fixed_classes() or in_natural_order(list(ranking.counts))
        seen = [name for name in classes if name in ranking.counts]
        if not seen:
            cause = f"none of `classes` occurs in the training split, which has {listed(ranking.counts, 8)}"
            raise self.unusable(cause, "Spell them as the data does")
        self.require_classes(seen)
        return {
            "classes": classes,
            "counts": [ranking.counts.get(name, 0) for name in classes],
            "size": len(classes),
            "missing": ranking.missing,
            "notes": look_alike_notes(ranking.counts),
        }

    def transform(self, values: Tokens, stats: Stats) -> dict[str, Tensor]:
        found = values.spread(cleaning.positions(stats["classes"], values.distinct))
        label = tf.maximum(found, 0)
        if self.encoding == "one_hot":
            label = tf.one_hot(label, stats["size"])
        return self.stored(label, values.spread(tf.not_equal(values.distinct, "")), found < 0)

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        missing, unseen = self.statuses(stored)
        return Measures.of_ids(np.where(unseen, -1, self.class_ids(stored[self.label_key])), missing)

    def label_shape(self, stats: Stats) -> list[int]:
        return [stats["size"]] if self.encoding == "one_hot" else []

    def class_ids(self, label: Tensor) -> Tensor:
        return tf.argmax(label, axis=-1) if self.encoding == "one_hot" else tf.cast(label, tf.int64)

    def class_weights(self, label: Tensor, stats: Stats) -> Tensor:
        return tf.gather(balanced(stats["counts"]), self.class_ids(label))

    def as_given(self, label: Tensor) -> Tensor:
        return label if self.encoding == "one_hot" else tf.cast(label, tf.int64)

    def for_keras(self, label: Tensor, function: str, stats: Stats) -> Tensor:
        ids = self.class_ids(label)
        return ids if function.lower().startswith("sparse") else tf.one_hot(ids, stats["size"])

    def outcomes(self, rows: Answered, stats: Stats) -> OneOfMany:
        true = np.where(rows.status == LABELLED, self.class_ids(rows.label), stats["size"])
        return OneOfMany(true, rows.prediction, rows.weight)

    def constant_guesses(self, stats: Stats) -> list[np.ndarray]:
        return [np.divide(stats["counts"], sum(stats["counts"]))]

    def answers(self, prediction: Tensor, stats: Stats) -> dict[str, Tensor]:
        return {
            self.name: tf.gather(stats["classes"], tf.argmax(prediction, axis=-1)),
            f"{self.name}_probability": tf.reduce_max(prediction, axis=-1),
            f"{self.name}_probabilities": prediction,
        }
