"""Operations that neither converter has, in terms of those that both have."""

from typing import Any

import tensorflow as tf

from trainer.converting.flat_graph import Lowering
from transforms.lazy import Tensor


def _log1p(_: Any, values: Tensor) -> Tensor:
    """The quotient makes up for what the sum has rounded away."""
    sums = 1 + values
    return tf.where(tf.equal(sums, 1), values, tf.math.log(sums) * (values / (sums - 1)))


def _asinh(_: Any, values: Tensor) -> Tensor:
    """With no square that could overflow."""
    sizes = tf.abs(values)
    unit = tf.maximum(sizes, 1)
    shrunk = sizes / unit
    return tf.sign(values) * (tf.math.log(unit) + tf.math.log(shrunk + tf.sqrt(shrunk * shrunk + 1 / unit / unit)))


def _counted(compare: Any) -> Lowering:
    def search(op: Any, edges: Tensor, values: Tensor) -> Tensor:
        passed = tf.cast(compare(tf.expand_dims(edges, 1), tf.expand_dims(values, 2)), tf.int32)
        return tf.cast(tf.reduce_sum(passed, 2), op.outputs[0].dtype)

    return search


def _sliced(op: Any, values: Tensor, *bounds: Tensor) -> Tensor | None:
    """With neither a new axis nor an ellipsis, which LiteRT has only where it knows all sizes."""
    masks = {key: op.get_attr(f"{key}_mask") for key in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    if not (masks["new_axis"] or masks["ellipsis"]):
        return None
    known = (each if (static := tf.get_static_value(each)) is None else static.tolist() for each in bounds)
    (begin, end, strides), count = known, bounds[0].shape[0]
    index: list[Any] = []
    for at in range(count):
        has = {key for key, mask in masks.items() if mask >> at & 1}
        if "ellipsis" in has:
            index += [slice(None)] * (values.shape.rank - count + 1 + masks["new_axis"].bit_count())
        elif has & {"new_axis", "shrink_axis"}:
            index.append(None if "new_axis" in has else begin[at])
        else:
            index.append(slice(None if "begin" in has else begin[at], None if "end" in has else end[at], strides[at]))
    values = values[tuple(each for each in index if each is not None)]
    for axis, each in enumerate(each for each in index if each is None or isinstance(each, slice)):
        values = tf.expand_dims(values, axis) if each is None else values
    return values


def _divided(_: Any, values: Tensor, divisor: Tensor) -> Tensor | None:
    """LiteRT has it for no int64, such as the number of a month."""
    if values.dtype != tf.int64:
        return None
    return tf.cast(tf.cast(values, tf.int32) // tf.cast(divisor, tf.int32), tf.int64)


def _unpacked(op: Any, values: Tensor) -> list[Tensor] | None:
    """LiteRT has it for no int64, such as the flags of missing values."""
    parts = (tf.gather(values, index, axis=op.get_attr("axis") % values.shape.rank) for index in range(len(op.outputs)))
    return list(parts) if values.dtype == tf.int64 else None


LOWERINGS: dict[str, Lowering] = {
    "Asinh": _asinh,
    "ClipByValue": lambda _, values, low, high: tf.maximum(tf.minimum(values, high), low),
    "Expm1": lambda _, values: tf.exp(values) - 1,
    "FloorDiv": _divided,
    "Log1p": _log1p,
    "NotEqual": lambda _, first, second: ~tf.equal(first, second),
    "LowerBound": _counted(tf.less),
    "UpperBound": _counted(tf.less_equal),
    "StridedSlice": _sliced,
    "Unpack": _unpacked,
    "ShapeN": lambda op, *tensors: [tf.shape(each, op.outputs[0].dtype) for each in tensors],
    # The graph finds distinct values only to save work.
    "Unique": lambda op, values: [values, tf.range(tf.size(values, op.outputs[1].dtype))],
    **dict.fromkeys(("Identity", "IdentityN", "EnsureShape"), lambda _, *tensors: tensors),
}
