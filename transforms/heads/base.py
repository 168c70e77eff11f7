"""The contract of a head kind: how its label is stored, trained on, scored and answered."""

import abc
import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from fullpass_common.errors import listed, quoted, suggestion
from fullpass_common.terminal.text import metric
from transforms.column import UNSEEN, Column
from transforms.features.base import Feature
from transforms.features.tensor import TensorFeature
from transforms.fields import Field
from transforms.heads.elements import along
from transforms.heads.scores import LABELLED, NO_LABEL, Answered, Outcomes, Score, error_in
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.options import Name, Options, Texts, as_list, refuse
from transforms.statistics.measures import Measures
from transforms.statistics.stats import Stats
from transforms.user_code.functions import NameOrCode

MAX_CLASSES = 100_000
ARRAYS = TensorFeature(type="tensor")
"""How labels that are arrays are read: as a tensor with no options is."""
_LEAST_ENTROPY = 0.1
"""A head with a very rare class has a tiny loss, and scaled up to 1 it would be mostly noise."""


class Head(Column):
    section: ClassVar[str] = "heads"
    activation: ClassVar[str | None]
    set_in_training: ClassVar[frozenset[str]] = frozenset(
        {"weight", "loss", "metrics", "class_weight", "reconstruct", "threshold"}
    )
    losses: ClassVar[tuple[str, ...]]
    """The Keras losses that suit it, the default first."""
    score: ClassVar[type[Score]]
    """Computes the metrics that it always gets, from what `outcomes` gives."""
    has_classes: ClassVar[bool] = True
    has_one_class_a_row: ClassVar[bool] = True
    """Only then does `class_weight` make all classes equally common."""
    cleans_texts: ClassVar[bool] = False
    """Whether its `clean` hands a text to `cleaning.text`."""

    weight: pydantic.NonNegativeFloat = 1.0
    loss: NameOrCode | None = None
    metrics: Annotated[list[NameOrCode], pydantic.BeforeValidator(as_list)] = []
    class_weight: Literal["balanced"] | None = None
    row_weight: Name | None = None
    missing: Texts = []
    reconstruct: bool = False
    at: Literal["last"] | None = None
    ahead: pydantic.PositiveInt | None = None
    horizon: pydantic.PositiveInt | None = None
    each: Name | None = None

    _feature: Feature | None = None
    _original: Feature | None = None

    @pydantic.model_validator(mode="after")
    def _suitable_loss(self) -> Self:
        if isinstance(self.loss, str) and self.loss not in self.losses:
            choices = f"Choose from {', '.join(self.losses)}, or name your own as file.py:name."
            hint = suggestion(self.loss, self.losses)
            refuse(f"{quoted(self.loss)} is not a loss for a {self.type} head.{hint} {choices}", "loss")
        return self

    @pydantic.model_validator(mode="after")
    def _one_place(self) -> Self:
        if (given := [key for key in ("at", "ahead", "horizon") if getattr(self, key)])[1:]:
            refuse(f"`{given[0]}` and `{given[1]}` both say where the label lies. Keep one.", given[1])
        return self

    @property
    def feature(self) -> Feature | None:
        """The one whose elements have its labels."""
        return self._feature

    @property
    def original(self) -> Feature | None:
        """The feature whose values it reconstructs in their own shape."""
        return self._original

    @property
    def unit(self) -> str:
        """What has one label."""
        return self._feature.element or "" if self._feature else "row"

    def bind_features(self, features: dict[str, Feature]) -> None:
        if self.each is None:
            return
        if (feature := features.get(self.each)) is None or not feature.element:
            usable = [name for name, each in features.items() if each.element]
            cause = f"{quoted(self.each)} is no image, text, tensor or sound among the features"
            cure = f"Choose from {listed(usable)}" if usable else "Add one, or remove this"
            refuse(f"{cause}.{suggestion(self.each, usable)} {cure}.", self.section, self.name, "each")
        if len(self.sources) > 1:
            refuse(f"the labels for each {feature.element} are one field. Name one.", self.section, self.name, "from")
        feature.take_labels(self.job_key)
        self._feature = feature

    @property
    def stated_threshold(self) -> Any:
        return getattr(self, "threshold", None)

    @property
    def has_goal(self) -> bool:
        """Whether its threshold has to be chosen."""
        return not isinstance(self.stated_threshold, float | None)

    @property
    def is_per_step(self) -> bool:
        """With windows: whether each of a window's own steps has a label."""
        return not (self.at or self.looks_ahead)

    @property
    def looks_ahead(self) -> bool:
        return bool(self.ahead or self.horizon)

    @property
    def offsets(self) -> list[int]:
        """How many steps after a window's last one each label lies, unless it is per step."""
        return list(range(1, self.horizon + 1)) if self.horizon else [self.ahead or 0]

    def label_shape(self, stats: Stats) -> list[int]:
        """Of what has one status."""
        return stats.get("shape", [stats["size"]])

    def series_names(self, stats: Stats) -> list[str]:
        """Of the elements of its label."""
        if self.has_classes or stats["size"] == 1:
            return [self.name]
        return (
            self.sources if len(self.sources) == stats["size"] else [f"{self.name}_{n}" for n in range(stats["size"])]
        )

    def width(self, stats: Stats) -> int:
        """The values in one prediction."""
        return int(stats["size"])

    @property
    def label_key(self) -> str:
        return f"label/{self.name}"

    @property
    def status_key(self) -> str:
        return f"status/{self.name}"

    @property
    def weight_key(self) -> str:
        return f"weight/{self.name}"

    @property
    def stored_keys(self) -> list[str]:
        return [self.label_key, self.status_key, *[self.weight_key] * bool(self.row_weight)]

    @property
    def past_keys(self) -> list[str]:
        """Of the labels of a window's own steps, and of their statuses."""
        return [f"past/{self.name}", f"past_status/{self.name}"]

    @property
    def past_inputs(self) -> list[str]:
        return [f"{self.name}_past", f"{self.name}_past_mask"]

    @property
    def spread_key(self) -> str:
        return f"spread/{self.name}"

    @property
    def other_keys(self) -> list[str]:
        """Those that a record or a batch may have because it looks ahead."""
        return [*self.past_keys, self.spread_key, *self.past_inputs * bool(self.horizon)] * self.looks_ahead

    @property
    def has_series(self) -> bool:
        """Whether its errors are measured against the spread of each series."""
        return False

    def metric_names(self, stats: Stats) -> list[str]:
        """Those that it always gets."""
        of_elements = ["mean_iou", "span_f1"] * bool(self.each and self.has_classes)
        return [*self.new_score({"size": stats.get("size", 1)}, self.has_series).result(), *of_elements]

    @property
    def deciding_metric(self) -> str:
        """By which it wins or loses against a baseline."""
        return self.score.importance_by

    def loss_to_baseline(self, scores: dict[str, Any]) -> str | None:
        """Where it looks ahead: how it does worse than repeating what was, if it does."""
        for name in (self.deciding_metric, self.score.importance_by) if self.looks_ahead else ():
            if None not in (own := scores.get(name), baseline := scores["baseline"].get(name)):
                figures = f"{metric(own)}, and repeating the last value or season gives {metric(baseline)}"
                return f"its {name} is {figures}" if error_in(name, own) > error_in(name, baseline) else None
        return None

    def twins_among(self, features: Collection[Feature], stats: Callable[[Column], Stats]) -> list[Feature]:
        """Features whose stored values are those of its labels, one for each element; or none."""
        return []

    @property
    def helpers(self) -> list[str]:
        return [self.row_weight] if self.row_weight else []

    @property
    def takes_tokens(self) -> bool:
        return self.cleans_texts and self.form() == "text" and not (self.each or self.original)

    @property
    def keys_by_text(self) -> list[str]:
        is_single = self.has_one_class_a_row and getattr(self, "encoding", None) != "one_hot"
        return self.stored_keys if self.takes_tokens and is_single and not self.row_weight else []

    def needs(self) -> list[Field]:
        own = [] if self._original else list(map(self._as_read, super().needs()))
        return [*own, *(self.helper_field("row_weight", "number", is_weight=True) for _ in self.helpers)]

    def _as_read(self, field: Field) -> Field:
        if (feature := self._feature) is None:
            return field
        field = dataclasses.replace(field, each=feature, takes_numbers=False)
        if field.form == "number":
            own = getattr(self, "shape", None)
            return dataclasses.replace(field, form="tensor", shape=own and (None, *own), media=ARRAYS)
        return dataclasses.replace(field, form="mask", media=ARRAYS) if feature.element_rank > 1 else field

    def weighted(self, stored: dict[str, Tensor], field: Tensor) -> dict[str, Tensor]:
        """What `row_weight` adds and changes. A row without its weight has no label."""
        rules = self.helper_rules("row_weight")
        weight = tf.cast(cleaning.numbers(cleaning.one_per_row(field, rules.key), rules), tf.float32)
        is_usable = tf.math.is_finite(weight) & (weight >= 0)
        status = stored[self.status_key] * along(tf.cast(is_usable, tf.int64), stored[self.status_key])
        # A window's own labels are inputs, which come without their weights.
        past = {self.past_keys[1]: stored[self.status_key]} if self.looks_ahead else {}
        return {self.status_key: status, self.weight_key: tf.where(is_usable, weight, 0.0)} | past

    def rules(self) -> cleaning.Rules:
        rules = super().rules()
        missing, replace = tuple(map(self.spelled, (*rules.missing, *self.missing))), rules.replace.items()
        return dataclasses.replace(rules, missing=missing, replace={self.spelled(old): new for old, new in replace})

    def spelled(self, text: str) -> str:
        """A colour that the job names, as a mask's pixels have it: in small letters, and a grey as its level."""
        if not (self.unit == "pixel" and re.fullmatch("#[0-9a-fA-F]{6}", text)):
            return text
        return str(int(text[1:3], 16)) if (text := text.lower())[1:3] * 3 == text[1:] else text

    def stored(self, label: Tensor, present: Tensor, unseen: Tensor | int = 0) -> dict[str, Tensor]:
        status = tf.cast(present, tf.int64) * (LABELLED + tf.cast(unseen, tf.int64))
        return {self.label_key: label, self.status_key: status}

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        if not self.each or measures.ids is None:
            return super().decoded(measures, row, stats, names)
        found = [names[index] if index >= 0 else UNSEEN for index in measures.ids_of(row)]
        return [name for name, _ in collections.Counter(found).most_common()] if self.unit == "pixel" else found

    def weights(self, stored: dict[str, Tensor], stats: Stats) -> Tensor:
        """How much each row counts in the loss."""
        usable = tf.cast(tf.equal(stored[self.status_key], LABELLED), tf.float32) * stored.get(self.weight_key, 1.0)
        label = stored[self.label_key]
        return self.per_position(usable * self.class_weights(label, stats) if self.class_weight else usable, label)

    def per_position(self, weights: Tensor, label: Tensor) -> Tensor:
        """With all axes of a prediction but its last, which is the one that Keras reduces."""
        return weights

    def statuses(self, stored: dict[str, Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have no label, and how many labels each has that training never saw."""
        status = np.asarray(stored[self.status_key])
        return status == NO_LABEL, np.maximum(status - LABELLED, 0)

    def class_weights(self, label: Tensor, stats: Stats) -> Tensor:
        raise NotImplementedError

    def as_given(self, label: Tensor) -> Tensor:
        """Labels as `load_dataset` gives them, after Keras has made floats of them."""
        return label

    def present(self, label: Tensor) -> Tensor:
        """Which elements of stored labels are not gaps."""
        return tf.ones_like(label, tf.bool)

    def as_prediction(self, label: Tensor, stats: Stats) -> Tensor:
        """What a model answers that is sure of these labels."""
        return self.for_keras(label, "crossentropy", stats)

    def point(self, prediction: Tensor) -> Tensor:
        """With one value for each element of a label."""
        return prediction

    def new_score(self, stats: Stats, has_spreads: bool = False) -> Score:
        return self.score(stats["size"])

    def for_keras(self, label: Tensor, function: str, stats: Stats) -> Tensor:
        """Labels in the form that Keras's loss or metric of this name takes."""
        return label

    def built_in_loss(self, loss: Callable[..., Tensor], label: Tensor, prediction: Tensor, stats: Stats) -> Tensor:
        """One of `losses`, for each row."""
        return loss(self.for_keras(label, loss.__name__, stats), prediction)

    def for_metrics(self, label: Tensor, prediction: Tensor, stats: Stats) -> tuple[Tensor, Tensor]:
        """Both in the data's own units."""
        return label, prediction

    def for_keras_metric(
        self, name: str, label: Tensor, prediction: Tensor, counts: Tensor, stats: Stats
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What Keras's metric of this name is given, with how much each row counts."""
        label, prediction = self.for_metrics(label, prediction, stats)
        return self.for_keras(label, name, stats), prediction, counts

    def beside(self, stored: dict[str, Tensor], prediction: Tensor, guesses: np.ndarray | None = None) -> Answered:
        label, status = np.asarray(stored[self.label_key]), np.asarray(stored[self.status_key])
        weight = np.asarray(stored[self.weight_key], np.float64) if self.row_weight else np.ones(status.shape)
        if self.each and prediction.shape[1] != status.shape[1]:  # a part of a batch may need less padding
            prediction = tf.gather(prediction, np.minimum(np.arange(status.shape[1]), prediction.shape[1] - 1), axis=1)
        spreads = none = np.empty((*status.shape, 0))
        if self.spread_key in stored:
            spreads = np.asarray(stored[self.spread_key])
            spreads = spreads[:, None].repeat(self.horizon, axis=1) if self.horizon else spreads
        return Answered(label, status, np.asarray(prediction), weight, spreads, none if guesses is None else guesses)

    def labels(self, stored: dict[str, Tensor], stats: Stats) -> np.ndarray:
        """Those of stored rows, as the export would answer them. A missing one is NaN or the empty text."""
        measures = self.measure(stored, stats, {})
        assert measures.ids is not None and measures.lengths is not None
        names = np.array([*stats["classes"], UNSEEN], object)[measures.ids]
        rows = np.split(names, np.cumsum(measures.lengths)[:-1])
        return np.array(list(map(getattr(self, "separator", "").join, rows)), object)

    @abc.abstractmethod
    def outcomes(self, rows: Answered, stats: Stats) -> Outcomes:
        """Stored labels beside predictions, for `score` and the report's plots. Every row given has a label."""

    @abc.abstractmethod
    def constant_guesses(self, stats: Stats) -> list[np.ndarray]:
        """The best predictions that ignore the inputs, going by the training split."""

    def constant_logits(self, stats: Stats) -> np.ndarray:
        """What, before the activation, gives the constant prediction with the least loss."""
        guess = self.constant_guesses(stats)[0]
        if self.activation is None:
            return guess
        if self.class_weight and self.has_one_class_a_row:
            return np.zeros_like(guess)
        guess = np.clip(guess, 1e-6, 1 - 1e-6)
        return np.log(guess if self.activation == "softmax" else guess / (1 - guess))

    def class_weight_logits(self, stats: Stats, labels: np.ndarray) -> np.ndarray:
        """What training with `class_weight` adds to the logits, for rows whose labels are like these."""
        return self.constant_logits(stats) - self.model_copy(update={"class_weight": None}).constant_logits(stats)

    def constant_loss(self, stats: Stats) -> float:
        """About the loss of the constant prediction, as a scale for this head's loss beside other heads'."""
        chances = np.exp(-np.logaddexp(0, -(logits := self.constant_logits(stats))))
        if self.activation == "softmax":
            chances = np.exp(logits) / np.exp(logits).sum()
            entropy = -chances @ np.log(chances)
        else:
            entropy = np.mean(np.logaddexp(0, logits) - chances * logits)
        return max(float(entropy), _LEAST_ENTROPY)

    def require_classes(self, seen: Sequence[str]) -> None:
        self.require_values(len(seen))
        if len(seen) == 1:
            cure = "A head needs at least two classes: check the column, `replace`, `missing` and the split"
            raise self.unusable(f"every training row has the one class {listed(seen)}", cure)
        if len(seen) > MAX_CLASSES:
            cure = "Use a regression head or `bins` for a number, or list the `classes` that matter"
            raise self.unusable(f"there are more than {MAX_CLASSES:,} classes", cure)

    def output_names(self) -> list[str]:
        return [self.name, f"{self.name}_probability", f"{self.name}_probabilities"]

    @abc.abstractmethod
    def answers(self, prediction: Tensor, stats: Stats) -> dict[str, Tensor]:
        """What the export returns for the model's prediction."""


class ClassOptions(Options):
    """The option of heads whose classes can be listed."""

    classes: Texts | None = None

    @pydantic.field_validator("classes")
    @classmethod
    def _distinct_classes(cls, given: list[str] | None) -> list[str] | None:
        if given is not None and (len(set(given)) < max(len(given), 2) or "" in given):
            refuse("list at least two classes, each once and none empty.")
        return given


def balanced(counts: Sequence[int]) -> list[float]:
    """Weights that give each class that occurs the same total, and average 1 over the rows."""
    occurring = sum(count > 0 for count in counts)
    return [sum(counts) / (occurring * count) if count else 1.0 for count in counts]
