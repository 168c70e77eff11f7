import numpy as np
import tensorflow as tf

from transforms.ops.tables import packed_table

KEYS = [["", "a", "ä\n"], [], ["a\0", "日本", "aa"]]
ASKED = ["aa", "日本", "日", "a\0", "ä\n", "a", "", "A"]
EXPECTED = [15, 14, -1, 13, 12, 11, 10, -1]


def table():
    return packed_table(([key.encode() for key in some] for some in KEYS), np.arange(10, 16), -1)


def test_keys_of_any_bytes_are_found():
    assert table().lookup(tf.constant(ASKED)).numpy().tolist() == EXPECTED


def test_a_table_from_a_trace_is_filled_once_it_is_saved_and_loaded(tmp_path):
    root = tf.Module()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def find(texts):
        root.table = table()
        return root.table.lookup(texts)

    root.find = find.get_concrete_function()
    assert root.table.size() == 0
    tf.saved_model.save(root, tmp_path)
    assert tf.saved_model.load(tmp_path).find(tf.constant(ASKED)).numpy().tolist() == EXPECTED
