"""Calendar arithmetic in the transform graph, where TensorFlow has none of its own."""

import datetime
import functools
import math
import zoneinfo

import numpy as np

from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import exact
from transforms.ops.scaling import count_edges_below

CYCLES = ("day", "week", "month", "year")
PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
DAY = 86_400

_ISO = (
    r"^(\d{4})-(0[1-9]|1[0-2])-(\d\d)"
    r"(?:[Tt ]([01]\d|2[0-3])(?::([0-5]\d)(?::((?:[0-5]\d|60)(?:\.\d+)?))?)? ?(?:([Zz+-])(?:(\d\d)(?::?(\d\d))?)?)?)?$"
)
_CYCLE_MONTHS, _CYCLE_DAYS = 4800, 146_097  # the calendar repeats after 400 years
_MONTH_STARTS = np.arange(_CYCLE_MONTHS + 13).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)


def parse_iso(texts: Tensor, key: str) -> tuple[Tensor, Tensor]:
    """Seconds since 1970 (NaN where missing), and whether each text had a zone, which makes them UTC."""
    message = f"{key} needs a time in ISO 8601, such as 2024-01-31T09:30:00, and got"
    missing = cleaning.says_no_value(texts)
    texts = cleaning.require(missing | tf.strings.regex_full_match(texts, _ISO), texts, message)
    spaced = tf.strings.regex_replace(tf.where(missing, "1970-01-01", texts), _ISO, r"\1,\2,\3,0\4,0\5,0\6,0\8,0\9,\7")
    parts = tf.reshape(tf.strings.split(spaced, ",").values, [-1, 9])
    year, month, day, hour, minute, second, zone_hours, zone_minutes = tf.unstack(
        tf.strings.to_number(parts[:, :8], tf.float64), axis=1
    )
    months = (year - 1970) * 12 + month - 1
    month_start, next_start = _first_day(months), _first_day(months + 1)
    zone = cleaning.require((day >= 1) & (day <= next_start - month_start), texts, message)
    sign = tf.where(tf.equal(zone, ""), "", parts[:, 8])
    ahead = (zone_hours * 3600 + zone_minutes * 60) * tf.where(tf.equal(sign, "-"), exact(-1), exact(1))
    seconds = (month_start + day - 1) * DAY + hour * 3600 + minute * 60 + second - ahead
    return tf.where(missing, exact(math.nan), seconds), tf.not_equal(sign, "")


def to_wall_clock(utc_seconds: Tensor, timezone: str) -> Tensor:
    if timezone == "UTC":
        return utc_seconds
    changes, offsets = _offset_changes(timezone)
    return utc_seconds + tf.gather(exact(offsets), count_edges_below(cleaning.fill_missing(utc_seconds, 0), changes))


def phases(seconds: Tensor) -> Tensor:
    """For each of `CYCLES`, the share of it that has passed. Weeks begin on Monday."""
    days = seconds / DAY
    in_cycle = tf.math.floormod(days, _CYCLE_DAYS)
    month = count_edges_below(in_cycle, _MONTH_STARTS[:_CYCLE_MONTHS]) - 1

    def share(first_month: Tensor, months: int) -> Tensor:
        start, end = (tf.gather(exact(_MONTH_STARTS), first_month + step) for step in (0, months))
        return (in_cycle - start) / (end - start)

    day, week = tf.math.floormod(seconds, DAY) / DAY, tf.math.floormod(days + 3, 7) / 7
    return tf.stack([day, week, share(month, 1), share(month // 12 * 12, 12)], axis=-1)


def _first_day(months: Tensor) -> Tensor:
    """The day since 1970 on which each month since 1970 begins."""
    in_cycle = tf.cast(tf.math.floormod(months, _CYCLE_MONTHS), tf.int64)
    return tf.floor(months / _CYCLE_MONTHS) * _CYCLE_DAYS + tf.gather(exact(_MONTH_STARTS), in_cycle)


@functools.cache
def _offset_changes(timezone: str) -> tuple[list[int], list[float]]:
    """The moments from 1900 to 2100 at which a zone's offset changes, and the offsets before, between and after."""
    zone = zoneinfo.ZoneInfo(timezone)
    epoch = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

    def offset_at(second: int) -> float:
        offset = (epoch + datetime.timedelta(seconds=second)).astimezone(zone).utcoffset()
        return offset.total_seconds() if offset else 0.0

    start, step = -70 * 366 * DAY, 3 * DAY
    changes, offsets = [], [offset_at(start)]
    for after in range(start, 131 * 366 * DAY, step):
        if offset_at(after) != offsets[-1]:
            before = after - step
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if offset_at(middle) == offsets[-1] else (before, middle)
            changes.append(after)
            offsets.append(offset_at(after))
    return changes, offsets
