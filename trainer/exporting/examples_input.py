"""Reads fields from serialized `tf.train.Example`s in which a key may hold floats, integers or text.

`tf.io.parse_example` fixes one type for each key, so the messages are decoded level by level.
"""

import itertools
import math
from typing import Any

import tensorflow as tf

from transforms.lazy import Tensor
from transforms.ops import cleaning

_LISTS = {"Bytes": tf.string, "Float": tf.float32, "Int64": tf.int64}


def fields_from_examples(
    examples: Tensor, specs: dict[str, tf.TensorSpec], source_keys: dict[str, str], has_steps: bool
) -> tuple[dict[str, Tensor], Tensor]:
    """A field is found under its own name, its spec's, or its key in the source. An absent key is a missing value.

    All values of a tensor, or of a window, are one flat list. Beside the fields comes each window's own length.
    """
    # `decode_proto` refuses an empty batch, which therefore gets an empty example.
    count = tf.size(examples)
    examples = tf.pad(examples, [[0, tf.maximum(1 - count, 0)]], constant_values="")
    found = _features_of(examples, [[name, spec.name, source_keys.get(name, name)] for name, spec in specs.items()])
    # Fields of one type and shape are read together: a graph for each would take minutes to trace for a wide table.
    groups: dict[Any, list[str]] = {}
    for name, spec in specs.items():
        is_alone = None in spec.shape.as_list()[1:] and not has_steps
        groups.setdefault(name if is_alone else (spec.dtype, *spec.shape[1:]), []).append(name)
    indices = {name: position for position, name in enumerate(specs)}
    lists = {
        key: _lists_in(tf.gather(found, [indices[name] for name in names], axis=1)) for key, names in groups.items()
    }
    sizes = {key: math.prod(size or 1 for size in specs[names[0]].shape[1:]) for key, names in groups.items()}
    lengths = {key: _most_values(lists[key], len(names)) // sizes[key] for key, names in groups.items()}
    longest = {key: tf.maximum(tf.reduce_max(each), 1) for key, each in lengths.items()}
    own_steps = tf.maximum(tf.reduce_max(list(lengths.values()), axis=0), 1)
    steps = tf.reduce_max(own_steps)
    fields: dict[str, Tensor] = {}
    for key, names in groups.items():
        spec = specs[names[0]]
        varies = None in spec.shape.as_list()[1:]
        length = 1 if not varies else steps if has_steps else longest[key]
        unit = tf.repeat(own_steps, len(names))[:, None] if varies and has_steps else 1
        flat = _values(lists[key], names, spec.dtype, length * sizes[key], unit * sizes[key])
        shaped = tf.reshape(flat, [tf.shape(examples)[0], len(names), *(size or length for size in spec.shape[1:])])
        fields |= zip(names, tf.unstack(shaped[:count], len(names), axis=1), strict=True)
    return {name: fields[name] for name in specs}, own_steps[:count]


def _most_values(lists: list[Any], fields: int) -> Tensor:
    """For each example, in any of these fields."""
    return tf.reduce_max([tf.reshape(counts, [-1, fields]) for counts, _ in lists], axis=[0, 2])


def _features_of(examples: Tensor, spellings: list[list[str]]) -> Tensor:
    """For each example and field, the last serialized `Feature` under one of its spellings, or an empty one."""
    # Concatenated examples are one example. `decode_proto` would keep only its last `features`, so that field is
    # read as the repeated one that has the same number.
    (pieces,) = _decode(examples, "BytesList", value=tf.string)[1]
    (entries,) = _decode(tf.strings.reduce_join(pieces, axis=1), "Features", feature=tf.string)[1]
    keys, values = (
        part[..., 0] for part in _decode(entries, "Features.FeatureEntry", key=tf.string, value=tf.string)[1]
    )
    ids = {key: index for index, key in enumerate(dict.fromkeys(itertools.chain(*spellings)))}
    rows, width, slots = tf.shape(keys)[0], tf.shape(keys)[1], len(ids) + 1
    # Ids are given in the order of first appearance, so the spellings keep theirs.
    key_ids = tf.unique(tf.concat([list(ids), tf.reshape(keys, [-1])], axis=0)).idx[len(ids) :]
    slot = tf.minimum(tf.reshape(key_ids, [rows, width]), len(ids)) + slots * tf.range(rows)[:, None]
    last = tf.math.unsorted_segment_max(tf.broadcast_to(tf.range(width), [rows, width]), slot, rows * slots)
    of_fields = tf.gather(tf.reshape(last, [rows, slots]), [[ids[key] for key in own] for own in spellings], axis=1)
    indices = tf.reduce_max(of_fields, axis=2)
    indices = tf.where(indices < 0, width, indices)
    return tf.gather(tf.pad(values, [[0, 0], [0, 1]], constant_values=""), indices, batch_dims=1)


def _lists_in(features: Tensor) -> list[Any]:
    """Of each kind, with one row for each example's each field."""
    kinds = {"bytes_list": tf.string, "float_list": tf.string, "int64_list": tf.string}
    return [
        _decode(message[:, 0], f"{kind}List", value=dtype)
        for message, (kind, dtype) in zip(
            _decode(tf.reshape(features, [-1]), "Feature", **kinds)[1], _LISTS.items(), strict=True
        )
    ]


def _values(lists: list[Any], names: list[str], dtype: tf.DType, size: Tensor, unit: Tensor) -> Tensor:
    """`size` values for each row of the lists. A row may have any multiple of its `unit`, up to that many."""

    def checked(fits: Tensor, given: Tensor, *needs: Any) -> Any:
        """Names the first field that does not fit."""
        row = tf.argmin(tf.concat([tf.cast(tf.reduce_all(fits, axis=1), tf.int32), [1]], axis=0))
        name = tf.gather([f"{name} needs {needs[0]}".strip() for name in names], row % len(names))
        is_shown = ~fits & tf.equal(tf.range(tf.shape(fits, tf.int64)[0]) % len(names), row % len(names))[:, None]
        message = [name, *needs[1:], tf.boolean_mask(given, is_shown)]
        return tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), message, summarize=3)])

    found = []
    for counts, (values,) in lists:
        fits = tf.equal(counts % unit, 0) & (counts <= size)
        needed = tf.boolean_mask(tf.broadcast_to(unit, tf.shape(fits)), ~fits)[:1]
        with checked(fits, counts, "", needed, "values in an example, and got"):
            padding = tf.zeros([tf.shape(values)[0], size], values.dtype)
            found.append((tf.range(size) < counts, tf.concat([values, padding], axis=1)[:, :size]))
    (_, texts), (has_floats, floats), (has_integers, integers) = found
    if dtype == tf.string:
        others = tf.where(has_integers, tf.strings.as_string(integers), texts)
        return tf.where(has_floats, cleaning.number_as_text(floats), others)
    tokens = cleaning.Tokens.of(tf.reshape(texts, [-1]))
    numbers, is_valid = (
        tf.reshape(tokens.spread(each), tf.shape(texts))
        for each in cleaning.as_numbers(cleaning.strip(tokens.distinct))
    )
    with checked(is_valid, texts, "a number, and got"):
        values = tf.where(has_integers, tf.cast(integers, tf.float64), numbers)
    return tf.cast(tf.where(has_floats, tf.cast(floats, tf.float64), values), dtype)


def _decode(messages: Tensor, message_type: str, **fields: tf.DType) -> tuple[Tensor, list[Tensor]]:
    """How many values each field has, and those values, padded to at least one."""
    return tf.io.decode_proto(messages, f"tensorflow.{message_type}", list(fields), list(fields.values()))
