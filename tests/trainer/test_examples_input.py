"""The export's reading of serialized examples, against protobuf's own."""

import numpy as np
import tensorflow as tf

from tests.support import read
from trainer.exporting.examples_input import fields_from_examples


def example(**values):
    features = {key: tf.train.Feature(float_list=tf.train.FloatList(value=[value])) for key, value in values.items()}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def test_concatenated_examples_are_merged_as_protobuf_says(tmp_path):
    records = [example(a=1) + example(b=2), example(a=3, b=4) + example(a=5), example(b=6) + example(), example(a=7)]
    merged = [tf.train.Example.FromString(record).features.feature for record in records]
    expected = {key: [row[key].float_list.value[0] if key in row else None for row in merged] for key in "ab"}
    assert expected == {"a": [1, 5, None, 7], "b": [2, 4, 6, None]}

    specs = {key: tf.TensorSpec([None], tf.float64, key) for key in "ab"}
    for key, values in fields_from_examples(tf.constant(records), specs, {}, has_steps=False)[0].items():
        np.testing.assert_array_equal(values, np.array(expected[key], float))
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for record in records:
            writer.write(record)
    assert read(tmp_path / "a.tfrecord", dict.fromkeys("ab", "number")).values == expected
