"""Kills, interrupts, full disks, damage, and two runs at once."""

import contextlib
import json
import math
import os
import random
import resource
import shutil
import signal
import threading
import time
from pathlib import Path

import apache_beam as beam
import keras
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import etl
import trainer
import transforms
from benchmarks import kills
from etl.read.inputs import Inputs
from fullpass import cli
from fullpass.prediction.outputs import working_folder
from fullpass_common.files import storage
from fullpass_common.files.locks import no_writer, sole_writer
from runners.launch import run_pipeline
from runners.steps import step
from runners.stopping import stop_if_asked
from tests.power_cuts import synced_first
from tests.support import snapshot, write
from trainer.fit.checkpoints import Checkpoints
from transforms import DataError, FullpassError


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    kills.set_up(folder := tmp_path_factory.mktemp("faults"))
    for command in (kills.Prepare, kills.Train, kills.Predict):
        command(folder).run()
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.mark.parametrize(
    ("command", "changes", "sent"),
    [(kills.Prepare, 12, signal.SIGKILL), (kills.Train, 12, signal.SIGKILL), (kills.Predict, 1, signal.SIGTERM)],
)
def test_a_killed_command_leaves_a_whole_result_and_the_same_command_finishes(folder, command, changes, sent):
    moment = random.Random(0).randint(1, changes)
    assert kills.kill_and_check(command(folder), math.inf, moment, sent) == "the earlier result"


@contextlib.contextmanager
def files_of_at_most(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize(
    ("command", "size"), [(kills.Prepare, 200_000), (kills.Predict, 200_000), (kills.Train, 10**4)]
)
def test_a_full_disk_is_named_and_leaves_the_earlier_result(folder, command, size):
    (command := command(folder)).version = 1
    with files_of_at_most(size), pytest.raises(AssertionError, match=r"\nerror: .* cannot be written: file too"):
        command.run()
    assert command.whole_version() == 0
    assert not list(folder.rglob(".partial-????????*"))


@pytest.mark.parametrize("failure", [DataError("a bad row"), KeyboardInterrupt()])
def test_no_local_worker_goes_on_after_an_error_or_an_interrupt(tmp_path, failure):
    steps = tmp_path / "steps"

    def work(task):
        if task == 0:
            time.sleep(0.3)
            if isinstance(failure, DataError):
                raise failure
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            stop_if_asked()
            with open(steps, "a") as file:
                file.write(".")
            time.sleep(0.01)

    with pytest.raises(type(failure)):
        options = PipelineOptions([], direct_num_workers=2)
        run_pipeline(options, "work", lambda pipeline: pipeline | beam.Create(range(2)) | step(work))
    done = steps.read_text() if steps.exists() else ""
    time.sleep(0.2)
    assert (steps.read_text() if steps.exists() else "") == done
    assert len(done) < 500


def test_training_goes_on_from_its_last_epoch_with_its_weights_and_optimizer(folder, monkeypatch, caplog):
    out = folder / "out"
    job = transforms.load_job(folder / "job.yaml", ["train.epochs=4", "train.steps_per_epoch=20"])
    saved, save = [], Checkpoints.save

    def save_and_stop(self, state, model):
        save(self, state, model)
        saved.append((state.epochs, list(state.history["loss"]), int(model.optimizer.iterations)))
        if len(saved) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(out, job)
    assert kills.Train(folder).whole_version() == 0

    # The folder as a kill would leave it before each of the last renames.
    copies, move, earlier = [], storage.move, trainer.load_model(out).get_weights()

    def copy_and_move(source, target):
        if Path(source).parent == out / "model":
            copies.append(shutil.copytree(out, folder / f"killed{len(copies)}"))
        move(source, target)

    monkeypatch.setattr(storage, "move", copy_and_move)
    trainer.train(out, job)
    assert "resuming after epoch 1" in caplog.text
    (_, first, _), (epochs, losses, steps) = saved[0], saved[-1]
    assert (epochs, len(losses), steps, losses[:1]) == (4, 4, 80, first)
    assert losses[1] < losses[0]
    assert not (out / "model/checkpoints/resume.npz").exists()
    # Three of the next model's files are put beside the earlier one's, and then all four replace them.
    for copy, weights in zip(copies, [earlier] * 3 + [trainer.load_model(out).get_weights()] * 4, strict=True):
        np.testing.assert_equal(trainer.load_model(copy).get_weights(), weights)

    # Other settings do not take up that state.
    monkeypatch.undo()
    job.train.learning_rate, job.train.epochs = 0.1, 4
    trainer.train(copies[4], job)
    assert "is of a training with other data or settings" in caplog.text
    assert json.loads((copies[4] / "model/training.json").read_text())["history"]["loss"][0] != losses[0]


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("train-00001-*", None, "is missing"),
        ("validation-00000-*", lambda content: content[: len(content) // 2], "is damaged: it has"),
        ("train-00002-*", lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:], "is damaged: its"),
        ("transform_graph/transform_fn/saved_model.pb", lambda content: b"", "is damaged"),
    ],
)
def test_a_missing_or_damaged_file_is_named(folder, pattern, damage, message):
    (file,) = folder.glob(f"out/data/run-*/{pattern}")
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(DataError, match=f"{file.name} {message}"):
        trainer.train(folder / "out")


