import numpy as np
import pytest
import tensorflow as tf

from etl.write import records


@pytest.mark.parametrize("ragged", [False, True])
def test_stock_tensorflow_reads_what_is_laid_out(tmp_path, monkeypatch, ragged):
    monkeypatch.setattr(records, "_BYTES_AT_A_TIME", 3000)
    monkeypatch.setattr(records, "_BYTES_FOR_A_PIECE", 0)
    rng = np.random.default_rng(0)
    values = {
        "größe": rng.standard_normal(50).astype(np.float32),
        "matrix": rng.standard_normal((50, 7, 9)).astype(np.float32),
        "ids": rng.integers(0, 300, 50),
        "extremes": rng.choice([0, -1, 2**63 - 1, -(2**63), 128], 50),
    }
    lists = [rng.integers(0, 20_000, length).tolist() for length in rng.integers(0, 100, 50)]
    lists[3] = []
    tensors = {name: tf.constant(value) for name, value in values.items()}
    tensors |= {"lists": tf.ragged.constant(lists, tf.int64)} if ragged else {}
    laid_out = records.Records(tensors)
    (tmp_path / "shard").write_bytes(
        b"".join([*laid_out.between(0, 3), *laid_out.between(3, 4), *laid_out.between(4, 50)])
    )

    serialized = list(tf.data.TFRecordDataset(str(tmp_path / "shard")).as_numpy_iterator())
    spec = {name: tf.io.FixedLenFeature(value.shape[1:], value.dtype) for name, value in values.items()}
    parsed = tf.io.parse_example(serialized, spec | {"lists": tf.io.RaggedFeature(tf.int64)})
    for name, value in values.items():
        np.testing.assert_array_equal(parsed[name], value)
    assert parsed["lists"].to_list() == (lists if ragged else [[]] * 50)
    by_protobuf = [tf.train.Example.FromString(record).features.feature for record in serialized]
    assert [feature["extremes"].int64_list.value[0] for feature in by_protobuf] == values["extremes"].tolist()


def test_many_short_records_have_the_checksums_that_stock_tensorflow_expects(tmp_path):
    rng = np.random.default_rng(0)
    values = {"x": rng.standard_normal((5000, 3)).astype(np.float32), "id": rng.integers(-5, 2**40, 5000)}
    laid_out = records.Records(values)
    (tmp_path / "shard").write_bytes(b"".join([*laid_out.between(0, 1234), *laid_out.between(1234, 5000)]))

    (serialized,) = tf.data.TFRecordDataset(str(tmp_path / "shard")).batch(5000)
    spec = {name: tf.io.FixedLenFeature(value.shape[1:], value.dtype) for name, value in values.items()}
    for name, parsed in tf.io.parse_example(serialized, spec).items():
        np.testing.assert_array_equal(parsed, values[name])
