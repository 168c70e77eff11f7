"""From raw files to shuffled, normalized TFRecord shards, with Apache Beam and tf.Transform."""

from etl.preparation import prepare

__all__ = ["prepare"]