def test_damage_in_data_too_large_to_check_first_is_named_when_training_meets_it(folder, monkeypatch):
    monkeypatch.setattr("transforms.artifacts.prepared._COMPARED_BYTES", 0)
    (file,) = folder.glob("out/data/run-*/train-00000-*")
    file.write_bytes(file.read_bytes()[:-9] + b"x" * 9)
    with pytest.raises(DataError, match=f"{file.name} is damaged"):
        trainer.train(folder / "out")


def test_a_model_of_other_data_and_a_damaged_model_or_export_are_named(folder, capfd):
    out, model = folder / "out", trainer.load_model(folder / "out")
    etl.prepare(transforms.load_job(folder / "job.yaml"), out, limit=100)
    for use in (lambda: trainer.load_model(out), lambda: trainer.export(model, out)):
        with pytest.raises(DataError, match=r"was trained on other prepared data than .*out holds"):
            use()
    predict = ["predict", str(out), str(folder / "table0.csv"), "--output", str(folder / "p.csv")]
    assert cli.run(predict) == 0
    assert "export/1 was trained on other data" in capfd.readouterr().err

    write(out / "model/model.keras", (out / "model/model.keras").read_bytes()[:-50])
    with pytest.raises(DataError, match=r"model\.keras is missing or damaged"):
        trainer.load_model(out)
    write(out / "export/1/saved_model.pb", "junk")
    assert cli.run(predict) == 1
    assert "export/1 cannot be loaded" in capfd.readouterr().err


def test_ctrl_c_while_an_export_loads_is_not_taken_for_damage(folder, monkeypatch, capfd):
    def load(_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt as interrupt:
            raise RuntimeError("pybind11::error_already_set") from interrupt

    monkeypatch.setattr("tensorflow.saved_model.load", load)
    assert cli.run(["evaluate", str(folder / "out")]) == 130
    assert "cannot be loaded" not in capfd.readouterr().err


def test_runs_that_would_mix_their_files_are_refused(folder):
    out, before = folder / "out", snapshot(folder)
    job = transforms.load_job(folder / "job.yaml")
    for held, attempt in [
        (no_writer(f"{out}/data"), lambda: etl.prepare(job, out, force=True)),
        (sole_writer(f"{out}/data"), lambda: trainer.train(out)),
        (sole_writer(f"{out}/model"), lambda: trainer.train(out)),
        (working_folder(f"{out}/p.csv"), kills.Predict(folder).run),
    ]:
        with held, pytest.raises((FullpassError, AssertionError), match="is in use by another run"):
            attempt()
    assert snapshot(folder) == before


def test_a_model_that_the_user_saved_is_not_replaced(folder):
    keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]).save(mine := write(folder / "x/model/model.keras", ""))
    before = mine.read_bytes()
    with pytest.raises(DataError, match=r"model\.keras was not written by fullpass"):
        trainer.train(folder / "out", job_dir=folder / "x")
    assert mine.read_bytes() == before


def test_prepared_data_is_on_the_disk_before_the_manifest_names_it(folder, monkeypatch):
    data = folder / "new/out/data"
    job = transforms.load_job(folder / "job.yaml")
    with synced_first(monkeypatch, data / "manifest.json", lambda: [*folder.glob("new/**/*"), folder]) as synced:
        etl.prepare(job, data.parent, limit=100)
    assert not [path for path in synced if "/scratch/" in path and path.count("/") > str(data).count("/") + 3]


def test_no_source_finds_the_files_of_a_run_and_none_of_the_users_is_taken_for_one(folder):
    mine = [
        f"other/{name}" for name in ("report.html", "model/metrics.json", "export/2024/a.csv", "data/manifest.json")
    ]
    also_mine = [
        f"out/{name}" for name in ("data/notes.txt", "model/mine.keras", "export/notes.txt", "p.csv.bak", "p.csv")
    ]
    for name in mine:
        write(folder / name, '{"format_version": 1}' if "manifest" in name else "mine")
    job = transforms.Job(source={"path": f"{folder}/o*/**"}, features={"x": "number"})
    for out in ("out", "other", "third"):
        found = Inputs.of(job.source, str(folder / out)).files
        assert {os.path.relpath(file.path, folder) for file in found} == {*mine, *also_mine}
    with pytest.raises(DataError, match=r"manifest\.json was not written by fullpass"):
        etl.prepare(transforms.load_job(folder / "job.yaml"), folder / "other", force=True)
