"""Applies the saved transform graph, with TensorFlow alone."""

import math
from typing import Any

import numpy as np

from transforms.lazy import Tensor, tf


class TransformGraph:
    def __init__(self, folder: str) -> None:
        self.saved = tf.saved_model.load(f"{folder}/transform_fn")
        (self.input_specs,), _ = self.saved.transform_fn.structured_input_signature

    def __call__(self, fields: dict[str, Tensor]) -> dict[str, Tensor]:
        """What is stored for these rows. A field that is left out, as labels are in serving, counts as missing."""
        rows = tf.shape(next(iter(fields.values())))[0]

        def blank(spec: Any) -> Tensor:
            return tf.fill(
                [rows, *spec.shape[1:]], tf.constant("" if spec.dtype == tf.string else math.nan, spec.dtype)
            )

        given = {name: fields[name] if name in fields else blank(spec) for name, spec in self.input_specs.items()}
        return {
            key: tf.RaggedTensor.from_value_rowids(
                value.values, value.indices[:, 0], value.dense_shape[0], validate=False
            )
            if isinstance(value, tf.SparseTensor)
            else value
            for key, value in self.saved.transform_fn(given).items()
        }


def to_tensor(column: Any) -> Tensor:
    """An Arrow array of a field, which has no nulls, as a tensor."""
    import pyarrow as pa

    if pa.types.is_fixed_size_list(column.type):
        return tf.reshape(to_tensor(column.flatten()), [-1, column.type.list_size])
    if not pa.types.is_string(column.type):
        return tf.constant(column.to_numpy())
    # Cutting one long string apart makes no Python object for each value.
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(column) + 1, 4 * column.offset)
    joined = data[offsets[0] : offsets[-1]].to_pybytes() if data else b""
    return tf.strings.substr(joined, offsets[:-1] - offsets[0], np.diff(offsets))
