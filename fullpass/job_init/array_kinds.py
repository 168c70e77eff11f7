"""Cells that hold several values: tensors, pixels, and lists of categories."""

import collections
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import flags, matches, simplified
from etl.parsing import written_lists
from etl.parsing.texts import read_texts
from fullpass.job_init.draft import Entry
from fullpass.job_init.number_kinds import are_whole
from fullpass.job_init.text_kinds import SEPARATORS
from fullpass.job_init.values import Values
from transforms.fields import Field
from transforms.ops.pixels import CHANNELS

_LONGEST_SIDE = 64
_SMALLEST_SIDE = 8
_SMALLEST_PHOTO = 32
_ITEMS = 2**16
_WRITTEN_CELLS = 2000
_TELEPHONE = r"\+?\d+( \d{2,4}){1,4}"


def image_options(height: int, width: int, is_grey: bool) -> dict[str, Any]:
    """Small, so that it trains in minutes. Grey images are often of writing or scans, which a mirror would change."""
    shrink = min(_LONGEST_SIDE / max(height, width), 1)
    options: dict[str, Any] = {"type": "image", "size": [max(round(side * shrink), 1) for side in (height, width)]}
    if is_grey:
        return options | {"channels": 1}
    return options | ({"augment": ["flip", "crop"]} if min(height, width) >= _SMALLEST_PHOTO else {})


def tensor_options(shapes: list[tuple[int, ...]]) -> dict[str, Any]:
    """A job takes the shape of the first rows, so one that varies must be stated."""
    usual, count = collections.Counter(shapes).most_common(1)[0]
    return {"type": "tensor"} | ({"shape": [None, *usual[1:]]} if count < 0.995 * len(shapes) else {})


def shapes_of(values: Values) -> list[tuple[int, ...]]:
    return [tuple(shape) for each in values.nested for shape in each.shapes[each.sizes > 0].tolist()]


def items_of(values: Values) -> list[pa.Array]:
    """Values from inside its lists."""
    step = _ITEMS // len(values.nested) + 1
    return [simplified(each.values[:step])[0] for each in values.nested if each.values.null_count < len(each.values)]


def list_of_classes(values: Values) -> str | None:
    """A separator to join its lists with, if they hold texts, or whole numbers and vary in length."""
    items, shapes = items_of(values), set(shapes_of(values))
    if numbers := [each.to_numpy(zero_copy_only=False) for each in items if _is_number(each.type)]:
        joined = np.concatenate(numbers)
        is_one_axis = {len(shape) for shape in shapes} == {1}
        if not (is_one_axis and len(shapes) > 1 and are_whole(joined) and joined.min() >= 0):
            return None
    texts = "".join({text for each in items for text in read_texts(each)[0].to_pylist()})
    return next((separator for separator in SEPARATORS if separator not in texts), "\x1f")


def array_feature(values: Values) -> Entry:
    if separator := list_of_classes(values):
        return Entry(values.name, {"type": "category", "separator": separator})
    shapes, items = shapes_of(values), items_of(values)
    if {each.type for each in items} == {pa.uint8()} and (options := _pixel_options(shapes)):
        return Entry(values.name, options)
    entry = Entry(values.name, tensor_options(shapes))
    first = next(column[:1] for _, column in values.pieces)
    if all(column.equals(first.take([0] * len(column))) for _, column in values.pieces):
        entry.left_out = "every row has the same values"
    elif len({shape[1:] for shape in shapes}) > 1 and "shape" in entry.options:
        entry.left_out = "its shape varies in another axis than the first"
    return entry


def written_tensor(values: Values) -> Entry | None:
    """For cells such as `0.5 1.5 2.5`. Whole numbers in lists of several lengths are left to be categories."""
    if not values.is_written:
        return None
    texts = values.stored.filter(flags(pc.not_equal(values.stored, "")))
    texts = texts.take(np.arange(0, len(texts), len(texts) // _WRITTEN_CELLS + 1))
    if not len(texts) or written_lists.are_lists(texts).mean() < 0.9 or matches(texts, _TELEPHONE).mean() > 0.9:
        return None
    if 2 * len(values.finite) > flags(pc.not_equal(values.stored, "")).sum():  # 1,234 and (12.5) are numbers
        return None
    nested, reasons = written_lists.read_lists(texts, Field(values.name, "tensor"))
    is_read = ~np.any([rows for rows, _ in reasons], axis=0) & (nested.sizes > 0)
    if is_read.mean() < 0.9 or (nested.sizes > 1).mean() < 0.5:
        return None
    options = tensor_options([tuple(shape) for shape in nested.shapes[is_read].tolist()])
    numbers = nested.values.to_numpy(zero_copy_only=False)
    are_tags = (
        "shape" in options and are_whole(numbers[np.isfinite(numbers)]) and matches(texts, r"\d+([,;|] ?\d+)*").all()
    )
    return None if are_tags else Entry(values.name, options)


def _pixel_options(shapes: list[tuple[int, ...]]) -> dict[str, Any] | None:
    shape = shapes[0]
    if len(shape) not in (2, 3):
        return None
    if min(shape[:2]) >= _SMALLEST_SIDE and (channels := (*shape, 1)[2]) in CHANNELS:
        return image_options(shape[0], shape[1], channels == 1)
    if len(shape) == 3 and shape[0] in CHANNELS and min(shape[1:]) >= _SMALLEST_SIDE and len(set(shapes)) == 1:
        return image_options(shape[1], shape[2], shape[0] == 1) | {"raw": {"shape": list(shape), "layout": "chw"}}
    return None


def _is_number(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean))
