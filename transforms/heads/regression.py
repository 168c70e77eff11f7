"""A head that predicts a number, or an array of numbers."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from transforms.column import Column
from transforms.features.base import Feature
from transforms.features.number import NumberFeature
from transforms.fields import Field, Form
from transforms.heads.base import ARRAYS, Head
from transforms.heads.scores import Amounts, Answered, ForecastScore, RegressionScore, Score
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning, scaling
from transforms.ops.spelling import is_word
from transforms.options import Axes, as_list, refuse
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.quantiles import Quantiles, quantiles_of
from transforms.statistics.stats import Stats
from transforms.statistics.summaries import Moments
from transforms.user_code.functions import UserCode

_ONLY_UNSCALED = ("mape", "mean_absolute_percentage_error", "msle", "mean_squared_logarithmic_error", "poisson")
_OF_WHOLE_VECTORS = ("cosine", "correlation", "r2")
_COUNTED_VALUES = 2**17
_ABSOLUTE = ("mae", "mean_absolute_error")
_FAR_BELOW, _SHARE_FAR_BELOW = 1e-3, 0.01

_Level = Annotated[float, pydantic.Field(gt=0, lt=1)]
_Shape = Annotated[list[pydantic.PositiveInt], pydantic.BeforeValidator(as_list), pydantic.Field(min_length=1)]


class Regression(Head):
    takes_several_fields: ClassVar[bool] = True
    activation: ClassVar[str | None] = None
    score: ClassVar[type[Score]] = RegressionScore
    has_classes = has_one_class_a_row = False
    losses: ClassVar[tuple[str, ...]] = (
        *("mse", "mean_squared_error", "mae", "mean_absolute_error", "huber", "log_cosh"),
        *_ONLY_UNSCALED,
    )

    type: Literal["regression"]
    scale: Literal["standard", "minmax", "log", "none"] | None = None
    quantiles: Annotated[list[_Level], pydantic.BeforeValidator(as_list), pydantic.Field(min_length=1)] | None = None
    shape: _Shape | None = None
    axis: Axes | None = [-1]

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.class_weight:
            refuse(
                "a regression head has no classes. Remove this, or use a binary or multiclass head with `bins`.",
                "class_weight",
            )
        if self.loss in _ONLY_UNSCALED and self.scaling != "none":
            refuse(f"{self.loss} needs labels in their own units. Use `scale: none`.", "scale")
        if self.quantiles and self.quantiles != sorted(set(self.quantiles)):
            refuse("they must rise from each to the next.", "quantiles")
        if self.quantiles and self.loss:
            refuse("quantiles are trained with the pinball loss. Remove this.", "loss")
        if self.each and self.is_array:
            refuse("with `each`, the axes are the feature's. Remove this, or give the size of one label.", "shape")
        return self

    @property
    def is_array(self) -> bool:
        """Whether its label has several axes of its own."""
        return len(self.shape or ()) > 1

    def bind_features(self, features: dict[str, Feature]) -> None:
        for feature in features.values() if self.reconstruct else ():
            if feature.form() in ("tensor", "image", "audio") and feature.sources[:1] == self.sources:
                if feature.form() != "tensor" and not (self.each or self.shape):
                    self.each = feature.name
                self._original = feature.be_reconstructed() if self.each or self.shape else None
        super().bind_features(features)

    def _as_read(self, field: Field) -> Field:
        if self.each or not self.shape or len(self.sources) > 1:
            return super()._as_read(field)
        array: dict[str, Any] = {"form": "tensor", "media": ARRAYS} if self.is_array else {}
        return dataclasses.replace(field, shape=tuple(self.shape), **array)

    @property
    def levels(self) -> list[float]:
        """What a model predicts for each element: the quantiles and the median. Empty without quantiles."""
        return sorted({*self.quantiles, 0.5}) if self.quantiles else []

    @property
    def has_series(self) -> bool:
        return self.looks_ahead

    @property
    def divides_errors(self) -> bool:
        """Whether training divides each error by the spread of its series. Logarithms are relative as they are."""
        is_built_in = not isinstance(self.loss, UserCode) and self.loss not in _ONLY_UNSCALED
        return bool(self.horizon) and is_built_in and self.scaling != "log"

    @property
    def has_squared_loss(self) -> bool:
        return not self.quantiles and self.loss in (None, "mse", "mean_squared_error")

    @property
    def deciding_metric(self) -> str:
        return "scaled_mse" if self.has_squared_loss else "mase"

    def width(self, stats: Stats) -> int:
        return int(stats["size"]) * max(len(self.levels), 1)

    def new_score(self, stats: Stats, has_spreads: bool = False) -> Score:
        return ForecastScore(stats["size"], has_spreads, self.quantiles or ())

    def twins_among(self, features: Collection[Feature], stats: Callable[[Column], Stats]) -> list[Feature]:
        def is_twin(each: Feature) -> bool:
            is_alike = dataclasses.replace(each.rules(), key=self.job_key) == self.rules()
            is_plain = isinstance(each, NumberFeature) and not (each.per or each.buckets) and each.scale == self.scaling
            return is_alike and is_plain and "offset" not in stats(self) and bool(self.axis)

        by_field = {each.sources[0]: each for each in features if is_twin(each)}
        return [by_field[name] for name in self.sources] if by_field.keys() >= set(self.sources) else []

    @property
    def scaling(self) -> Literal["standard", "minmax", "log", "none"]:
        own_units = isinstance(self.loss, UserCode) or self.loss in _ONLY_UNSCALED
        return self.scale or ("none" if own_units else "standard")

    @property
    def gap(self) -> float:
        """What stands in a vector for a missing element."""
        return next((float(value) for value in self.missing if not is_word(value)), math.nan)

    def stored_options(self) -> dict[str, Any]:
        return super().stored_options() | {"scale": self.scaling}

    def form(self) -> Form:
        return "number"

    def field_options(self) -> dict[str, Any]:
        return {"shape": None}

    def clean(self, fields: list[Tensor]) -> Tensor:
        if any(isinstance(field, tf.RaggedTensor) for field in fields):
            raise self.unusable("its field varies in length from row to row", "Say `each: FEATURE` for a label a step")
        parts = [cleaning.numbers(field, self.rules()) for field in fields]
        flat = tf.concat([tf.reshape(part, [-1, part.shape[1:].num_elements()]) for part in parts], axis=1)
        given = [size for size in parts[0].shape[1:] if size > 1] if len(parts) == 1 else []
        is_alike = len(given) < 2 or not self.is_array or given == [size for size in self.shape or () if size > 1]
        if self.shape and not (is_alike and flat.shape[1] == math.prod(self.shape)):
            raise self.unusable(f"`shape` is {self.shape}, and a row has {given or flat.shape[1]} values", "Mend it")
        return tf.reshape(flat, [-1, *self.shape]) if self.shape else flat

    def observe(self, values: Tensor) -> list[Tensor]:
        return [values]

    def summarize(self, *observed: np.ndarray) -> tuple[Any, ...]:
        shape = observed[0].shape[1:]
        values = scaling.as_matrix(observed[0], scaling.kept_axes(self, self.axis, shape))
        size = max(_COUNTED_VALUES // values.shape[1], 1024)
        quantiles = tuple(Quantiles.of(column, size) for column in values.T)
        return Moments.of(values), quantiles, frozenset([shape]), *scaling.log_moments(self.scaling, values)

    def finalize(self, summary: tuple[Any, ...]) -> Stats:
        moments, quantiles, (own,), *logs = summary
        self.require_values(moments.count.sum())
        columns = [each.sorted() for each in quantiles]
        kept = scaling.kept_axes(self, self.axis, own)
        # The statistics have the shape that spreads them over a label.
        shape = [size if axis in kept else 1 for axis, size in enumerate(own, 1)][kept[0] - 1 :] if columns[1:] else []
        medians = [np.median(ordered) if len(ordered) else 0.0 for ordered in columns]
        stats = moments.describe(shape) | {"median": np.reshape(medians, shape).tolist(), "size": own[-1]}
        if self.is_array:
            stats["shape"] = list(own)
        if not shape:
            stats["quantiles"] = quantiles_of(columns[0])
        if self.levels:
            band = np.transpose([np.quantile(each if len(each) else [0], self.levels) for each in columns])
            stats["band"] = band.reshape(len(self.levels), *shape or [1]).tolist()
        if stats["min"] == stats["max"]:
            cure = "There is nothing to learn: check the column, `replace`, `missing` and the split"
            raise self.unusable(f"every training row has the one value {stats['min']}", cure)
        if self.scaling == "log":
            stats |= scaling.log_stats(logs, shape)
        elif self.scaling == "none":
            stats["notes"] = scaling.check_unscaled(self, stats)
        elif self.horizon and self.scaling == "standard" and any(map(_spans_many_sizes, columns)):
            stats["offset"] = 0.0  # or float32 would round the small series away
        return stats

    def transform(self, values: Tensor, stats: Stats) -> dict[str, Tensor]:
        label, present = scaling.scale_values(values, self.scaling, stats), tf.math.is_finite(values)
        any_present = tf.reduce_any(present, axis=list(range(1, values.shape.rank)), keepdims=True)
        if stats["size"] > 1 or self.is_array:
            # A real value that scales to the marker of a gap moves aside by the smallest step.
            label = tf.where(tf.equal(label, self.gap), float(np.nextafter(np.float32(self.gap), np.inf)), label)
            keeps_gaps = any_present | (not math.isnan(self.gap))
            label = tf.where(~present & keeps_gaps, self.gap, label)
        return self.stored(label, tf.reshape(any_present, [-1]))

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        label = stored[self.label_key]
        present = np.reshape(self.present(label), [len(label), math.prod(label.shape[1:])])
        values, counts = np.reshape(self.in_own_units(label, stats), present.shape), present.shape[1]
        if not present.all():
            values, counts = np.where(present, values, 0), np.maximum(present.sum(axis=1), 1)
        return Measures(self.statuses(stored)[0], np.einsum("ij->i", values) / counts)

    def value_axis(self, stats: Stats) -> Axis:
        if "quantiles" in stats:
            return Axis.of_numbers("value", stats)
        return Axis.around("mean of a label's elements", float(np.mean(stats["mean"])), float(np.max(stats["std"])))

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        shape = [None] if self.each else stats.get("shape", [stats["size"]] * (stats["size"] > 1))
        return super().decoded(measures, row, stats | {"shape": shape}, names)

    def per_position(self, weights: Tensor, label: Tensor) -> Tensor:
        if not self.is_array:
            return weights
        is_there = tf.cast(tf.reduce_any(self.present(label), axis=-1), tf.float32)
        return tf.reshape(weights, [-1, *[1] * (len(label.shape) - 2)]) * is_there

    def present(self, label: Tensor) -> Tensor:
        if label.shape[-1] == 1 and not self.is_array:
            return tf.ones_like(label, tf.bool)
        return tf.not_equal(label, self.gap) & ~tf.math.is_nan(label)

    def in_own_units(self, scaled: Tensor, stats: Stats) -> Tensor:
        return scaling.unscale_values(scaled, self.scaling, stats)

    def as_prediction(self, label: Tensor, stats: Stats) -> Tensor:
        return tf.repeat(label, len(self.levels), axis=-1) if self.levels else label

    def by_level(self, prediction: Tensor) -> Tensor:
        """With an axis of its own for `levels`, along which the values rise."""
        leading, count = tf.shape(prediction)[:-1], len(self.levels)
        shape = [prediction.shape[-1] // count, count]
        values = tf.reshape(prediction, tf.concat([leading, shape], axis=0))
        return tf.ensure_shape(tf.sort(values), [*prediction.shape[:-1], *shape])

    def point(self, prediction: Tensor) -> Tensor:
        return self.by_level(prediction)[..., self.levels.index(0.5)] if self.levels else prediction

    def band(self, prediction: Tensor, stats: Stats) -> Tensor:
        """The quantiles that the job asks for, in the data's own units."""
        values = self.by_level(prediction)
        return tf.stack([self.in_own_units(values[..., self.levels.index(q)], stats) for q in self.quantiles or ()], -1)

    def built_in_loss(
        self, loss: Callable[..., Tensor], label: Tensor, prediction: Tensor, stats: Stats, spread: Tensor = None
    ) -> Tensor:
        """The mean over the elements that are present, each of which is divided by its `spread`, if there is one."""
        present = self.present(label)
        label, spread = tf.where(present, label, 1.0)[..., None], 1.0 if spread is None else spread[..., None]
        if self.levels:
            above, levels = (label - self.by_level(prediction)) / spread, tf.constant(self.levels)
            # Twice the pinball loss, which for the median is the absolute error.
            each = 2 * tf.reduce_mean(tf.maximum(levels * above, (levels - 1) * above), axis=-1)
        else:
            each = loss(label / spread, prediction[..., None] / spread)
        counts = tf.reduce_sum(tf.cast(present, tf.float32), axis=-1)
        return tf.reduce_sum(tf.where(present, each, 0.0), axis=-1) / tf.maximum(counts, 1)

    def for_metrics(self, label: Tensor, prediction: Tensor, stats: Stats) -> tuple[Tensor, Tensor]:
        pair = label, self.point(prediction)
        true, predicted = (tf.cast(self.in_own_units(values, stats), tf.float32) for values in pair)
        return tf.where(self.present(label), true, label), predicted

    def for_keras_metric(
        self, name: str, label: Tensor, prediction: Tensor, counts: Tensor, stats: Stats
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Keras knows of no gaps. So each element is a row to it, or only whole rows count where it needs those."""
        present = self.present(label)
        label, prediction = self.for_metrics(label, prediction, stats)
        label = tf.where(present, label, prediction)
        if (stats["size"] == 1 and not self.is_array) or any(word in name.lower() for word in _OF_WHOLE_VECTORS):
            return label, prediction, counts * tf.cast(tf.reduce_all(present, axis=-1), tf.float32)
        return label[..., None], prediction[..., None], counts[..., None] * tf.cast(present, tf.float32)

    def outcomes(self, rows: Answered, stats: Stats) -> Amounts:
        true = np.where(self.present(rows.label), self.in_own_units(rows.label, stats), np.nan)
        band = self.band(rows.prediction, stats).numpy() if self.levels else np.empty((*true.shape, 0))
        predicted = self.in_own_units(self.point(rows.prediction), stats).numpy()
        if not self.is_array:
            return Amounts(true, predicted, rows.weight, band, rows.spreads)
        weight, size = np.repeat(rows.weight, math.prod(stats["shape"][:-1])), stats["size"]
        band = band.reshape(len(weight), size, band.shape[-1])
        return Amounts(true.reshape(-1, size), predicted.reshape(-1, size), weight, band, np.empty((len(weight), 0)))

    def labels(self, stored: dict[str, Tensor], stats: Stats) -> np.ndarray:
        """Each is the shortest decimal that is stored so, which is the label itself unless that had more digits."""
        label = np.asarray(stored[self.label_key])
        values = exact = self.in_own_units(label, stats).numpy()
        for decimals in range(12, -1, -1):
            rounded = np.round(exact, decimals)
            values = np.where(
                scaling.scale_values(cleaning.exact(rounded), self.scaling, stats) == label, rounded, values
            )
        values = np.where(self.present(label), values, np.nan)
        values[self.statuses(stored)[0]] = np.nan
        return values[:, 0] if stats["size"] == 1 and not self.is_array else values

    def constant_guesses(self, stats: Stats) -> list[np.ndarray]:
        def scaled(values: Any) -> np.ndarray:
            spread = cleaning.exact(np.broadcast_to(values, self.label_shape(stats)))
            return scaling.scale_values(spread, self.scaling, stats).numpy()

        mean = np.asarray(self.as_prediction(scaled(stats["mean"]), stats))
        second = np.stack(list(map(scaled, stats["band"] if self.levels else [stats["median"]])), axis=-1)
        return [mean, second.reshape(mean.shape)]

    def constant_logits(self, stats: Stats) -> np.ndarray:
        return self.constant_guesses(stats)[1 if self.levels else 0].reshape(-1, self.width(stats)).mean(axis=0)

    def constant_loss(self, stats: Stats) -> float:
        if self.loss in _ONLY_UNSCALED:
            return 100.0 if self.loss in ("mape", "mean_absolute_percentage_error") else 1.0
        if self.divides_errors:
            return 1.0
        spreads = np.atleast_1d(stats["std"])
        if self.scaling == "minmax":
            spreads = spreads / np.maximum(np.subtract(stats["max"], stats["min"]), np.finfo(float).tiny)
        spread = float(np.mean(spreads)) if self.scaling in ("minmax", "none") else 1.0
        if self.has_squared_loss:
            return spread**2
        return spread if self.quantiles or self.loss in _ABSOLUTE else min(spread**2 / 2, spread)

    def output_names(self) -> list[str]:
        return [self.name, *[f"{self.name}_quantiles"] * bool(self.quantiles)]

    def answers(self, prediction: Tensor, stats: Stats) -> dict[str, Tensor]:
        values, is_single = self.in_own_units(self.point(prediction), stats), stats["size"] == 1 and not self.is_array
        found = {self.name: values[..., 0] if is_single else values}
        if self.quantiles:
            band = self.band(prediction, stats)
            found[f"{self.name}_quantiles"] = band[..., 0, :] if is_single else band
        return found


def _spans_many_sizes(ordered: np.ndarray) -> bool:
    sizes = np.abs(ordered[ordered != 0])
    return len(sizes) > 0 and bool(np.mean(sizes < _FAR_BELOW * abs(ordered.mean())) > _SHARE_FAR_BELOW)
