"""IPython, another Keras backend, and a GPU that TensorFlow does not use."""

import os
import shutil
import subprocess
import sys

import keras
import pytest
import tensorflow as tf
from IPython.core.interactiveshell import InteractiveShell

import trainer
from tests.support import ROOT, write
from trainer.fit.devices import find_devices
from transforms import JobError

CELL = """
import numpy as np, etl, trainer, transforms
x = np.arange(200.0)
job = transforms.Job(
    source={"data": {"x": x, "y": x}}, features={"x": "number"}, heads={"y": "regression"}, train={"epochs": 2}
)
etl.prepare(job, "out")
trainer.train("out")
"""


@pytest.fixture
def ipython(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which the shell replaces
    yield InteractiveShell.instance()
    InteractiveShell.clear_instance()


def test_in_ipython_data_is_prepared_and_training_shows_its_epochs(ipython, capsys):
    ipython.run_cell(CELL).raise_error()
    shown = capsys.readouterr().err
    assert "Epoch 2: loss " in shown
    assert "Trained on the CPU, and exported to out/export/1" in shown


@pytest.mark.parametrize("call", [trainer.train, trainer.load_model, lambda out: trainer.export(None, out)])
def test_another_keras_backend_is_refused_at_once_with_the_cure(call, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(JobError, match=r"has chosen jax\. Start Python with KERAS_BACKEND=tensorflow"):
        call("nowhere")


@pytest.mark.large
def test_a_command_trains_whatever_keras_backend_is_chosen(tmp_path):
    shutil.copytree(ROOT / "tests/golden/v1/windows/data", tmp_path / "data")
    command = [sys.executable, "-m", "trainer.task", tmp_path]
    printed = subprocess.check_output(command, env=os.environ | {"KERAS_BACKEND": "jax"}, text=True)
    assert "Device:  the CPU" in printed
    assert (tmp_path / "export/1/saved_model.pb").exists()


def test_a_gpu_that_is_not_used_is_named_with_the_cause(tmp_path, monkeypatch, caplog):
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("TensorFlow has a GPU here")
    write(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-1)'\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tf, "__file__", str(tmp_path / "tensorflow/__init__.py"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def cause():
        assert find_devices().name == "the CPU"
        return caplog.messages[-1].removeprefix("training on the CPU, and the Tesla T4 is not used: ")

    assert cause() == "TensorFlow lacks CUDA's libraries. Install them: pip install 'tensorflow[and-cuda]'"
    (solver := tmp_path / "nvidia/cusolver/lib").mkdir(parents=True)
    assert f"export LD_LIBRARY_PATH={solver}:" in cause()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cause() == "CUDA_VISIBLE_DEVICES is ''"
