import copy
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import trainer
import transforms
from tests.support import prepare_frame, snapshot, write
from transforms import JobError
from transforms.user_code.functions import UserCode

OWN_CODE = """
import keras
from keras import ops
from scaling_helper import FACTOR

class Scaled(keras.layers.Layer):
    def __init__(self, settings):
        super().__init__()
        self.factor = settings.factor
        self.dense = keras.layers.Dense(1, kernel_initializer="zeros")

    def call(self, x):
        return self.factor * self.dense(x[:, None])

class Settings:
    factor = FACTOR

def build(inputs, heads):
    assert (heads["z"].type, heads["z"].size, heads["z"].classes) == ("regression", 1, None)
    return {name: Scaled(Settings())(inputs["x"]) for name in heads}

def cubed(true, predicted):
    return ops.mean(ops.abs(true - predicted) ** 3, axis=-1)

class Record(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["steps_so_far"] = int(self.model.optimizer.iterations)
        logs["rate"] = float(self.model.optimizer.learning_rate)

def callbacks():
    return [Record()]
"""


def test_labels_reach_their_own_output_where_two_heads_have_one_shape(shop_metrics):
    """`up` rises with x and `down` falls, and their names sort against the order in the job."""
    assert shop_metrics["test"]["up"]["r2"] > 0.9
    assert shop_metrics["test"]["down"]["r2"] > 0.9
    assert shop_metrics["test"]["pair"]["r2"] > 0.9


def test_metrics_equal_scikit_learns_on_labelled_rows_in_the_datas_units(shop, shop_metrics):
    assert json.loads((shop.out / "model/metrics.json").read_text()) == shop_metrics
    rows, train, found = shop.rows("test"), shop.rows("train"), copy.deepcopy(shop_metrics["test"])
    ((inputs, _, _),) = trainer.load_dataset(shop.out, "test", 5000)
    predicted = {name: values.numpy() for name, values in trainer.load_model(shop.out)(inputs).items()}

    known = rows["down"].notna().to_numpy()
    true, guess = (
        rows["down"][known],
        (predicted["down"][:, 0] * train["down"].std(ddof=0) + train["down"].mean())[known],
    )
    mean, median = (np.full(len(true), centre) for centre in (train["down"].mean(), train["down"].median()))
    expected = {"mae": sk.mean_absolute_error(true, guess), "rmse": sk.root_mean_squared_error(true, guess)}
    assert found["down"].pop("baseline") == pytest.approx(
        {
            "mae": sk.mean_absolute_error(true, median),
            "rmse": sk.root_mean_squared_error(true, mean),
            "r2": sk.r2_score(true, mean),
        },
        abs=1e-5,
    )
    assert found["down"] == pytest.approx(expected | {"r2": sk.r2_score(true, guess)}, abs=1e-5)

    known = (rows["big"] != "").to_numpy()
    true, chance = rows["big"][known] == "yes", predicted["is big?"][known, 0]
    assert found["is big?"]["accuracy"] == pytest.approx(sk.accuracy_score(true, chance > 0.5))
    assert found["is big?"]["auc"] == pytest.approx(sk.roc_auc_score(true, chance))
    assert found["is big?"]["Precision"] == pytest.approx(sk.precision_score(true, chance > 0.5))
    always_no = {"accuracy": 1 - true.mean(), "auc": 0.5, "average_precision": true.mean(), "recall": 0}
    assert found["is big?"]["baseline"] == pytest.approx(always_no | {"precision": None, "Precision": 0})

    guess = np.array(["cold", "cool", "warm"])[predicted["shade"].argmax(axis=1)]
    assert found["shade"]["accuracy"] == pytest.approx(sk.accuracy_score(rows["shade"], guess))
    assert found["shade"]["macro_f1"] == pytest.approx(sk.f1_score(rows["shade"], guess, average="macro"))

    true = np.column_stack([rows["tags"].str.contains(tag) for tag in "pq"])
    assert found["tags"]["auc"] == pytest.approx(sk.roc_auc_score(true, predicted["tags"]))
    assert found["tags"]["micro_f1"] == pytest.approx(sk.f1_score(true, predicted["tags"] > 0.5, average="micro"))


