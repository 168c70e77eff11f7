"""Bytes of no known format, which may be pixels or numbers."""

import contextlib
import math
from typing import Any

import numpy as np

from etl.columns.arrays import WrongTypeError
from fullpass.job_init import names
from fullpass.job_init.array_kinds import image_options
from fullpass.job_init.draft import Entry
from fullpass.job_init.values import Values
from transforms.ops.pixels import CHANNELS

_SMALLEST_SIDE = 8


def bare_feature(name: str, contents: list[bytes], others: dict[str, Values]) -> Entry:
    if dtype := next((dtype for dtype in ("float32", "float64") if _are_floats(contents, dtype)), None):
        return Entry(name, {"type": "tensor", "dtype": dtype}, "bare bytes: check `dtype`, and add their `shape`")
    lengths = sorted(map(len, contents))
    stated = _stated_sides(others)
    if stated and (channels := lengths[len(lengths) // 2] / math.prod(side for _, side in stated)):
        (height_field, height), (width_field, width) = stated
        if lengths[0] != lengths[-1]:
            channels = min(CHANNELS, key=lambda count: abs(count - channels))
            raw = {"shape": [height_field, width_field, channels]}
            return Entry(name, image_options(height, width, channels == 1) | {"raw": raw}, "bare pixels: check `raw`")
        if channels in CHANNELS:
            return _pixels(name, contents, height, width, int(channels))
    if lengths[0] != lengths[-1]:
        return Entry(name, {}, left_out="it holds bytes of no known format")
    for channels in (3, 1):
        if (side := math.isqrt(lengths[0] // channels)) >= _SMALLEST_SIDE and side * side * channels == lengths[0]:
            return _pixels(name, contents, side, side, channels)
    return Entry(name, {"type": "tensor", "dtype": "uint8"}, "bare bytes: check `dtype`, and add their `shape`")


def _pixels(name: str, contents: list[bytes], height: int, width: int, channels: int) -> Entry:
    """In the right layout, a pixel is like its neighbours."""
    levels = np.frombuffer(b"".join(contents[:32]), np.uint8).astype(np.float32)
    last = levels.reshape(-1, height, width, channels)
    first = levels.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
    last_roughness, first_roughness = (
        sum(np.abs(np.diff(images, axis=axis)).mean() for axis in (1, 2)) for images in (last, first)
    )
    raw: dict[str, Any] = {"shape": [height, width, channels]}
    if first_roughness < last_roughness:
        raw = {"shape": [channels, height, width], "layout": "chw"}
    return Entry(name, image_options(height, width, channels == 1) | {"raw": raw}, "bare pixels: check `raw`")


def _are_floats(contents: list[bytes], dtype: str) -> bool:
    """Other bytes, read so, give sizes that no data has."""
    if len(lengths := set(map(len, contents))) > 1 or lengths.pop() % np.dtype(dtype).itemsize:
        return False
    sizes = np.abs(np.frombuffer(b"".join(contents[:32]), dtype))
    sizes = sizes[sizes != 0]
    return bool(len(sizes)) and bool(np.mean((sizes > 1e-12) & (sizes < 1e9)) > 0.98)


def _stated_sides(others: dict[str, Values]) -> list[tuple[str, int]]:
    """The fields that give a height and a width, each with its usual value."""
    found = []
    for word in ("height", "width"):
        with contextlib.suppress(WrongTypeError, StopIteration):
            values = next(values for name, values in others.items() if names.hints_at(name, word))
            found += [(values.name, int(np.median(values.finite)))] if (values.finite >= 1).any() else []
    return found if len(found) == 2 and all(side > 0 for _, side in found) else []
