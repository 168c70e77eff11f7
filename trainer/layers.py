"""The default model's own layers. Saved models name them, so their names and arguments stay as they are."""

from typing import Any

import keras
import numpy as np
from keras import ops


@keras.saving.register_keras_serializable("fullpass")
class PiecewiseLinear(keras.layers.Layer):
    """For each number, how far it has come through each stretch between its knots, from -0.5 to 0.5.

    This lets a small network bend where the data is dense, and bounds what an outlier can do.
    """

    def __init__(self, knots: list[list[float]], **options: Any) -> None:
        super().__init__(**options)
        self.knots = knots
        self._columns = np.repeat(np.arange(len(knots)), [len(column) - 1 for column in knots])
        self._starts = np.concatenate([column[:-1] for column in knots]).astype(np.float32)
        self._widths = np.concatenate([np.diff(column) for column in knots]).astype(np.float32)

    def call(self, numbers: Any) -> Any:
        return ops.clip((ops.take(numbers, self._columns, axis=-1) - self._starts) / self._widths, 0, 1) - 0.5

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"knots": [list(column) for column in self.knots]}


@keras.saving.register_keras_serializable("fullpass")
class MaskedMean(keras.layers.Layer):
    """The mean over the steps that are not padding."""

    def call(self, steps: Any, real: Any) -> Any:
        real = ops.expand_dims(real, -1)
        return ops.sum(steps * real, axis=-2) / ops.maximum(ops.sum(real, axis=-2), 1)
