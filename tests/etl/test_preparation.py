import json
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability import prism_runner

import etl
import transforms
from etl.staging import shuffling
from fullpass_common.files.locks import sole_writer
from tests.support import Run, cut_small, prepare_frame, snapshot, write
from transforms import DataError


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a small file behave as a large one: many spans, staged parts, blocks and shards."""
    cut_small(monkeypatch, 30_000)
    monkeypatch.setattr("etl.staging.files._MIN_PART_BYTES", 2**10)
    monkeypatch.setattr(shuffling, "_BLOCK_BYTES", 50_000)
    monkeypatch.setattr(shuffling, "_ONE_SHARD_BYTES", 50_000)


def sorted_table(rows=12_000):
    rng = np.random.default_rng(1)
    x = (1.7e9 + rng.standard_normal(rows)).astype(object)
    x[[17, 9000]] = "broken"
    return pd.DataFrame({"x": x, "c": rng.zipf(1.5, rows) % 50, "note": "two\nlines", "y": np.arange(rows) > rows // 2})


def test_records_are_the_same_for_any_number_of_workers_and_any_cut_of_the_file(tmp_path, small_pieces, monkeypatch):
    features = {"x": "number", "q": {"type": "number", "from": "x", "scale": "quantile"}, "c": "category"}

    def run(name, workers):
        options = PipelineOptions([], direct_num_workers=workers)
        return prepare_frame(tmp_path / name, sorted_table(), features, options, heads={"y": "binary"})

    one, two = run("one", 1), run("two", 2)
    assert len(one.files("train")) > 1
    assert one.manifest["rows"] == {"read": 12_000, "kept": 11_998, "rejected": 2}
    assert [(entry["row"], entry["value"]) for entry in two.rejected()] == [(36, "broken"), (18_002, "broken")]
    assert one.manifest["features"] == two.manifest["features"]
    for split in ("train", "validation", "test"):
        assert one.serialized(split).tolist() == two.serialized(split).tolist()

    # The source is sorted by its label, and yet each stretch of a shard has both classes in like shares.
    labels = two.records("train")["label/y"]
    assert [part.mean() for part in np.array_split(labels, 12)] == pytest.approx([0.5] * 12, abs=0.2)

    monkeypatch.undo()
    whole = run("whole", 1)
    assert set(whole.records("test")["id"]) == set(two.records("test")["id"])


def test_stock_tf_transform_turns_raw_rows_into_the_stored_records(shop):
    import tensorflow_transform as tft
    import tf_keras

    rows, stored = shop.rows("test"), shop.records("test")
    graph = tft.TFTransformOutput(str(shop.out / "data" / shop.manifest["transform_graph"]))
    raw = {name: tf.constant(rows[name].to_numpy(np.float64)) for name in ("id", "x", "Z value", "up")}
    raw |= {name: tf.constant(rows[name].astype(str).tolist()) for name in ("colour", "class")}
    tf_keras.backend.set_floatx("float64")  # or tf.Transform's layer casts its inputs to float32
    try:
        transformed = graph.transform_raw_features(raw)
    finally:
        tf_keras.backend.set_floatx("float32")
    for key in ("x", "colour", "label/up"):
        np.testing.assert_allclose(transformed[key], stored[key], rtol=1e-6)


def test_a_rerun_leaves_no_old_shard_or_graph_and_spares_other_files(tmp_path):
    frame = pd.DataFrame({"x": np.arange(300.0)})
    first = prepare_frame(tmp_path, frame, {"x": "number"}, output={"shards": 3, "compression": "gzip"})
    assert len(first.files("train")) == 3
    assert len(first.serialized("train")) == first.manifest["splits"]["train"]["examples"]
    write(first.out / "data/mine.txt", "keep me")

    second = prepare_frame(tmp_path, frame * 2, {"x": "number"}, output={"shards": 2}, split={"train": 1})
    assert sorted(map(str, second.out.rglob("train-*"))) == second.files("train")
    assert len(list(second.out.rglob("saved_model.pb"))) == 1
    assert (second.out / "data/mine.txt").read_text() == "keep me"
    moved = Run(shutil.move(second.out, tmp_path / "moved"), second.manifest)
    assert len(moved.records("train")["x"]) == 300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"new\.csv: there is no such file"),
        ("x,y\n", "the input is empty"),
        ("z,y\n1,a\n", "no column 'x'"),
        ("x,y\n" + ",a\nNA,b\n" * 20, r"features\.x: 'x' has no value in any training row"),
        ("x,y\n" + "1,a\n2,a\n" * 20, r"heads\.y: every training row has the one class 'a'"),
        ("x,y\n" + "1,a\n2,b\n3,c\n" * 20, r"heads\.y: a binary head has two classes, and this has 3"),
        ("x,y\n" + "1,a\n2,b\n" * 20 + "?!,a\n", r"1 of 41 rows cannot be read.*\n.*x: not a number.*row 42: '\?!'"),
    ],
)
def test_a_failure_is_explained_and_leaves_the_earlier_result_as_it_was(shop, tmp_path, content, message):
    out = tmp_path / "out"
    shutil.copytree(shop.out / "data", out / "data")
    before = snapshot(out)
    if content is not None:
        write(tmp_path / "new.csv", content)
    job = transforms.Job(source={"path": tmp_path / "new.csv"}, features={"x": "number"}, heads={"y": "binary"})
    with pytest.raises(DataError, match=message):
        etl.prepare(job, out)
    assert snapshot(out) == before


def test_a_second_run_and_a_foreign_manifest_are_refused(tmp_path):
    job = transforms.Job(source={"path": write(tmp_path / "a.csv", "x\n1\n2\n")}, features={"x": "number"})
    with sole_writer(str(tmp_path / "out/data")), pytest.raises(DataError, match="another run"):
        etl.prepare(job, tmp_path / "out")
    foreign = write(tmp_path / "out/data/manifest.json", json.dumps({"name": "not ours"}))
    with pytest.raises(DataError, match="left as it is"):
        etl.prepare(job, tmp_path / "out")
    assert json.loads(foreign.read_text()) == {"name": "not ours"}


@pytest.mark.parametrize("flags", [None, [], ["--runner=DirectRunner"]])
def test_the_local_runner_never_tries_prism_or_any_connection(tmp_path, monkeypatch, flags):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("not in this test")

    monkeypatch.setattr(prism_runner.PrismRunner, "__init__", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    job = transforms.Job(source={"path": write(tmp_path / "a.csv", "x\n" + "1\n2\n" * 50)}, features={"x": "number"})
    manifest = etl.prepare(job, tmp_path / "out", None if flags is None else PipelineOptions(flags), limit=30)
    assert (manifest["rows"]["read"], attempts) == (30, [])
