"""Finds times: stored as such, written out, or counted from 1970."""

import datetime
import itertools

import numpy as np
import pyarrow as pa

from etl.columns.arrays import AmbiguityError, matches
from etl.parsing import times
from fullpass.job_init import names
from fullpass.job_init.draft import Entry
from fullpass.job_init.values import Values, says_no_number
from transforms.fields import Field
from transforms.ops.calendar import PER_SECOND

_TRIED = 2000
_READABLE = 0.995
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S.%f")
_NOT_DETECTED = (*_CLOCKS, "%m/%Y", "%b-%y", "%Y-%m-%d-%H", "%Y-%m-%d-%H-%M-%S", "%Y:%m:%d %H:%M:%S")
_ORDERS = [
    order.replace("/", mark) + clock
    for order, mark, clock in itertools.product(
        ("%d/%m/%y", "%d/%m/%Y", "%m/%d/%y", "%m/%d/%Y", "%y/%m/%d"), "/-.", ["", *(f" {clock}" for clock in _CLOCKS)]
    )
]
_YEAR = 365.25 * 86400


def time_feature(values: Values) -> Entry | None:
    kind = values.stored_type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return Entry(values.name, {"type": "datetime"})
    if len(values.finite) > sum(values.words.values()):
        if unit := _unit(values.name, values.finite):
            return Entry(values.name, {"type": "datetime", "unit": unit})
        if not (19e6 < values.finite.min() <= values.finite.max() < 21e6):  # as 20240325 is
            return None
    written = [text for text in values.counts if not says_no_number(text)]
    texts = pa.array(written[:: len(written) // _TRIED + 1], pa.string())
    if not len(texts) or matches(texts, r"(?s).*\d.*").mean() < 0.5:
        return None
    weights = np.array([values.counts[text] for text in texts.to_pylist()])

    day_first, year_last = (weigh(values.texts).verdict(True) for weigh in (times.day_evidence, times.year_evidence))
    order, century = times.DateOrder(day_first, bool(year_last)), datetime.date.today().year - 99

    def read(format_: str | None, earliest_year: int | None = century) -> np.ndarray:
        field = Field(values.name, "time", time_format=format_, earliest_year=earliest_year)
        return times.read_times(texts, field, order)[0].moments

    def reads(format_: str | None) -> bool:
        return bool(np.average(~np.isnat(read(format_)), weights=weights) >= _READABLE)

    def years(format_: str) -> int:
        return len(np.unique(read(format_).astype("datetime64[Y]")))

    entry, format_ = Entry(values.name, {"type": "datetime"}), None
    try:
        if not reads(None):
            has_marks = matches(texts, r".*\w[-:/]\d.*").mean() > 0.5
            if not (has_marks and (format_ := next(filter(reads, _NOT_DETECTED), None))):
                return None
    except AmbiguityError:
        # Days that are taken for years spread over more of them.
        if not (format_ := min(filter(reads, _ORDERS), key=years, default=None)):
            entry.left_out = "no date tells the order of day, month and year: state `format`"
            return entry
        entry.remark = "no date tells the order of day, month and year: check `format`"
    entry.options |= {"format": format_} if format_ else {}
    try:
        read(format_, earliest_year=None)
    except AmbiguityError:
        entry.options["earliest_year"] = century
        entry.remark = "; ".join(filter(None, [entry.remark, "no date tells its century: check `earliest_year`"]))
    return entry


def _unit(name: str, numbers: np.ndarray) -> str | None:
    """Any large number could be a time, so one with no telling name must lie in a few recent years."""
    is_named = names.hints_at(name, names.TIME)
    for unit, per_second in PER_SECOND.items():
        first, last = 1970 + np.quantile(numbers, [0.005, 0.995]) / per_second / _YEAR
        is_recent = 2005 < first < last < min(first + 12, 2035) and not names.hints_at(name, names.CODE)
        could_be_times = np.abs(numbers).max() / per_second < 1000 * _YEAR
        if could_be_times and (1980 < first <= last < 2100 if is_named else is_recent):
            return unit
    return None
