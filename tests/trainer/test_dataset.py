import numpy as np
import pytest

import trainer
from transforms import DataError, JobError


def ids(dataset):
    return [int(row) for inputs, *_ in dataset for row in inputs["id"]]


def test_batches_have_the_documented_shapes_and_types(shop):
    inputs, labels, weights = next(iter(trainer.load_dataset(shop.out, "train", 32)))

    def described(tensors):
        return {name: (tensor.dtype.name, *tensor.shape[1:]) for name, tensor in tensors.items()}

    assert described(inputs) == dict.fromkeys(["id", "x", "Z value", "Z value_missing", "class_size"], ("float32",)) | {
        "colour": ("int64",),
        "class": ("int64",),
        "items": ("int64", 3),
        "items_mask": ("float32", 3),
        "when": ("float32", 9),
    }
    sizes = {"up": 1, "down": 1, "is big?": 1, "band": 3, "tags": 2, "pair": 2}
    assert described(labels) == {name: ("float32", size) for name, size in sizes.items()} | {"shade": ("int64",)}
    assert described(weights) == dict.fromkeys(labels, ("float32",))


def test_each_epoch_has_every_row_once_in_a_new_order_that_the_seed_fixes(shop):
    dataset = trainer.load_dataset(shop.out, "train", 100, seed=1)
    first, second = ids(dataset), ids(dataset)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(shop.rows("train")["id"])
    assert ids(trainer.load_dataset(shop.out, "train", 100, seed=1)) == first
    assert len(dataset) == -(-len(first) // 100)
    assert len(ids(trainer.load_dataset(shop.out, "train", 100, drop_remainder=True))) == len(first) // 100 * 100


def test_a_missing_element_of_a_vector_keeps_its_marker(shop):
    ((_, labels, weights),) = trainer.load_dataset(shop.out, "train", 5000, shuffle=False, labels="pair")
    raw = shop.rows("train")[["pair_a", "pair_b"]].replace(-1, np.nan)
    np.testing.assert_allclose(labels, ((raw - raw.mean()) / raw.std(ddof=0)).fillna(-1), atol=1e-5)
    np.testing.assert_array_equal(weights, raw.notna().any(axis=1))


def test_inputs_and_labels_come_in_the_order_asked_for(shop):
    stored = shop.records("test")
    options = {"inputs": ["colour", "Z value_missing", "x"], "labels": ["up", "down"], "weights": False}
    (((colour, _, x), (up, down)),) = trainer.load_dataset(shop.out, "test", 5000, **options)
    for found, key in ((colour, "colour"), (x, "x"), (up, "label/up"), (down, "label/down")):
        np.testing.assert_array_equal(found, stored[key])

    ((matrix, _),) = trainer.load_dataset(shop.out, "test", 5000, stack=True, **options)
    expected = np.column_stack([np.eye(5)[stored["colour"]], shop.rows("test")["Z value"].isna(), stored["x"]])
    np.testing.assert_array_equal(matrix, expected)

    single, label, weight = next(iter(trainer.load_dataset(shop.out, "test", None, inputs="x", labels="up")))
    assert (single.shape, label.shape, weight.shape) == ((), (1,), ())


def test_leaving_out_the_weights_warns_of_the_labels_that_they_would_mask(shop, caplog):
    trainer.load_dataset(shop.out, labels="up", weights=False)
    trainer.load_dataset(shop.out, labels="down")
    assert not caplog.text
    trainer.load_dataset(shop.out, labels=["up", "down"], weights=False)
    assert f"'down' has a stand-in for {shop.rows('train')['down'].isna().sum()} missing" in caplog.text


def test_wrong_requests_say_what_there_is(shop, tmp_path):
    with pytest.raises(JobError, match=r"inputs= names 'color'\. Did you mean 'colour'"):
        trainer.load_dataset(shop.out, inputs="color")
    with pytest.raises(DataError, match=r"no examples in a split 'val'\. It has 'train', 'validation', 'test'"):
        trainer.load_dataset(shop.out, "val")
    with pytest.raises(DataError, match="holds no prepared data"):
        trainer.load_dataset(tmp_path)
