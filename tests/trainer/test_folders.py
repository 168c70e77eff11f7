"""Training and tuning replace no file of the user's, and take up what an earlier release left."""

import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import trainer
from fullpass import cli
from tests.support import ROOT, snapshot, write
from trainer.fit.callbacks import TensorBoardLogs
from trainer.folders import check_training_folders, check_tuning_folder
from transforms import DataError

GOLDEN = ROOT / "tests/golden/v1/mixed"


@pytest.fixture
def out(tmp_path):
    shutil.copytree(GOLDEN / "data", tmp_path / "data")
    return tmp_path


def own_model():
    return keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("model/checkpoints/best.weights.h5", lambda path: own_model().save_weights(path)),
        ("model/checkpoints/resume.npz", lambda path: np.savez(path, epoch=3)),
        ("model/model.keras", lambda path: own_model().save(path)),
        ("model/training.json", lambda path: path.write_text('{"epochs": 3}')),
    ],
)
@pytest.mark.parametrize("was_trained", [False, True])
def test_training_does_not_replace_a_file_of_the_users(out, name, save, was_trained):
    if was_trained:
        shutil.copytree(GOLDEN / "model", out / "model")
    save(write(out / name, ""))
    before = snapshot(out)
    with pytest.raises(DataError, match=f"{name} was not written by fullpass"):
        trainer.train(out)
    assert snapshot(out) == before


@pytest.mark.parametrize(
    "name", ["model", "export", "model/logs", "model/metrics.json", "model/job.yaml", "model/checkpoints/resume.npz"]
)
def test_run_refuses_before_it_prepares(tmp_path, name, capfd):
    write(tmp_path / name, "mine")
    write(tmp_path / "rows.csv", "x,y\n1,2\n3,4\n")
    sections = "source: {path: rows.csv}\nfeatures: {x: number}\nheads: {y: regression}"
    job = write(tmp_path / "job.yaml", f"version: 1\n{sections}")
    before = snapshot(tmp_path)
    assert cli.run(["run", str(job), "--out", str(tmp_path)]) == 1
    assert name in capfd.readouterr().err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["start.yaml", "best.yaml", "trials.json"])
def test_tuning_does_not_replace_a_file_of_the_users(out, name, capfd):
    write(out / "tune" / name, '{"features": {"x": "number"}}')
    before = snapshot(out)
    assert cli.run(["tune", str(out), "--trials", "1"]) == 1
    assert f"tune/{name} was not written by fullpass" in capfd.readouterr().err
    assert snapshot(out) == before


def test_what_a_finished_interrupted_or_damaged_run_left_may_be_replaced(out):
    shutil.copytree(GOLDEN / "model", out / "model")
    write(out / "model/checkpoints/epoch-3.weights.h5", "the user's, and not in the way")
    with zipfile.ZipFile(out / "model/model.keras") as archive:
        write(out / "model/checkpoints/best.weights.h5", archive.read("model.weights.h5"))
    check_training_folders(str(out))
    write(out / "model/model.keras", "damaged")
    check_training_folders(str(out))
    for name in ("model.keras", "job.yaml", "metrics.json", "training.json"):
        (out / "model" / name).unlink()
    check_training_folders(str(out))
    write(out / "tune/start.yaml", (GOLDEN / "model/job.yaml").read_text())
    check_tuning_folder(str(out))


def test_a_new_training_clears_its_own_logs_and_not_the_users(tmp_path):
    tf.summary.create_file_writer(str(tmp_path / "train")).close()
    mine, (model := own_model()).optimizer = snapshot(tmp_path), keras.optimizers.SGD()
    (logs := TensorBoardLogs(str(tmp_path), is_resumed=False)).set_model(model)
    logs.on_epoch_end(0, {"loss": 1.0})
    assert len(snapshot(tmp_path)) == 2
    TensorBoardLogs(str(tmp_path), is_resumed=False)
    assert snapshot(tmp_path) == mine
