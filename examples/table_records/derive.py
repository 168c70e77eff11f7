"""A field made from others, with a tf.Transform analyzer."""

import tensorflow as tf
import tensorflow_transform as tft


def add_load(fields: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
    """Weight times distance, with the mean weight standing in for one that was not recorded."""
    grams = fields["grams"]
    return {"load": tf.where(tf.math.is_nan(grams), tft.mean(grams), grams) * fields["metres"]}
