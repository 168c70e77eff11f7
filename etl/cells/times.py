"""Dates and times, in their usual spellings or in a stated format."""

import contextlib
import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.cells.arrays import AmbiguityError, Reasons, WrongTypeError, flags, matches, meant
from transforms.errors import JobError, quoted
from transforms.fields import Field
from transforms.spelling import NUMBER

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_CLOCK = (
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?)?"
    r"[ \x{202f}]?(?P<half>[ap]\.?m\.?)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<zone_h>\d\d?)(?::?(?P<zone_m>\d\d))?)?)?"
)
_YEAR_LAST = r"(?P<day>\d\d?)[-/.] ?(?P<month>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /](?P<month>[a-z]+)\.?,?[- /](?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    _YEAR_LAST,
)
_NAT = np.datetime64("NaT", "us")
FIRST, LAST = np.datetime64("0001-01-01", "us"), np.datetime64("9999-12-31T23:59:59.999999")


@dataclasses.dataclass(frozen=True)
class Times:
    moments: np.ndarray
    """Microseconds, with NaT where a time is missing or cannot be read."""
    in_utc: np.ndarray
    """Which had a zone, and so are now in UTC. The others are as their clock showed."""

    def as_iso(self) -> pa.Array:
        texts = pa.array(self.moments, from_pandas=True).cast(pa.string())
        return pc.binary_join_element_wise(texts, pc.if_else(self.in_utc, "Z", ""), "").fill_null("")

    def as_seconds(self) -> np.ndarray:
        return np.where(np.isnat(self.moments), np.nan, self.moments.view(np.int64) / 1e6)


def day_comes_first(texts: pa.Array) -> bool | None:
    """For dates such as 03/04/2024, the order that the others call for, where any does."""
    parts = _extract(pc.ascii_lower(pc.utf8_trim_whitespace(texts.unique())), _YEAR_LAST)[1]
    first, second = parts["day"], parts["month"]
    lead = int(((first > 12) & (second <= 12)).sum()) - int(((second > 12) & (first <= 12)).sum())
    return lead > 0 if lead else None


def read_times(array: pa.Array, field: Field, day_first: bool | None) -> tuple[Times, Reasons]:
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        times = _from_arrow(array)
        beyond = (times.moments < FIRST) | (times.moments > LAST)
        return Times(np.where(beyond, _NAT, times.moments), times.in_utc), [(beyond, "not within the years 1 to 9999")]
    if not pa.types.is_string(array.type):
        raise WrongTypeError("times")
    distinct = meant(array, {"NaT": ""} | field.words).dictionary_encode(null_encoding="encode")
    texts, index = distinct.dictionary, distinct.indices.to_numpy()
    times = _in_format(texts, field) if field.time_format else _in_any_spelling(texts, day_first)
    unreadable = flags(texts.is_valid()) & np.isnat(times.moments)
    if field.time_format:
        reasons = [(unreadable, f"not a time in the format {field.time_format}")]
    else:
        counted = unreadable & matches(texts, NUMBER)
        reasons = [(counted, "a number, not a time; see `unit` and `format`"), (unreadable, "not a time; see `format`")]
    return Times(times.moments[index], times.in_utc[index]), [(cells[index], why) for cells, why in reasons]


def _from_arrow(array: pa.Array) -> Times:
    zone = getattr(array.type, "tz", None)
    moments = array.cast(pa.timestamp("us", zone), safe=False).to_numpy(zero_copy_only=False)
    return Times(moments, np.full(len(array), zone is not None))


def _in_format(texts: pa.Array, field: Field) -> Times:
    import pandas as pd

    format_ = field.time_format or ""
    try:
        parsed = pd.to_datetime(texts.to_pandas(), format=format_, errors="coerce", utc=True)
    except ValueError as error:
        raise JobError(f"{field.used_by[0]}.format: {quoted(format_)} is not a strftime format: {error}") from None
    moments = parsed.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    in_utc = np.full(len(texts), "%z" in format_.lower())
    if field.words:
        # What `replace` put in is in ISO 8601.
        put_in = flags(pc.is_in(texts, pa.array(list(field.words.values()))))
        replaced = _in_any_spelling(pc.if_else(put_in, texts, None), None)
        return Times(np.where(put_in, replaced.moments, moments), np.where(put_in, replaced.in_utc, in_utc))
    return Times(moments, in_utc)


