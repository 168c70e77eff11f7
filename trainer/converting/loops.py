"""A recurrent layer's loop, over plain tensors. LiteRT takes TensorFlow's lists only where their sizes are fixed."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from trainer.converting.flat_graph import LOOPS, FlatGraph, Lowering
from transforms.lazy import Tensor


class _Reserved(NamedTuple):
    """A list that is yet to be filled. The loop knows the size of the batch."""

    count: Tensor
    sizes: list[int]
    dtype: tf.DType


def with_plain_loops(graph: FlatGraph, lowerings: dict[str, Lowering], floats: tf.DType) -> dict[str, Lowering]:
    def loop(op: Any, *given: Any) -> list[Tensor]:
        cond, body = (functools.partial(graph.called, op.get_attr(key).name, found, floats) for key in ("cond", "body"))
        pairs = zip(op.inputs, given, strict=True)
        steps = next((own for old, own in pairs if old.dtype == tf.variant and tf.is_tensor(own)), None)
        start = [_empty(each, steps) if isinstance(each, _Reserved) else each for each in given]
        if steps is not None and steps.shape[0] == 1:
            return body(start)
        shapes = [
            own.shape if old.dtype == tf.variant else old.shape for old, own in zip(op.outputs, start, strict=True)
        ]

        def next_values(*values: Tensor) -> list[Tensor]:
            return list(map(tf.ensure_shape, body(values), shapes))

        return list(tf.while_loop(lambda *values: cond(values)[0], next_values, start, shapes))

    found = lowerings | dict.fromkeys(LOOPS, loop) | _LISTS
    return found


def _empty(reserved: _Reserved, steps: Tensor) -> Tensor:
    zeros = tf.zeros(tf.stack([reserved.count, tf.shape(steps)[1], *reserved.sizes]), reserved.dtype)
    return tf.ensure_shape(zeros, [None, steps.shape[1], *reserved.sizes])


def _set_item(_: Any, items: Tensor, index: Tensor, item: Tensor) -> Tensor:
    return dynamic_update_slice(items, tf.expand_dims(item, 0), tf.stack([index, *[0] * item.shape.rank]))


_LISTS: dict[str, Lowering] = {
    "TensorListFromTensor": lambda _, items, shape: items,
    "TensorListStack": lambda _, items, shape: items,
    "TensorListGetItem": lambda _, items, index, shape: tf.gather(items, index),
    "TensorListReserve": lambda op, shape, count: [
        _Reserved(count, tf.get_static_value(shape)[1:].tolist(), op.get_attr("element_dtype"))
    ],
    "TensorListSetItem": _set_item,
}
