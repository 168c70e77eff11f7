"""Reads fields from serialized `tf.train.Example`s in which a key may hold floats, integers or text.

`tf.io.parse_example` fixes one type for each key, so the messages are decoded level by level.
"""

import math
from typing import Any

import tensorflow as tf

from transforms import cleaning
from transforms.lazy import Tensor

_LISTS = {"Bytes": tf.string, "Float": tf.float32, "Int64": tf.int64}


def fields_from_examples(
    examples: Tensor, specs: dict[str, tf.TensorSpec], source_keys: dict[str, str], has_steps: bool
) -> dict[str, Tensor]:
    """A field is found under its own name, its spec's, or its key in the source. An absent key is a missing value.

    All values of a tensor, or of a window, are one flat list.
    """
    (features,) = _decode(examples, "Example", features=tf.string)[1]
    (entries,) = _decode(features[:, 0], "Features", feature=tf.string)[1]
    keys, values = (
        part[..., 0] for part in _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)[1]
    )
    lists = {}
    for name, spec in specs.items():
        is_it = tf.reduce_any(tf.equal(keys[..., None], [name, spec.name, source_keys.get(name, name)]), axis=-1)
        feature = tf.strings.reduce_join(
            tf.where(is_it & (tf.cumsum(tf.cast(is_it, tf.int32), axis=1) == 1), values, ""), axis=1
        )
        messages = _decode(feature, "Feature", bytes_list=tf.string, float_list=tf.string, int64_list=tf.string)[1]
        lists[name] = [
            _decode(message[:, 0], f"{kind}List", value=dtype)
            for message, (kind, dtype) in zip(messages, _LISTS.items(), strict=True)
        ]

    sizes = {name: math.prod(size or 1 for size in spec.shape[1:]) for name, spec in specs.items()}
    longest = {
        name: tf.maximum(tf.reduce_max([counts for counts, _ in lists[name]]) // sizes[name], 1) for name in specs
    }
    steps = tf.reduce_max(list(longest.values()))
    fields = {}
    for name, spec in specs.items():
        varies = None in spec.shape.as_list()[1:]
        length = 1 if not varies else steps if has_steps else longest[name]
        flat = _field(
            lists[name], name, spec.dtype, length * sizes[name], sizes[name] if varies and not has_steps else None
        )
        fields[name] = tf.reshape(flat, [tf.shape(examples)[0], *(size or length for size in spec.shape[1:])])
    return fields


def _field(lists: list[Any], name: str, dtype: tf.DType, size: Tensor, step: int | None) -> Tensor:
    """`size` values for each example. With `step`, an example may have any multiple of that many."""
    found = []
    for counts, (values,) in lists:
        fits = tf.equal(counts % (step or size), 0) & (counts <= size)
        message = [f"{name} needs", step or size, "values in an example, and got", tf.boolean_mask(counts, ~fits)]
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), message)]):
            padding = tf.zeros([tf.shape(values)[0], size], values.dtype)
            found.append((tf.range(size) < counts, tf.concat([values, padding], axis=1)[:, :size]))
    (_, texts), (has_floats, floats), (has_integers, integers) = found
    if dtype == tf.string:
        return tf.where(
            has_floats, cleaning.number_as_text(floats), tf.where(has_integers, tf.strings.as_string(integers), texts)
        )
    distinct = cleaning.Tokens.of(tf.reshape(texts, [-1]))
    parsed = tf.reshape(
        distinct.spread(cleaning.parse_numbers(cleaning.strip(distinct.distinct), name)), tf.shape(texts)
    )
    values = tf.where(has_integers, tf.cast(integers, tf.float64), parsed)
    return tf.cast(tf.where(has_floats, tf.cast(floats, tf.float64), values), dtype)


def _decode(messages: Tensor, message_type: str, **fields: tf.DType) -> tuple[Tensor, list[Tensor]]:
    """How many values each field has, and those values, padded to at least one."""
    return tf.io.decode_proto(messages, f"tensorflow.{message_type}", list(fields), list(fields.values()))
