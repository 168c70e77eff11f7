"""The attributes of NetCDF and its CF conventions, which many HDF5 files use too."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from etl.formats.decoding.views import View, text_of

_DEFAULT_FILLS = {
    **{"i2": -32_767, "i4": -(2**31) + 1, "i8": -(2**63) + 2, "u2": 2**16 - 1, "u4": 2**32 - 1, "u8": 2**64 - 2},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}


def default_fill(dtype: np.dtype) -> Any:
    """What NetCDF leaves where nothing was written. For bytes, its manual says to assume none."""
    return _DEFAULT_FILLS.get(dtype.str[1:])


def numbers(view: View, attributes: Mapping[str, Any], fill: Any = None) -> View:
    """Unsigned, masked, unpacked, and as times, as far as the attributes say so. `fill` stands in for `_FillValue`."""
    stored = view.dtype.newbyteorder("=")
    sign = {"true": "u", "false": "i"}.get(text_of(attributes.get("_Unsigned")).lower())
    meant = np.dtype(f"{sign}{stored.itemsize}") if sign and stored.kind in "iu" else stored

    def as_stored(values: np.ndarray) -> np.ndarray:
        """Writers often give an attribute a wider type than the data, in which -999.9 is another number."""
        with np.errstate(over="ignore"):
            return values.astype(meant) if meant.kind == "f" or values.dtype.str[1:] == stored.str[1:] else values

    if meant != stored:
        view = view.then(lambda values: values.astype(meant), meant)
    marks = [attributes.get("_FillValue", fill and stored.type(fill)), attributes.get("missing_value")]
    if marks := [mark for each in marks for mark in as_stored(_numbers_in(each))]:
        view = view.then(lambda values: _masked(values, np.any([values == mark for mark in marks], axis=0)), meant)

    scale, offset = (
        _numbers_in(attributes.get(name, usual)) for name, usual in (("scale_factor", 1), ("add_offset", 0))
    )
    if scale.size != 1 or offset.size != 1:
        return View.unreadable("its scale_factor or add_offset is not one number", view.shape)
    is_packed = bool(scale != 1 or offset != 0)
    low, high = _valid_range(attributes)
    # CF wants the range in packed numbers, but files such as NCEP's give it as floats in the unpacked units.
    bounds_unpacked = (
        is_packed and stored.kind in "iu" and "f" in (low.dtype.kind * low.size + high.dtype.kind * high.size)
    )
    if not bounds_unpacked:
        view = _within(view, as_stored(low), as_stored(high))
    if is_packed:
        view = view.then(lambda values: _unpacked(values, _as_written(scale), _as_written(offset)), np.float64)
    if bounds_unpacked:
        half_a_step = abs(_as_written(scale)) / 2
        view = _within(view, low - half_a_step, high + half_a_step)
    units, calendar = text_of(attributes.get("units")), text_of(attributes.get("calendar")) or "standard"
    if " since " in units and _is_time(units, calendar):
        view = view.then(functools.partial(_times, units, calendar), "datetime64[us]", zone="UTC")
    return view


def texts(view: View, attributes: Mapping[str, Any]) -> View:
    """From an array of characters whose last axis runs along each text, which is how NetCDF 3 holds them."""
    *shape, length = view.shape
    encoding = text_of(attributes.get("_Encoding"))

    def join(characters: np.ndarray) -> np.ndarray:
        joined = np.ascontiguousarray(characters).view(f"S{length}")[..., 0]
        return np.strings.decode(joined, encoding) if encoding else joined

    return view.then(join, f"{'U' if encoding else 'S'}{length}", shape=tuple(shape)) if length else view


def _numbers_in(attribute: Any) -> np.ndarray:
    """Some writers give a number as text."""
    values = np.ravel(attribute)
    with contextlib.suppress(ValueError):
        return values if values.dtype.kind in "iuf" else np.array([float(text_of(attribute))])
    return np.empty(0)


def _as_written(number: np.ndarray) -> float:
    """A float32 of 0.01 is 0.01, and not 0.009999999776."""
    return float(str(number[0]))


def _valid_range(attributes: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Each end as an array of one number, or of none."""
    if (both := _numbers_in(attributes.get("valid_range"))).size == 2:
        return both[:1], both[1:]
    return _numbers_in(attributes.get("valid_min"))[:1], _numbers_in(attributes.get("valid_max"))[:1]


def _within(view: View, low: np.ndarray, high: np.ndarray) -> View:
    if not low.size and not high.size:
        return view
    least, most = low[0] if low.size else -np.inf, high[0] if high.size else np.inf
    return view.then(
        lambda values: _masked(values, (np.asarray(values) < least) | (np.asarray(values) > most)), view.dtype
    )


def _masked(values: np.ndarray, is_missing: Any) -> np.ndarray:
    return np.ma.masked_array(values, is_missing) if is_missing.any() else values


def _unpacked(values: np.ndarray, scale: float, offset: float) -> np.ndarray:
    return _masked(np.asarray(np.asarray(values, np.float64) * scale + offset), np.ma.getmaskarray(values))


@functools.lru_cache
def _is_time(units: str, calendar: str) -> bool:
    """Units that name no moment, such as "seconds since start", leave the values numbers."""
    with contextlib.suppress(ValueError):
        return _times(units, calendar, np.zeros(1)) is not None
    return False


def _times(units: str, calendar: str, counts: np.ndarray) -> np.ndarray:
    """In UTC. Times of a calendar that NumPy lacks, such as a climate model's without leap years, come as text."""
    import xarray

    flat = np.asarray(counts).ravel()
    is_missing = np.ma.getmaskarray(counts).ravel() | ~np.isfinite(flat)
    present = xarray.Variable("row", flat[~is_missing], {"units": units, "calendar": calendar})
    found = (
        xarray.coders.CFDatetimeCoder(time_unit="us").decode(present).values if present.size else np.empty(0, "M8[us]")
    )
    if found.dtype.kind == "O":
        found = np.array([f"{time.isoformat()}Z" for time in found])
    times = np.zeros(len(flat), found.dtype)
    times[~is_missing] = found
    return _masked(times.reshape(counts.shape), is_missing.reshape(counts.shape))
