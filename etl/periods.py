"""Divides rows into slices by the day, week, month or year of a time."""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import AmbiguityError, matches
from etl.parsing import times
from etl.parsing.evidence import Evidence
from etl.parsing.texts import numbers_in
from etl.slices import MISSING, MOST_SLICES, OTHERS, tidied
from fullpass_common.errors import DataError, quoted
from transforms.fields import Field
from transforms.ops.calendar import PER_SECOND
from transforms.ops.spelling import NUMBER

PERIODS = ("day", "week", "month", "year")
_READABLE = 0.9

Columns = Callable[[], Iterable[tuple[pa.Array, np.ndarray]]]
"""Gives all of a field's texts, each with whether its row is scored."""


@dataclasses.dataclass(frozen=True)
class PeriodSlicer:
    field: Field
    order: times.DateOrder
    no_value: tuple[str, ...]
    period: str = "day"
    starts: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, "datetime64[D]"))

    @classmethod
    def of(
        cls, columns: Columns, field: Field, usual: times.DateOrder, no_value: tuple[str, ...], period: str | None
    ) -> "PeriodSlicer | None":
        """`field` is as the job reads it. Unless a period is asked for, None where the values are not plainly times."""
        first = next((texts for column, _ in columns() if len(texts := _present(column, no_value))), None)
        may_be_digits = period or field.form == "time" or field.time_unit
        try:
            if first is not None and (may_be_digits or not matches(first, NUMBER).all()):
                # Which day is meant does not matter here.
                readers = (cls(field, times.DateOrder(day_first, True), no_value) for day_first in (True, False))
                if max(np.mean(~np.isnat(each._days(first))) for each in readers) >= _READABLE:
                    return cls(field, _order_in(columns, usual), no_value)._divided(columns, period)
            cause = "its values are no times. If they are numbers, make a `datetime` feature of them, with a `unit`"
        except AmbiguityError as doubt:
            cause = f"{quoted(doubt.value)} {doubt.explanation}"
        if period:
            raise DataError(f"--by {quoted(field.name)}: {cause}.")
        return None

    @property
    def names(self) -> list[str]:
        return [*map(str, self.starts), OTHERS, MISSING]

    def __call__(self, column: pa.Array) -> np.ndarray:
        """Each row's index in `names`."""
        texts = tidied(column, self.no_value)
        starts = _starts(self._days(texts), self.period)
        indices = np.where(np.isnat(starts), len(self.starts), np.searchsorted(self.starts, starts))
        return indices + pc.equal(texts, "").to_numpy(zero_copy_only=False)

    def _divided(self, columns: Columns, period: str | None) -> "PeriodSlicer | None":
        """By default into the shortest periods of which the scored rows do not have too many."""
        everywhere = scored = self.starts
        for column, is_scored in columns():
            days = self._days(tidied(column, self.no_value))
            everywhere = np.union1d(everywhere, days[~np.isnat(days)])
            scored = np.union1d(scored, days[~np.isnat(days) & is_scored])
        if len(everywhere) == 1 and not period:  # such as times of day
            return None
        short_enough = (each for each in PERIODS if len(np.unique(_starts(scored, each))) <= MOST_SLICES)
        period = period or next(short_enough, PERIODS[-1])
        return dataclasses.replace(self, period=period, starts=np.unique(_starts(everywhere, period)))

    def _days(self, texts: pa.Array) -> np.ndarray:
        """On the clock of the field's time zone."""
        if unit := self.field.time_unit:
            numbers = numbers_in(texts)
            counts = numbers / PER_SECOND[unit]
            counts = np.where(np.isin(numbers, self.field.markers) | (np.abs(counts) > 2e11), np.nan, counts)
            found = times.Times((counts * 1e6).astype("datetime64[us]"), np.ones(len(texts), bool))
        else:
            found = times.read_times(texts, self.field, self.order)[0]
        local = pd.DatetimeIndex(found.moments, tz="UTC").tz_convert(self.field.time_zone or "UTC").tz_localize(None)
        return np.where(found.in_utc, local.to_numpy(), found.moments).astype("datetime64[D]")


def _present(column: pa.Array, no_value: tuple[str, ...]) -> pa.Array:
    return (texts := tidied(column, no_value)).filter(pc.not_equal(texts, ""))


def _order_in(columns: Columns, usual: times.DateOrder) -> times.DateOrder:
    days = years = Evidence()
    for column, _ in columns():
        days, years = days + times.day_evidence(column), years + times.year_evidence(column)
    day_first, year_last = days.verdict(True), years.verdict(True)
    return times.DateOrder(usual.day_first if day_first is None else day_first, bool(year_last) or usual.year_last)


def _starts(days: np.ndarray, period: str) -> np.ndarray:
    """A week begins on Monday, and is named after that day."""
    if period == "week":
        return days - (days.view(np.int64) + 3) % 7
    return days.astype(f"datetime64[{period[0].upper()}]")
