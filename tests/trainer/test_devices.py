import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import trainer
from runners.flink.servers import free_port
from tests.support import answers, prepare_frame
from trainer.feeding.dataset import batches
from trainer.fit.cluster import cluster_role
from trainer.models.building import build_model
from transforms import JobError
from transforms.artifacts.prepared import Prepared

ON_TWO_CPUS = """
import sys, tensorflow as tf, trainer
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
trainer.train(sys.argv[1], job_dir=sys.argv[2])
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """With texts of several lengths and missing labels, trained on one device."""
    rng = np.random.default_rng(0)
    x, words = rng.normal(size=3000), rng.integers(1, 9, 3000)
    frame = pd.DataFrame({"x": x, "note": ["word " * count for count in words], "y": 3 * x + rng.normal(size=3000)})
    frame["up"] = np.where(rng.random(3000) < 0.3, "", np.where(x + rng.normal(size=3000) > 0, "yes", "no"))
    heads = {"y": "regression", "up": {"type": "binary", "metrics": ["Precision"]}}
    sections = {"heads": heads, "output": {"shards": 4}, "train": {"epochs": 4, "batch_size": 128}}
    run = prepare_frame(tmp_path_factory.mktemp("devices"), frame, {"x": "number", "note": "text"}, **sections)
    run.metrics = trainer.train(run.out)
    return run


def assert_trained_alike(folder, run):
    metrics, training = (json.loads((folder / f"model/{name}.json").read_text()) for name in ("metrics", "training"))
    alone = json.loads((run.out / "model/training.json").read_text())
    assert (training["devices"], training["batch_size"]) == (2, alone["batch_size"])
    assert min(training["history"]["val_loss"]) == pytest.approx(min(alone["history"]["val_loss"]), rel=0.1)
    assert metrics["test"]["y"]["r2"] == pytest.approx(run.metrics["test"]["y"]["r2"], abs=0.02)
    assert metrics["test"]["up"]["auc"] == pytest.approx(run.metrics["test"]["up"]["auc"], abs=0.02)
    assert answers(folder / "export/1", {"id": [0], "x": [1], "note": ["word"]})["y"] == pytest.approx([3], abs=0.7)


@pytest.mark.large
def test_two_devices_train_as_one_does(run, tmp_path):
    done = subprocess.run([sys.executable, "-c", ON_TWO_CPUS, run.out, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_trained_alike(tmp_path, run)


@pytest.mark.large
def test_two_workers_train_as_one_does_and_only_the_chief_writes(run, tmp_path):
    cluster = {kind: [f"localhost:{free_port()}"] for kind in ("chief", "worker")}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "trainer.task", run.out, "--job-dir", tmp_path / kind],
            env=os.environ | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}})},
        )
        for kind in cluster
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert os.listdir(tmp_path) == ["chief"]
    assert_trained_alike(tmp_path / "chief", run)


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_divide_the_examples_among_them(run, workers):
    def ids(worker):
        endless = batches(Prepared(run.out), "train", 100, lambda stored: stored["id"], share=(worker, workers))
        return set(np.concatenate(list(endless.take(30))))

    shares = [ids(worker) for worker in range(workers)]
    assert sorted(number for share in shares for number in share) == sorted(run.records("train")["id"])
    assert max(map(len, shares)) < 1.05 * min(map(len, shares))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "worker", "index": 0}}', "type 'ps'"),
        ('{"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 2}}', "with this task in it"),
        ("{cluster", "Write it as"),
    ],
)
def test_a_cluster_that_keras_cannot_train_on_is_refused(monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(JobError, match=message):
        cluster_role()


def test_an_export_holds_no_operation_or_place_of_a_gpu(tmp_path, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])
    run = prepare_frame(tmp_path, frame, {"x": "number"}, heads={"y": "regression"}, window={"length": 4})
    model = build_model(Prepared(run.out), Prepared(run.out).job)
    monkeypatch.setattr(sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True)
    inputs, _, _ = next(iter(trainer.load_dataset(run.out)))
    assert "CudnnRNN" in str(tf.function(model).get_concrete_function(inputs).graph.as_graph_def())

    saved = saved_model_pb2.SavedModel.FromString(Path(trainer.export(model, run.out), "saved_model.pb").read_bytes())
    nodes = [node for function in saved.meta_graphs[0].graph_def.library.function for node in function.node_def]
    assert [node.op for node in nodes if "Cudnn" in node.op or "GPU" in node.device] == []