def test_the_best_weights_are_kept_with_a_checkpoint_and_logs(shop, shop_metrics):
    training = json.loads((shop.out / "model/training.json").read_text())
    ((inputs, labels, weights),) = trainer.load_dataset(shop.out, "validation", 5000)
    model = trainer.load_model(shop.out)
    for name in ("up", "down", "pair"):  # which calibration leaves as they are
        loss, losses = model.loss[name](labels[name], model(inputs)[name], weights[name]), training["history"]
        assert float(loss) == pytest.approx(losses[f"val_{name}_loss"][training["best_epochs"][name] - 1], rel=1e-4)
    assert (shop.out / "model/checkpoints/best.weights.h5").exists()
    assert list((shop.out / "model/logs").rglob("events.out.tfevents.*"))


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A model of the user's that starts at zero and hardly moves, so its losses can be worked out by hand."""
    folder = tmp_path_factory.mktemp("own")
    x = np.linspace(-1, 1, 200)
    frame = pd.DataFrame({"x": x, "z": np.where(np.arange(200) % 4, np.nan, 2 + x), "a": 5 * x, "m": x**2})
    code = write(folder / "trainer.py", OWN_CODE)
    write(folder / "scaling_helper.py", "FACTOR = 2.0\n")
    run = prepare_frame(
        folder,
        frame,
        {"x": "number"},
        heads={
            "z": {"type": "regression", "scale": "none", "weight": 100},
            "a": {"type": "regression", "loss": f"{code}:cubed", "metrics": [f"{code}:cubed"]},
            "m": {"type": "regression", "scale": "none", "loss": keras.losses.MeanAbsoluteError()},
        },
        model={"build": f"{code}:build"},
        train={"epochs": 4, "steps_per_epoch": 7, "batch_size": 32, "patience": None, "callbacks": f"{code}:callbacks"}
        | {"optimizer": {"class_name": "SGD", "config": {"momentum": 0.5}}, "learning_rate": 1e-12},
    )
    code.unlink()
    (folder / "scaling_helper.py").unlink()
    run.metrics = trainer.train(run.out)
    run.history = json.loads((run.out / "model/training.json").read_text())["history"]
    return run


def test_every_head_adds_its_own_weighted_loss_over_its_labelled_rows(own):
    rows = own.rows("validation")
    by_hand = {"z": (rows["z"].dropna() ** 2).mean(), "a": (rows["a"].abs() ** 3).mean(), "m": rows["m"].mean()}
    for name, loss in by_hand.items():
        assert own.history[f"val_{name}_loss"][-1] == pytest.approx(loss, rel=1e-4)
    assert own.history["val_loss"][-1] == pytest.approx(100 * by_hand["z"] + by_hand["a"] + by_hand["m"], rel=1e-4)
    assert own.metrics["validation"]["a"]["cubed"] == pytest.approx(by_hand["a"], rel=1e-4)


def test_every_epoch_trains_the_stated_steps_at_the_stated_rate(own):
    assert own.history["steps_so_far"] == [7, 14, 21, 28]
    assert own.history["rate"] == pytest.approx([1e-12] * 4, rel=1e-5, abs=0)


def test_the_users_layers_and_losses_reload_from_a_moved_folder(own, tmp_path):
    out = shutil.copytree(own.out, tmp_path / "moved")
    model = trainer.load_model(out)
    found = model.evaluate(trainer.load_dataset(out, "validation"), verbose=0, return_dict=True)
    assert found["loss"] == pytest.approx(own.history["val_loss"][-1], rel=1e-4)

    model.set_weights([np.ones_like(weight) for weight in model.get_weights()])
    ((inputs, _, _),) = trainer.load_dataset(out, "validation")
    assert list(model.input) == ["x"] != list(inputs)
    np.testing.assert_allclose(model(inputs)["z"][:, 0], 2 * (inputs["x"] + 1), rtol=1e-5)


def test_job_dir_leaves_the_data_untouched_and_early_stopping_ends_the_run(own, tmp_path):
    before = snapshot(own.out)
    job = transforms.Job(
        source={"path": "elsewhere.csv"},
        features={"id": {"type": "number", "scale": "none"}, "x": "number"},
        heads={"m": {"type": "regression", "scale": "none"}},
        model={"hidden": [3], "dropout": 0},
        train={"patience": 2, "learning_rate": 1e-12},
    )
    trainer.train(own.out, job, job_dir=tmp_path)
    assert snapshot(own.out) == before
    assert len(json.loads((tmp_path / "model/training.json").read_text())["history"]["loss"]) == 3
    dense = [layer for layer in trainer.load_model(tmp_path).layers if isinstance(layer, keras.layers.Dense)]
    assert [layer.units for layer in dense] == [3, 1]


def test_a_job_or_model_that_does_not_fit_the_data_is_refused(own, tmp_path):
    out = shutil.copytree(own.out, tmp_path / "copy")
    stored = out / "data" / own.manifest["job"]
    with pytest.raises(JobError, match=r"features\.x: not as when"):
        trainer.train(out, transforms.load_job(stored, ["features.x.scale=log"]))
    with pytest.raises(JobError, match=r"source\.missing, source\.skip: not as when"):
        trainer.train(out, transforms.load_job(stored, ["source.skip=1", "source.missing=7"]))

    job = transforms.load_job(stored)
    job.model.build = transforms.Job(**PLAIN, model={"build": lambda inputs, heads: {"Z": inputs["x"]}}).model.build
    with pytest.raises(JobError, match=r"returned 'Z'\. Return a dict with one output for each head: 'z', 'a', 'm'"):
        trainer.train(out, job)
    job.model.build = transforms.Job(
        **PLAIN, model={"build": lambda i, heads: dict.fromkeys(heads, i["x"])}
    ).model.build
    with pytest.raises(JobError, match=r"returned shape \(None,\) for 'z'.*\(None, 1\)"):
        trainer.train(out, job)

    job = transforms.load_job(stored)
    job.heads["a"].loss = UserCode.of(lambda true, predicted: (true - predicted)[..., None])
    with pytest.raises(JobError, match=r"heads\.a\.loss gave values of shape \(2, 1, 1\), so rows cannot be"):
        trainer.train(out, job)


PLAIN = {"source": {"path": "a.csv"}, "features": {"x": "number"}}
