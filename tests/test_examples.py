"""Each example's job, and a plain Keras model in the style of a person who has that kind of data."""

import runpy
import shutil
import sys
from unittest import mock

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import etl
import fullpass
import trainer
import transforms
from etl.predict.inputs import NewRows
from fullpass.prediction.predicting import predict_file
from tests.support import ROOT, Run, answers


def prepare_example(name, folder, overrides=(), **sizes):
    shutil.copytree(ROOT / "examples" / name, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("data"))
    runpy.run_path(folder / "make_data.py")["make_data"](folder / "data", **sizes)
    return Run(folder / "out", etl.prepare(transforms.load_job(folder / "job.yaml", overrides), folder / "out"))


def examples_in(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


def assert_same_rows(found, expected):
    """The same values in any order, since the shards are shuffled."""
    np.testing.assert_allclose(np.sort(np.ravel(found)), np.sort(np.ravel(expected)), rtol=1e-4, atol=1e-4)


def check_example_pipeline(folder, flags=()):
    runpy.run_path(ROOT / "examples/penguins/get_data.py")["copy_penguins"](folder)
    with mock.patch.object(sys, "argv", ["pipeline.py", str(folder / "penguins.csv"), str(folder / "out"), *flags]):
        runpy.run_path(ROOT / "examples/beam_pipeline/pipeline.py", run_name="__main__")
    biscoe = pd.read_csv(folder / "penguins.csv").query("island == 'Biscoe'")
    manifest = fullpass.inspect(folder / "out")
    assert manifest["rows"]["kept"] == len(biscoe)
    assert sorted(manifest["heads"]["species"]["classes"]) == sorted(set(biscoe.species))


@pytest.mark.large
def test_a_pipeline_of_ones_own_prepares_what_train_takes(tmp_path):
    check_example_pipeline(tmp_path)
    assert fullpass.train(tmp_path / "out", epochs=20)["test"]["species"]["accuracy"] > 0.85


def test_spectrograms_one_array_in(tmp_path):
    run = prepare_example("spectrograms", tmp_path, ["split.train=1"], takes=10)
    paths = list(map(str, (tmp_path / "data").iterdir()))
    arrays = np.stack([h5py.File(path)["features"][()] for path in paths])
    stats = run.manifest["features"]["spectrogram"]
    assert (stats["mean"], stats["std"]) == pytest.approx(
        (arrays.mean(dtype=float), arrays.std(dtype=float)), rel=1e-12
    )

    form = {"inputs": "spectrogram", "labels": "sweep"}
    model = keras.Sequential([layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(3, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(trainer.load_dataset(run.out, **form), verbose=0, shuffle=False)
    served = answers(trainer.export(model, run.out, **form), {"spectrogram": arrays})
    assert_same_rows(served["sweep_probabilities"], model.predict(trainer.load_dataset(run.out, **form), verbose=0))
    by_file = fullpass.predict(run.out, tmp_path / "data").set_index("input_file")
    np.testing.assert_allclose(by_file.sweep_probability[paths], served["sweep_probability"], atol=1e-5)


def test_table_records_sequential_on_one_matrix(tmp_path):
    run = prepare_example("table_records", tmp_path, ["split.train=1"], rows=300)
    records = examples_in(tmp_path / "data/deliveries.tfrecord.gz", "GZIP")
    spec = {"metres": tf.io.FixedLenFeature([], tf.float32), "grams": tf.io.FixedLenFeature([], tf.int64, -1)}
    raw = pd.DataFrame(tf.io.parse_example(records, spec), dtype=float).replace(-1, np.nan)
    load = raw["grams"].fillna(raw["grams"].mean()) * raw["metres"]
    assert run.manifest["features"]["load"]["mean"] == pytest.approx(load.mean(), rel=1e-6)
    assert list(run.manifest["signature_names"]) == ["metres", "grams", "vehicle"]

    form = {"stack": True, "labels": "price"}
    model = keras.Sequential([layers.Dense(4, "relu"), layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(trainer.load_dataset(run.out, weights=False, **form), verbose=0, shuffle=False)
    loaded = tf.saved_model.load(trainer.export(model, run.out, **form))
    scale = run.manifest["heads"]["price"]
    expected = model.predict(trainer.load_dataset(run.out, **form), verbose=0) * scale["std"] + scale["mean"]
    assert_same_rows(loaded.signatures["serving_examples"](examples=tf.constant(records))["price"], expected)


@pytest.mark.large
def test_image_records_named_outputs_with_one_hot_labels(tmp_path):
    run = prepare_example("image_records", tmp_path, ["split.train=1"], count=60)
    picture = keras.Input((32, 32, 3), name="picture")
    trunk = layers.GlobalMaxPooling2D()(layers.Conv2D(4, 3)(picture))
    sizes = {"size": 3, "shape": 2, "colour": 3}
    model = keras.Model(
        {"picture": picture}, {name: layers.Dense(n, "softmax", name=name)(trunk) for name, n in sizes.items()}
    )
    model.compile("adam", dict.fromkeys(sizes, "categorical_crossentropy"))
    model.fit(trainer.load_dataset(run.out), verbose=0, shuffle=False)

    loaded = tf.saved_model.load(trainer.export(model, run.out))
    served = loaded.signatures["serving_examples"](examples=tf.constant(examples_in(tmp_path / "data/shapes.tfrecord")))
    expected = model.predict(trainer.load_dataset(run.out, augment=False), verbose=0)
    for name in sizes:
        assert_same_rows(served[f"{name}_probabilities"], expected[name])


@pytest.mark.large
def test_frames_a_list_of_outputs_and_a_time_axis_of_any_length(tmp_path):
    run = prepare_example("frames", tmp_path, ["window.length=2000"], frames=10_000)
    assert {name: split["examples"] for name, split in run.manifest["splits"].items()} == {"train": 4}
    form = {"inputs": "readings", "labels": ["running", "levels"]}
    readings = keras.Input((None, 6))
    memory = layers.GRU(4, return_sequences=True, dropout=0.1)(readings)
    model = keras.Model(readings, [layers.Dense(1, "sigmoid")(memory), layers.Dense(2)(memory)])
    model.compile("adam", ["binary_crossentropy", "mse"], loss_weights=[0.5, 10])
    model.fit(trainer.load_dataset(run.out, batch_size=2, **form), verbose=0, shuffle=False)

    export, frames = trainer.export(model, run.out, **form), h5py.File(tmp_path / "data/frames.h5")["data"][:8000, :6]
    served = answers(export, {"readings": frames.reshape(4, 2000, 6)})
    running, levels = model.predict(trainer.load_dataset(run.out, **form), verbose=0)
    assert_same_rows(served["running_probability"], running)
    assert_same_rows(served["levels"], levels)
    np.testing.assert_allclose(
        answers(export, {"readings": frames[None, :7]})["levels"][0], served["levels"][0, :7], atol=1e-5
    )


@pytest.mark.large
def test_frames_job_with_the_users_model_constraint_loss_and_metric(tmp_path):
    run = prepare_example("frames", tmp_path, ["window.length=50", "train.epochs=4"], frames=10_000)
    metrics = trainer.train(run.out)["test"]
    assert metrics["running"]["auc"] > 0.95
    assert metrics["levels"]["worst_error"] < metrics["levels"]["baseline"]["worst_error"] / 2
    gru = next(layer for layer in trainer.load_model(run.out).layers if isinstance(layer, layers.GRU))
    assert np.linalg.norm(gru.cell.kernel, axis=-1).max() == pytest.approx(1, abs=1e-5)


def test_messages_job_from_text_lines_to_predictions(tmp_path):
    run = prepare_example("messages", tmp_path, ["train.epochs=4"], lines=100)
    assert run.manifest["rows"]["read"] == 200
    trainer.train(run.out)
    (tmp_path / "new.txt").write_text("A title\nThe VPN is down!\n# no row\nthe DISK\n")
    predict_file(str(run.out), NewRows(str(tmp_path / "new.txt")), str(tmp_path / "p.csv"), [])
    assert pd.read_csv(tmp_path / "p.csv")["team"].tolist() == ["network", "storage"]


@pytest.mark.large
def test_deliveries_are_told_by_two_joins_and_the_recent_past(tmp_path):
    run = prepare_example("deliveries", tmp_path, ["train.epochs=3"], days=30)
    assert trainer.train(run.out)["test"]["late"]["auc"] > 0.85
    found = fullpass.predict(run.out, tmp_path / "data/new_orders.csv")
    assert (found.order.tolist(), found.error.isna().all()) == (["4497", "4498", "4499"], True)


@pytest.mark.large
def test_shops_are_forecast_from_their_planned_promotions(tmp_path):
    run = prepare_example("shops", tmp_path, ["train.epochs=3"], days=300)
    scores = trainer.train(run.out)["test"]["sales"]
    assert scores["mase"] < 0.7 * scores["baseline"]["mase"]
    found = fullpass.forecast(run.out)
    assert (len(found), str(found.date.min()), found.sales.notna().all()) == (12 * 14, "2023-10-28", True)
