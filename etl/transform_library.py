"""tf.Transform, imported without its warnings about its Keras layer and its cache, neither of which is used."""

import logging

import absl.logging

logging.getLogger(absl.logging.get_absl_logger().name).addFilter(
    lambda record: not any(words in str(record.msg) for words in ("TF_USE_LEGACY_KERAS", "cache key varies"))
)

import tensorflow_transform as tft  # noqa: E402
import tensorflow_transform.beam as tft_beam  # noqa: E402
from tensorflow_transform.beam import common as tft_common  # noqa: E402
from tensorflow_transform.beam import impl as tft_impl  # noqa: E402
from tensorflow_transform.tf_metadata import metadata_io  # noqa: E402

__all__ = ["metadata_io", "tft", "tft_beam", "tft_common", "tft_impl"]
