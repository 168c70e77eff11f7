"""Reads fields from serialized `tf.train.Example`s in which a key may hold floats, integers or text.

`tf.io.parse_example` fixes one type for each key, so the messages are decoded level by level.
"""

import math

import tensorflow as tf

from transforms import cleaning
from transforms.lazy import Tensor


def fields_from_examples(examples: Tensor, specs: dict[str, tf.TensorSpec]) -> dict[str, Tensor]:
    """A field is found under its own name or under its spec's. An absent key is a missing value."""
    (features,) = _decode(examples, "Example", features=tf.string)[1]
    (entries,) = _decode(features[:, 0], "Features", feature=tf.string)[1]
    keys, values = (
        part[..., 0] for part in _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)[1]
    )
    fields = {}
    for name, spec in specs.items():
        is_it = tf.equal(keys, name) | tf.equal(keys, spec.name)
        feature = tf.strings.reduce_join(tf.where(is_it, values, ""), axis=1)
        fields[name] = _field(feature, name, spec)
    return fields


def _field(feature: Tensor, name: str, spec: tf.TensorSpec) -> Tensor:
    size = spec.shape[1:].num_elements()
    lists = _decode(feature, "Feature", bytes_list=tf.string, float_list=tf.string, int64_list=tf.string)[1]
    found = []
    for message, kind, dtype in zip(lists, ("Bytes", "Float", "Int64"), (tf.string, tf.float32, tf.int64), strict=True):
        counts, (values,) = _decode(message[:, 0], f"{kind}List", value=dtype)
        fits = tf.equal(counts, 0) | tf.equal(counts, size)
        check = tf.debugging.Assert(tf.reduce_all(fits), [f"{name} needs {size} values in an example, and got", counts])
        with tf.control_dependencies([check]):
            padding = tf.zeros([tf.shape(values)[0], size], dtype)
            found.append((counts > 0, tf.concat([values, padding], axis=1)[:, :size]))
    (_, texts), (has_floats, floats), (has_integers, integers) = found

    if spec.dtype == tf.string:
        from_floats = tf.where(tf.math.is_nan(floats), "", _as_text(floats))
        values = tf.where(has_floats, from_floats, tf.where(has_integers, tf.strings.as_string(integers), texts))
    else:
        values = tf.where(
            has_integers, tf.cast(integers, tf.float64), cleaning.parse_numbers(cleaning.strip(texts), name)
        )
        values = tf.cast(tf.where(has_floats, tf.cast(floats, tf.float64), values), spec.dtype)
    return tf.reshape(values, [-1, *spec.shape[1:]])


def _as_text(floats: Tensor) -> Tensor:
    """With the fewest digits that give each float back, as a file's float is read."""
    text = tf.strings.as_string(floats, precision=9, shortest=True)
    for digits in (8, 7, 6):
        shorter = tf.strings.as_string(floats, precision=digits, shortest=True)
        text = tf.where(tf.equal(tf.strings.to_number(shorter), floats), shorter, text)
    is_whole = tf.equal(floats, tf.round(floats)) & (tf.abs(floats) < math.ldexp(1, 63))
    return tf.where(is_whole, tf.strings.as_string(tf.cast(tf.where(is_whole, floats, 0), tf.int64)), text)


def _decode(messages: Tensor, message_type: str, **fields: tf.DType) -> tuple[Tensor, list[Tensor]]:
    """How many values each field has, and those values, padded to at least one."""
    return tf.io.decode_proto(messages, f"tensorflow.{message_type}", list(fields), list(fields.values()))
