"""tf.Transform, imported so that `tf.keras` stays Keras 3, and without its warning about that."""

import logging

import absl.logging

from transforms.lazy import keras_3_kept


def _is_not_about_keras(record: logging.LogRecord) -> bool:
    return "TF_USE_LEGACY_KERAS" not in str(record.msg)


absl.logging.get_absl_logger().addFilter(_is_not_about_keras)
with keras_3_kept():
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam
    from tensorflow_transform.beam import common as tft_common
    from tensorflow_transform.beam import impl as tft_impl
    from tensorflow_transform.tf_metadata import metadata_io
absl.logging.get_absl_logger().removeFilter(_is_not_about_keras)

__all__ = ["metadata_io", "tft", "tft_beam", "tft_common", "tft_impl"]
