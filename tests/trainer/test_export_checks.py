"""An export runs in any process, and answers a row whatever else is in its batch."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import etl
import trainer
import transforms
from fullpass_common.files import storage
from tests.support import answers, prepare_frame
from transforms import DataError, JobError

FORM = {"inputs": "x", "labels": "y"}


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """Texts of 1 to 4 words, of which the longest is in any few rows."""
    x = np.random.default_rng(0).normal(size=80)
    frame = pd.DataFrame({"x": x, "note": ["word " * (row % 4 + 1) for row in range(80)], "y": x})
    features = {"x": {"type": "number", "scale": "none"}, "note": "text"}
    heads = {"y": {"type": "regression", "scale": "none"}}
    return prepare_frame(tmp_path_factory.mktemp("notes"), frame, features, heads=heads, split={"train": 1})


@pytest.fixture
def out(notes, tmp_path):
    return shutil.copytree(notes.out, tmp_path / "out")


def model_of(function):
    class Own(keras.Model):
        def call(self, x):
            return tf.reshape(function(x), [-1, 1])

    return Own()


def test_a_call_of_python_inside_a_loop_is_refused(out):
    def rounded(x):
        return tf.map_fn(lambda value: tf.numpy_function(np.round, [value], tf.float32), x)

    with pytest.raises(JobError, match=r"not published: .* calls tf\.py_function"):
        trainer.export(model_of(rounded), out, **FORM)
    assert not list((out / "export").iterdir())


def test_an_export_that_works_only_where_it_was_made_is_refused(out, monkeypatch):
    monkeypatch.chdir(out)
    (out / "factor.txt").write_text("2")
    with pytest.raises(DataError, match=r"not published: it fails in a process .* only tensorflow: factor\.txt"):
        trainer.export(model_of(lambda x: x * tf.strings.to_number(tf.io.read_file("factor.txt"))), out, **FORM)


def test_a_model_that_looks_at_the_whole_batch_is_refused(out):
    with pytest.raises(DataError, match=r"not published: its 'y' for a row changes by .* with the other rows"):
        trainer.export(model_of(lambda x: x - tf.reduce_mean(x)), out, **FORM)


def test_a_preprocess_that_sees_the_padding_for_other_rows_is_refused(tmp_path):
    def mean(fields):
        return {"mean": tf.reduce_mean(fields["track"], axis=1)}

    tracks = [np.arange(row % 3 + 1.0) + row for row in range(30)]
    job = transforms.Job(
        source={"data": {"track": tracks}},
        preprocess=mean,
        features={"track": {"type": "tensor", "shape": [None]}, "mean": "number"},
    )
    with pytest.raises(JobError, match="'mean' for a row changes with the other rows in its batch"):
        etl.prepare(job, tmp_path)


def test_a_model_that_ignores_the_masks_answers_a_row_alike_in_any_batch(out):
    # Each word is the id 2 and padding is 0, so this is twice the share of the steps that are words.
    model = model_of(lambda ids: tf.reduce_mean(tf.cast(ids, tf.float32), axis=1))
    folder, words = trainer.export(model, out, inputs="note", labels="y"), [9, 1, 6, 3, 0, 9, 2]
    for counts in (words, words[1:2], []):
        fields = {"id": [0.0] * len(counts), "x": [0.0] * len(counts), "note": ["word " * count for count in counts]}
        np.testing.assert_allclose(answers(folder, fields)["y"], [2 * count / max(count, 4) for count in counts])


def test_serialized_windows_of_several_lengths_are_each_answered_as_if_alone(tmp_path):
    x = np.arange(40.0)
    heads = {"each": {"type": "regression", "scale": "none"}}
    heads["last"] = heads["each"] | {"at": "last"}
    job = transforms.Job(
        source={"data": {"x": x, "each": x, "last": x}},
        features={"x": {"type": "number", "scale": "none"}},
        heads=heads,
        window={"length": 3},
        split={"train": 1},
    )
    etl.prepare(job, tmp_path)
    steps = keras.Input([None])
    model = keras.Model(steps, {"each": keras.ops.cumsum(steps, axis=1), "last": steps[:, -1]})
    loaded = tf.saved_model.load(trainer.export(model, tmp_path, inputs="x"))

    def example(values):
        record = tf.train.Example()
        record.features.feature["x"].float_list.value.extend(values)
        return record.SerializeToString()

    serve = loaded.signatures["serving_examples"]
    found = serve(examples=tf.constant([example([1, 2]), example([3, 4, 5]), example([6, 7])]))
    np.testing.assert_array_equal(found["last"], [2, 5, 7])
    np.testing.assert_array_equal(found["each"], [[1, 3, np.nan], [3, 7, 12], [6, 13, np.nan]])
    assert serve(examples=tf.constant([], tf.string))["last"].shape == [0]


@pytest.mark.large
def test_an_export_with_operations_of_tensorflow_text_says_so_and_predicts_in_a_new_process(tmp_path):
    text = pytest.importorskip("tensorflow_text")

    def count_words(fields):
        return {"words": tf.cast(text.WhitespaceTokenizer().tokenize(fields["note"]).row_lengths(), tf.float32)}

    def build(inputs, heads):
        return {"y": keras.layers.Dense(1, kernel_initializer="ones")(inputs["words"][:, None])}

    frame = pd.DataFrame({"note": ["word " * (row % 4 + 1) for row in range(40)], "y": np.arange(40.0)})
    sections = {"preprocess": count_words, "heads": {"y": {"type": "regression", "scale": "none"}}}
    sections |= {"model": {"build": build}, "train": {"epochs": 1, "learning_rate": 1e-12}}
    features = {"words": {"type": "number", "scale": "none"}}
    out = prepare_frame(tmp_path, frame, features, source={"types": {"note": "text"}}, **sections).out
    trainer.train(out)
    assert json.loads((out / "export/1/assets.extra/export.json").read_text())["needs"] == ["tensorflow_text"]
    command = ["predict", out, tmp_path / "table.csv", "--output", tmp_path / "p.csv"]
    subprocess.run([sys.executable, "-m", "fullpass", *command], check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv")["y"], np.arange(40) % 4 + 1, atol=1e-6)


def test_on_a_store_no_version_is_listed_while_its_files_are_uploaded(s3, notes, monkeypatch):
    storage.copy_folder(str(notes.out), s3)
    model, copy, listed = model_of(lambda x: x), storage.copy, []

    def copy_and_list(source, target):
        copy(source, target)
        listed.extend(name for name in storage.names_in(f"{s3}/export") if name.isdigit())

    monkeypatch.setattr(storage, "copy", copy_and_list)
    assert trainer.export(model, s3, **FORM) == f"{s3}/export/1"
    assert listed == []
    assert storage.names_in(f"{s3}/export") == ["1"]

    storage.write_bytes(mine := f"{s3}/export/2/model.onnx", b"mine")
    with pytest.raises(DataError, match=r"export/2/model\.onnx was not written by fullpass"):
        trainer.export(model, s3, **FORM)
    assert storage.read_bytes(mine) == b"mine"