def _in_any_spelling(texts: pa.Array, day_first: bool | None) -> Times:
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:16].cast(pa.timestamp("us", zone))
            return _from_arrow(texts.cast(pa.timestamp("us", zone)))
    moments, in_utc = np.full(len(texts), _NAT), np.zeros(len(texts), bool)
    lowered = pc.ascii_lower(texts)
    for date in _DATES:
        rows, parts = _extract(lowered, date)
        if date == _YEAR_LAST:
            _put_in_order(parts, day_first, texts.take(rows))
        moments[rows], in_utc[rows] = _moments(parts), (parts["utc"] > 0) | (parts["sign"] != 0)
    return Times(moments, in_utc)


def _extract(texts: pa.Array, date: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows that have this kind of date, and their parts as numbers."""
    found = pc.extract_regex(texts, f"^{_WEEKDAY}{date}{_CLOCK}$")
    rows = np.flatnonzero(flags(found.is_valid()))
    raw = dict(zip(found.type.names, found.take(rows).flatten(), strict=True))

    def whole(name: str, absent: str = "0") -> np.ndarray:
        return pc.if_else(pc.utf8_is_digit(raw[name]), raw[name], absent).cast(pa.int64()).to_numpy()

    raw["part"] = pc.utf8_rpad(pc.utf8_slice_codeunits(raw["part"], 0, 6), 6, "0")
    parts = {name: whole(name) for name in ("year", "month", "hour", "minute", "second", "part", "zone_h", "zone_m")}
    named = pa.array(_MONTH_NUMBERS.values()).take(pc.index_in(raw["month"], pa.array(_MONTH_NUMBERS.keys())))
    century = np.where(parts["year"] < 69, 2000, 1900) * (pc.binary_length(raw["year"]).to_numpy() == 2)
    return rows, parts | {
        "year": parts["year"] + century,
        "month": parts["month"] + named.fill_null(0).to_numpy(),
        "day": whole("day", absent="1"),
        "am": flags(pc.starts_with(raw["half"], "a")),
        "pm": flags(pc.starts_with(raw["half"], "p")),
        "utc": pc.binary_length(raw["utc"]).to_numpy(),
        "sign": flags(pc.equal(raw["sign"], "+")).astype(int) - flags(pc.equal(raw["sign"], "-")),
    }


def _put_in_order(parts: dict[str, np.ndarray], day_first: bool | None, texts: pa.Array) -> None:
    first, second = parts["day"], parts["month"]
    if day_first is None:
        # Nobody puts the month first with full stops between.
        doubtful = (first != second) & (np.maximum(first, second) <= 12) & ~matches(texts, r"\D*\d+\..*")
        if doubtful.any():
            cure = 'State which on the feature: `format: "%d/%m/%Y"` or `format: "%m/%d/%Y"`'
            raise AmbiguityError(texts.filter(doubtful)[0].as_py(), f"could have the day or the month first. {cure}")
    elif not day_first:
        parts["day"], parts["month"] = second, first


def _moments(parts: dict[str, np.ndarray]) -> np.ndarray:
    hour, day, twelve_hour = parts["hour"], parts["day"], parts["am"] | parts["pm"]
    month = ((parts["year"] - 1970) * 12 + parts["month"] - 1).astype("datetime64[M]")
    date = month.astype("datetime64[D]") + (day - 1)
    valid = (parts["month"] >= 1) & (parts["month"] <= 12) & (date.astype("datetime64[M]") == month)
    valid &= (hour <= np.where(twelve_hour, 12, 23)) & (parts["minute"] < 60) & (parts["second"] <= 60)
    valid &= (parts["zone_h"] < 24) & (parts["zone_m"] < 60)
    hour = np.where(twelve_hour, hour % 12 + 12 * parts["pm"], hour)
    minutes = hour * 60 + parts["minute"] - parts["sign"] * (parts["zone_h"] * 60 + parts["zone_m"])
    moments = date.astype("datetime64[us]") + ((minutes * 60 + parts["second"]) * 10**6 + parts["part"])
    return np.where(valid & (moments >= FIRST) & (moments <= LAST), moments, _NAT)
