import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fullpass import cli
from tests.support import write

FULLPASS = Path(sys.executable).with_name("fullpass")
JOB = "version: 1\nsource: {path: t.csv, max_rejected: 0.1}\nfeatures: {x: number}\nheads: {y: binary}\n"


@pytest.fixture
def job(tmp_path):
    rows = "".join(f"{row},5;{'big' if row > 50 else 'small'}\n" for row in range(100))
    write(tmp_path / "t.csv", "x;y\n" + rows + "\x1b[2J;big\n")
    return write(tmp_path / "job.yaml", JOB)


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_run_prints_a_summary_and_no_noise_beside_the_users_own_trainer_py(job):
    write(job.parent / "trainer.py", "raise SystemExit('the wrong trainer')")
    write(job.parent / "transforms/__init__.py", "raise SystemExit('the wrong transforms')")
    command = [FULLPASS, "run", "job.yaml", "--out", "out", "--epochs", "2", "--runner=DirectRunner", "--workers", "2"]
    settings = os.environ | {"PYTHONPATH": "."}
    done = subprocess.run(command, cwd=job.parent, env=settings, capture_output=True, text=True, check=True)
    note, *epochs = done.stderr.splitlines()
    assert note == "note: heads.y: 'small' is the positive class; `positive` names another"
    assert [line.partition(": loss ")[0] for line in epochs] == ["Epoch 1", "Epoch 2"]
    lines = done.stdout.splitlines()
    assert lines[0].startswith("Prepared 100 rows in out/data: ")
    assert lines[1] == "Detected decimal ',', delimiter ';'."
    assert lines[3] == r"  1 x x: not a number; first at t.csv, row 102: '\x1b[2J'"
    assert lines[4].startswith("Trained for 2 epochs")
    assert lines[-2] == "Export:  out/export/1"
    assert lines[-1].startswith("Report:  out/report.html, with ")


@pytest.mark.large
def test_a_training_service_runs_the_task_beside_the_users_own_trainer_py(job):
    assert cli.run(["prepare", str(job), "--out", str(job.parent / "out")]) == 0
    write(job.parent / "trainer.py", "raise SystemExit('the wrong trainer')")
    command = [sys.executable, "-P", "-m", "trainer.task", "out", "--set", "train.epochs=1", "--job-dir", "other"]
    settings = os.environ | {"AIP_MODEL_DIR": f"{job.parent}/vertex/model/"}
    done = subprocess.run(command, cwd=job.parent, env=settings, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-2] == "Export:  other/export/1"
    assert [line.partition(": loss ")[0] for line in done.stderr.splitlines()] == ["Epoch 1"]
    assert files_of(job.parent / "vertex/model") == files_of(job.parent / "other/export/1")
    assert len(json.loads((job.parent / "other/model/training.json").read_text())["history"]["loss"]) == 1


@pytest.mark.parametrize("arguments", [["--help"], ["run", "job.yaml", "--out", "out", "--set", "trian.epochs=1"]])
def test_help_and_job_errors_load_neither_tensorflow_nor_beam(job, arguments):
    probe = "import sys; from fullpass import cli; cli.run(sys.argv[1:]); print('loaded:', *sys.modules)"
    done = subprocess.run([sys.executable, "-c", probe, *arguments], cwd=job.parent, capture_output=True, text=True)
    loaded = set(done.stdout.rpartition("loaded:")[2].split())
    assert "fullpass.cli" in loaded
    assert not loaded & {"tensorflow", "apache_beam", "keras", "pyarrow", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("prepare nothing.yaml --out out", 2, "nothing.yaml: the job file cannot be read"),
        ("prepare job.yaml --out out --set features.x=numbr", 2, "Did you mean 'number'"),
        ("prepare job.yaml --out out --set source=null", 2, "the job does not say where its rows are"),
        ("prepare job.yaml --out out --worker 2", 2, "Did you mean '--workers'"),
        ("prepare job.yaml --out out --runner diret", 2, "Did you mean 'direct'"),
        ("prepare job.yaml --out out --limit 0", 2, "not a whole number above 0"),
        ("run job.yaml --out out --set heads={}", 2, "nothing to train"),
        ("run job.yaml --out out --set heads.y.metrics=Presicion", 2, "Keras has no metric 'Presicion'"),
        ("prepare job.yaml --out out --set source.path=t.cvs", 1, "no such file. Did you mean 't.csv'"),
        ("prepare job.yaml --out out --set features.xx=number", 1, "Its columns are: 'x', 'y'"),
        ("prepare job.yaml --out out --set source.max_rejected=0", 1, "1 of 101 rows cannot be read"),
        ("prepare job.yaml --out t.csv", 1, "cannot be written"),
        ("train out", 1, "holds no prepared data"),
        ("train out --workers 2", 2, "unrecognized arguments"),
        ("predict out t.csv --output p.csv", 1, "holds no export"),
        ("inspect out", 1, "holds no prepared data"),
        ("evaluate out --split tset", 2, "invalid choice"),
        ("prepare job.yaml --out out --transform-from nowhere", 1, "nowhere holds no prepared data"),
    ],
)
def test_errors_have_their_exit_code_no_traceback_and_leave_nothing(job, monkeypatch, capfd, arguments, code, message):
    monkeypatch.chdir(job.parent)
    assert cli.run(arguments.split()) == code
    printed = capfd.readouterr()
    assert message in printed.err
    assert "Traceback" not in printed.err
    assert (printed.out, Path("out").exists()) == ("", False)


@pytest.mark.parametrize(("own", "name"), [("trainer.py", "trainer"), ("transforms/text.py", "transforms.text")])
def test_an_import_that_one_of_our_packages_hides_is_refused(job, capfd, own, name):
    write(job.parent / own, "def helper(): ...")
    write(job.parent / "mine.py", f"from {name} import helper\ndef build(inputs, heads): ...")
    assert cli.run(["run", str(job), "--out", str(job.parent / "out"), "--set", "model.build=mine.py:build"]) == 2
    assert "which hides yours. Rename yours" in capfd.readouterr().err


NOISY = """
import os, sys, warnings
import numpy as np
from fullpass_common.terminal.quiet import quiet
with quiet():
    os.write(2, b"native words\\n")
    warnings.warn("the user's own")
    np.mean([])
    if sys.argv[1:]:
        os.abort()
"""


def test_the_users_warnings_show_and_native_output_only_after_a_crash(tmp_path):
    command = [sys.executable, write(tmp_path / "mine.py", NOISY)]
    calm, crash = (subprocess.run([*command, *more], capture_output=True, text=True).stderr for more in ([], ["crash"]))
    assert "mine.py:7: UserWarning: the user's own" in calm
    assert "invalid value" not in calm
    assert crash == calm + "native words\n"


@pytest.mark.large
def test_fullpass_train_hands_its_export_to_vertex_too(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("AIP_MODEL_DIR", str(tmp_path / "vertex"))
    assert cli.run(["train", str(shop.out), "--epochs", "1", "--job-dir", str(tmp_path / "job")]) == 0
    assert (tmp_path / "vertex/saved_model.pb").exists()
    assert files_of(tmp_path / "vertex") == files_of(tmp_path / "job/export/1")
