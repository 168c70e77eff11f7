"""Lookup tables whose keys lie in the graph as one long text.

A graph is copied several times while it is traced, saved and loaded, and each separate text in it costs far more than
its bytes.
"""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from transforms.lazy import tf


def packed_table(keys: Iterable[list[bytes]], values: np.ndarray, default: Any) -> Any:
    """From texts to these values. The keys come in several lists, so that they need not all be held at once.

    One that is made while a function is traced is filled only once that has been saved and loaded.
    """
    joined, lengths = zip(*((b"".join(some), np.fromiter(map(len, some), np.int32)) for some in keys), strict=True)
    is_for_saving = tf.inside_function()
    with tf.init_scope():
        entries = _initializer()(b"".join(joined), np.concatenate(lengths), values, is_for_saving)
        return tf.lookup.StaticHashTable(entries, default)


@functools.cache
def _initializer() -> Any:
    """The class, whose base needs TensorFlow."""

    class Packed(tf.lookup.KeyValueTensorInitializer):
        def __init__(self, joined: bytes, lengths: np.ndarray, values: np.ndarray, is_for_saving: bool) -> None:
            super().__init__(tf.zeros([0], tf.string), values[:0])
            self._joined, self._lengths, self._entries = map(tf.constant, (joined, lengths, values))
            self._is_for_saving = is_for_saving

        def initialize(self, table: Any) -> Any:
            if self._is_for_saving and tf.executing_eagerly():
                return None  # TensorFlow would never free it
            keys = tf.strings.substr(self._joined, tf.cumsum(self._lengths, exclusive=True), self._lengths)
            return tf.raw_ops.LookupTableImportV2(table_handle=table.resource_handle, keys=keys, values=self._entries)

    return Packed
