"""Time zones that are written by name."""

import datetime
import functools
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Those that the tz database uses for one offset only; and PST, which Manila has too.
_HOURS = {
    **{"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "akst": -9, "akdt": -8, "hst": -10},
    **{"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "sast": 2, "wat": 1},
    **{"eat": 3, "pkt": 5, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10},
    **{"aedt": 11, "nzst": 12, "nzdt": 13, "ut": 0, "utc": 0, "gmt": 0, "z": 0},
}
NAME = r"[a-z]+(?:/[a-z_-]+){1,2}|[a-z]{1,4}"
"""In lower case: an abbreviation, or a name of the tz database."""


def in_utc(moments: np.ndarray, names: pa.Array, own_zone: str | None) -> np.ndarray:
    """From the clocks of the named zones; the empty name leaves a time as it is, and an unknown one gives NaT.

    CST and IST have several meanings, and so are known only where `own_zone` uses them.
    """
    moments = moments.copy()
    for name in filter(None, names.unique().to_pylist()):
        rows = np.flatnonzero(pc.equal(names, name))
        if (offset := _offsets(own_zone).get(name)) is not None:
            moments[rows] -= offset
        elif zone := _zones().get(name):
            moments[rows] -= offsets_at(moments[rows], zone)
        else:
            moments[rows] = np.datetime64("NaT")
    return moments


def offsets_at(clocks: np.ndarray, name: str) -> np.ndarray:
    """Arrow's own `assume_timezone` needs the system's tz files, and knows no summer time past their last entry."""
    zone = zoneinfo.ZoneInfo(name)
    minutes, index = np.unique(clocks.astype("datetime64[m]"), return_inverse=True)
    offsets = [zone.utcoffset(each) if isinstance(each, datetime.datetime) else None for each in minutes.tolist()]
    return np.array(offsets, "timedelta64[us]")[index]


@functools.cache
def _offsets(own_zone: str | None) -> dict[str, np.timedelta64]:
    hours = dict(_HOURS)
    for month in (1, 7):
        moment = datetime.datetime(2024, month, 15, tzinfo=zoneinfo.ZoneInfo(own_zone or "UTC"))
        hours[(moment.tzname() or "").lower()] = (moment.utcoffset() or datetime.timedelta()).total_seconds() / 3600
    return {name: np.timedelta64(round(offset * 60), "m") for name, offset in hours.items()}


@functools.cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones() if "/" in name}
