"""A number: scaled, or put into buckets of equal count."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from transforms.features.base import Feature
from transforms.fields import Form
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning, scaling
from transforms.options import refuse
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.quantiles import Quantiles, knots_of, quantiles_of
from transforms.statistics.stats import Stats
from transforms.statistics.summaries import Moments

_VALUES_FOR_THE_MODEL = 2**13
_VALUES_FOR_THE_TRANSFORM = 2**17


class NumberFeature(Feature):
    fills_missing: ClassVar[bool] = True

    type: Literal["number"]
    scale: scaling.Scale = "standard"
    buckets: Annotated[int, pydantic.Field(ge=2, le=10_000)] | None = None

    @pydantic.model_validator(mode="after")
    def _scale_or_buckets(self) -> Self:
        if self.buckets and self.states("scale"):
            refuse("buckets follow the order of the values, which no scale changes. Remove `scale`.", "scale")
        return self

    def form(self) -> Form:
        return "number"

    def clean(self, fields: list[Tensor]) -> Tensor:
        return cleaning.numbers(cleaning.one_per_row(fields[0], self.job_key), self.rules())

    def observe(self, values: Tensor) -> list[Tensor]:
        return [values]

    def summarize(self, *observed: np.ndarray) -> tuple[Any, ...]:
        (values,) = observed
        by_rank = self.buckets or self.scale == "quantile"
        quantiles = Quantiles.of(values, _VALUES_FOR_THE_TRANSFORM if by_rank else _VALUES_FOR_THE_MODEL)
        return Moments.of(values[:, None]), quantiles, *scaling.log_moments(self.scale, values[:, None])

    def finalize(self, summary: tuple[Any, ...]) -> Stats:
        moments, quantiles, *logs = summary
        self.require_values(moments.count.sum())
        ordered = quantiles.sorted()
        stats = moments.describe()
        stats |= {"quantiles": quantiles_of(ordered), "knots": knots_of(ordered)}
        if self.buckets:
            stats["edges"] = scaling.bucket_edges(ordered, self.buckets)
            stats["buckets"] = len(stats["edges"]) + 1
        elif self.scale == "quantile":
            stats |= scaling.rank_curve(ordered)
        elif self.scale == "log":
            stats |= scaling.log_stats(logs)
        elif self.scale == "none":
            stats["notes"] = scaling.check_unscaled(self, stats)
        if stats["min"] == stats["max"]:
            stats["notes"] = [f"every value in the training split is {stats['min']:g}, so it tells the model nothing"]
        return stats

    def transform(self, values: Tensor, stats: Stats) -> dict[str, Tensor]:
        if self.buckets:
            bucket = scaling.count_edges_below(cleaning.fill_missing(values, stats["mean"]), stats["edges"])
            scaled = tf.cast(bucket, tf.float32)
        else:
            scaled = scaling.scale_values(values, self.scale, stats)
        return {self.name: scaled}

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        if (given := fields.get(self.sources[0])) is not None:
            is_clean = given.dtype == tf.float64 and not (self.rules().rewrites())
            values = np.asarray(given if is_clean else self.clean([given]))
            return Measures(~np.isfinite(values), values)
        if self.buckets:
            values = np.take([stats["min"], *stats["edges"]], np.asarray(stored[self.name], np.int64))
        else:
            values = scaling.unscale_values(stored[self.name], self.scale, stats).numpy()
        return Measures(self.flags(stored), values)

    def value_axis(self, stats: Stats) -> Axis:
        return Axis.of_numbers("value", stats)

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        value = super().decoded(measures, row, stats, names)
        return f"the bucket from {value:g}" if self.buckets else value
