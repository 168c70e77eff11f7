"""A number: scaled, or put into buckets of equal count."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pydantic

from fullpass_common.errors import quoted
from transforms.features.base import Feature
from transforms.fields import Field, Form
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning, scaling
from transforms.ops.cleaning import Tokens
from transforms.options import Name, refuse
from transforms.statistics.groups import GroupMoments
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.quantiles import Quantiles, knots_of, quantiles_of
from transforms.statistics.stats import Stats
from transforms.statistics.summaries import Moments

_VALUES_FOR_THE_MODEL = 2**13
_VALUES_FOR_THE_TRANSFORM = 2**17
_MOST_GROUPS = 1_000_000
_MARKS_IN_GROUPS = 33


class _Numbers(NamedTuple):
    values: Tensor
    groups: Tokens | None = None


class NumberFeature(Feature):
    fills_missing: ClassVar[bool] = True

    type: Literal["number"]
    scale: scaling.Scale = "standard"
    buckets: Annotated[int, pydantic.Field(ge=2, le=10_000)] | None = None
    per: Name | None = None

    @pydantic.model_validator(mode="after")
    def _scale_or_buckets(self) -> Self:
        if self.buckets and self.states("scale"):
            refuse("buckets follow the order of the values, which no scale changes. Remove `scale`.", "scale")
        if self.per and (self.buckets or self.scale in ("quantile", "none")):
            refuse("this goes with the scales standard, minmax and log. Choose one, or remove it.", "per")
        return self

    @property
    def helpers(self) -> list[str]:
        return [self.per] if self.per else []

    @property
    def cleaned_fields(self) -> list[str]:
        return self.fields

    def needs(self) -> list[Field]:
        return [*super().needs(), *(self.helper_field("per", "text") for _ in self.helpers)]

    def form(self) -> Form:
        return "number"

    def clean(self, fields: list[Tensor]) -> _Numbers:
        values = cleaning.numbers(cleaning.one_per_row(fields[0], self.job_key), self.rules())
        if not fields[1:]:
            return _Numbers(values)
        groups = cleaning.text(fields[1], self.helper_rules("per"))
        return _Numbers(values, Tokens(cleaning.truths_in_lower_case(groups.distinct), groups.index))

    def plain(self, cleaned: _Numbers) -> Tensor:
        return cleaned.values

    def observe(self, values: _Numbers) -> list[Tensor]:
        return [values.values, *((values.groups.distinct, values.groups.index) if values.groups else ())]

    def summarize(self, *observed: np.ndarray) -> tuple[Any, ...]:
        values, *groups = observed
        by_rank = self.buckets or self.scale == "quantile"
        quantiles = Quantiles.of(values, _VALUES_FOR_THE_TRANSFORM if by_rank else _VALUES_FOR_THE_MODEL)
        summary = Moments.of(values[:, None]), quantiles, *scaling.log_moments(self.scale, values[:, None])
        if not groups:
            return summary
        return *summary, GroupMoments.of(scaling.signed_log(values) if self.scale == "log" else values, *groups)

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
        if self.per:
            stats |= self._of_groups(summary[-1], stats)
        if stats["min"] == stats["max"]:
            stats["notes"] = [f"every value in the training split is {stats['min']:g}, so it tells the model nothing"]
        return stats

    def transform(self, values: _Numbers, stats: Stats) -> dict[str, Tensor]:
        if values.groups:
            return {self.name: scaling.scale_by_group(values.values, values.groups, self.scale, stats)}
        if self.buckets:
            bucket = scaling.count_edges_below(cleaning.fill_missing(values.values, stats["mean"]), stats["edges"])
            return {self.name: tf.cast(bucket, tf.float32)}
        return {self.name: scaling.scale_values(values.values, self.scale, stats)}

    def shared_steps(self) -> Hashable:
        return self.name if self.per or self.buckets or self.scale == "quantile" else (self.scale,)

    @classmethod
    def transform_together(
        cls, features: Sequence[Self], values: Sequence[_Numbers], stats: Sequence[Stats]
    ) -> dict[str, Tensor]:
        scaled = scaling.scale_columns([own.values for own in values], features[0].scale, stats)
        return {feature.name: own for feature, own in zip(features, scaled, strict=True)}

    def scaled_marks(self, marks: list[float], stats: Stats) -> np.ndarray:
        """Where these quantiles lie for the model. Within groups that is not known, so they cover the usual range."""
        if self.per:
            return np.linspace(*((0, 1) if self.scale == "minmax" else (-3, 3)), max(len(marks), _MARKS_IN_GROUPS))
        return self.transform(_Numbers(cleaning.exact(marks)), stats)[self.name].numpy().astype(np.float64)

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        if (given := fields.get(self.sources[0])) is not None:
            is_clean = given.dtype == tf.float64 and not (self.rules().rewrites())
            values = np.asarray(given if is_clean else self.clean([given]).values)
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
        if self.per:
            return f"{float(scaling.scale_values(cleaning.exact(value), self.scale, stats)):.3g}, scaled in its group"
        return f"the bucket from {value:g}" if self.buckets else value

    def _of_groups(self, moments: GroupMoments, stats: Stats) -> Stats:
        if not 0 < len(moments) <= _MOST_GROUPS:
            cause = f"{quoted(self.per)} has {len(moments):,} values in the training split"
            raise self.unusable(cause, f"Name in `per` a field with 1 to {_MOST_GROUPS:,}")
        return {"groups": scaling.group_terms(self.scale, moments, stats), "group_count": len(moments)}
