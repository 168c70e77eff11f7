"""What every kind of feature does beyond what a head does."""

from typing import ClassVar

from transforms.column import Column, Stats
from transforms.lazy import Tensor, tf

MISSING_FLAGS = "missing/features"
"""The key of one stored vector with all features' flags. Under keys of their own they would double a record."""


class Feature(Column):
    section: ClassVar[str] = "features"
    fills_missing: ClassVar[bool] = False
    """Whether `clean` gives one float a row, and `transform` puts a stand-in where that is not finite."""

    @property
    def missing_key(self) -> str:
        return f"{self.name}_missing"

    @property
    def mask_key(self) -> str:
        return f"{self.name}_mask"

    def is_flagged(self, stats: Stats) -> bool:
        """Whether the model is told where a value was missing, which it can learn only if training has such rows."""
        return self.fills_missing and stats["missing"] > 0

    def model_inputs(self, stored: dict[str, Tensor], stats: Stats) -> dict[str, Tensor]:
        """A batch of stored values as the model takes them, in training and in the export alike."""
        inputs = {self.name: stored[self.name]}
        value = inputs[self.name]
        if isinstance(value, tf.RaggedTensor):
            lengths = value.row_lengths()
            longest = tf.maximum(tf.reduce_max(lengths), 1)
            shape = tf.stack([value.nrows(), longest, *value.shape[2:]])
            inputs[self.name] = tf.ensure_shape(value.to_tensor(shape=shape), [None, None, *value.shape[2:]])
            inputs[self.mask_key] = tf.ensure_shape(tf.sequence_mask(lengths, longest, tf.float32), [None, None])
        return inputs

    def as_columns(self, inputs: dict[str, Tensor], stats: Stats) -> Tensor:
        """Its float32 columns in a stacked matrix."""
        value = inputs[self.name]
        return value[:, None] if value.shape.rank == 1 else value
