import json
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import trainer
import transforms
from tests.support import prepare_frame
from trainer.fit.averaging import Averaging
from trainer.fit.calibration import fitted_correction
from trainer.fit.checkpoints import State
from trainer.fit.selection import KeepBest
from trainer.models.balance import judged_loss, loss_weights
from transforms.artifacts.prepared import Prepared
from transforms.statistics.quantiles import knots_of

HEADS = {
    "rare": {"type": "binary", "class_weight": "balanced"},
    "kind": {"type": "multiclass", "class_weight": "balanced"},
    "tags": {"type": "multilabel", "class_weight": "balanced"},
    "huge": {"type": "regression", "scale": "none"},
    "noise": {"type": "multiclass", "weight": 2},
}


def true_chances(x):
    kinds = special.softmax(np.column_stack([0 * x, x - 2, -x - 3]), axis=1)
    return {"rare": special.expit(1.5 * x - 3)[:, None], "kind": kinds, "tags": special.expit(np.c_[x, -x - 3])}


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Rare classes whose true probabilities are known, beside a label in large units and one that is pure noise."""
    rng, rows = np.random.default_rng(0), 12_000
    chances = true_chances(x := rng.standard_normal(rows))
    frame = pd.DataFrame(
        {
            "x": x,
            "rare": rng.random(rows) < chances["rare"][:, 0],
            "kind": (rng.random((rows, 1)) > chances["kind"].cumsum(axis=1)).sum(axis=1),
            "tags": [",".join(np.array(["p", "q"])[has]) or "," for has in rng.random((rows, 2)) < chances["tags"]],
            "huge": 30 * rng.standard_normal(rows),
            "noise": rng.integers(0, 20, rows),
        }
    )
    folder, split = tmp_path_factory.mktemp("skewed"), {"train": 0.6, "validation": 0.3, "test": 0.1}
    run = prepare_frame(folder, frame, {"x": "number"}, heads=HEADS, split=split, train={"epochs": 5})
    trainer.train(run.out)
    return run


def predictions(out, run):
    ((inputs, _, _),) = trainer.load_dataset(run.out, "test", 10**4)
    return {name: values.numpy() for name, values in trainer.load_model(out)(inputs).items()}


def test_probabilities_are_the_true_ones_in_spite_of_class_weights_and_other_heads(skewed):
    found = predictions(skewed.out, skewed)
    for name, chances in true_chances(skewed.rows("test")["x"].to_numpy()).items():
        np.testing.assert_allclose(found[name].mean(axis=0), chances.mean(axis=0), atol=0.025)
        assert np.abs(found[name] - chances).mean() < 0.04


@pytest.mark.large
def test_a_model_that_is_trained_further_is_calibrated_once(skewed, tmp_path):
    job = Prepared(skewed.out).job_with(["train.epochs=1"])
    trainer.train(skewed.out, job, job_dir=tmp_path, start_from=skewed.out)
    assert predictions(tmp_path, skewed)["rare"].mean() == pytest.approx(skewed.frame["rare"].mean(), abs=0.02)


def test_class_weights_are_undone_without_a_validation_split(skewed, tmp_path):
    settings = {"heads": {"rare": HEADS["rare"]}, "split": {"train": 0.8, "test": 0.2}, "train": {"epochs": 2}}
    run = prepare_frame(tmp_path, skewed.frame[["x", "rare"]], {"x": "number"}, **settings)
    trainer.train(run.out)
    assert predictions(run.out, run)["rare"].mean() == pytest.approx(run.frame["rare"].mean(), abs=0.02)


def test_the_correction_of_many_rows_is_their_logistic_regression():
    rng = np.random.default_rng(0)
    logits = 3 * rng.standard_normal((50_000, 1))
    truth = rng.random(logits.shape) < special.expit(0.6 * logits + 0.2)
    head = transforms.Job(source={"path": "a.csv"}, features={"x": "number"}, heads={"y": "binary"}).heads["y"]
    factor, shifts = fitted_correction(logits, truth.astype(float), head, np.zeros(1), sharpens=True)
    expected = LogisticRegression(C=np.inf).fit(logits, truth[:, 0])
    assert [factor, *shifts] == pytest.approx([expected.coef_[0, 0], *expected.intercept_], abs=0.01)


def test_each_heads_loss_is_divided_by_that_of_a_constant_guess(skewed):
    prepared, rows = Prepared(skewed.out), skewed.rows("train")
    weights = loss_weights(prepared, prepared.job)
    constant = {"rare": np.log(2), "kind": np.log(3), "huge": rows["huge"].var(ddof=0)}
    constant["noise"] = stats.entropy(rows["noise"].value_counts()) / 2
    assert {name: 1 / weights[name] for name in constant} == pytest.approx(constant, rel=1e-4)


def test_a_head_that_drifts_does_not_hide_another_that_halves_its_loss(skewed):
    prepared = Prepared(skewed.out)
    job = prepared.job.model_copy(update={"heads": {name: prepared.job.heads[name] for name in ("rare", "huge")}})
    early = {"val_loss": 0, "val_rare_loss": 0.14, "val_huge_loss": 900}
    late = {"val_loss": 0, "val_rare_loss": 0.07, "val_huge_loss": 1100}
    assert judged_loss(prepared, job, late) < judged_loss(prepared, job, early)


def test_validation_sees_the_average_and_training_goes_on_from_its_own_weights():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse")
    (averaging := Averaging(State())).set_model(model)
    steps, weights = np.arange(0, 161, 16), np.random.default_rng(0).random(10)
    for step, weight in zip(steps[1:], weights, strict=True):
        model.optimizer.iterations.assign(step)
        model.set_weights([np.full((1, 1), weight)])
        averaging.on_train_batch_end(0)
    averaging.on_test_begin()
    assert model.get_weights()[0].item() == pytest.approx(np.average(weights, weights=np.diff(steps**5)))
    averaging.on_test_end()
    assert model.get_weights()[0].item() == pytest.approx(weights[-1])


def test_a_value_that_most_rows_have_leaves_the_knots_to_the_others():
    knots = knots_of(np.sort(np.r_[np.zeros(9000), np.arange(1, 1001)]))
    assert (knots[0], knots[-1]) == (0, 1000)
    assert np.diff(knots).max() <= 9


@pytest.mark.large
def test_the_same_seed_gives_the_same_model_in_another_process(tmp_path):
    rng, rows = np.random.default_rng(0), 300
    frame = pd.DataFrame({"x": rng.random(rows), "c": rng.choice(list("abc"), rows), "y": rng.random(rows)})
    frame["words"] = [" ".join(rng.choice(list("defgh"), 4)) for _ in range(rows)]
    features = {"x": "number", "c": "category", "words": "text"}
    run = prepare_frame(tmp_path, frame, features, heads={"y": "regression"}, train={"epochs": 2, "seed": 5})
    subprocess.run([sys.executable, "-m", "trainer.task", run.out, "--job-dir", tmp_path / "apart"], check=True)
    trainer.train(run.out)
    trainer.train(run.out, Prepared(run.out).job_with(["train.seed=6"]), job_dir=tmp_path / "other")
    here, apart, other = (
        np.concatenate(trainer.load_model(tmp_path / name).get_weights(), axis=None)
        for name in ("out", "apart", "other")
    )
    assert np.array_equal(here, apart)
    assert not np.array_equal(here, other)
    assert json.loads((tmp_path / "apart/model/training.json").read_text())["best_epochs"]["y"] in (1, 2)


@pytest.mark.large
def test_each_head_of_a_small_table_keeps_its_own_best_epoch(tmp_path):
    rng, rows = np.random.default_rng(0), 600
    frame = pd.DataFrame({"x": rng.random(rows), "id": rng.integers(150, size=rows), "noise": rng.normal(size=rows)})
    frame["wave"] = np.sin(9 * frame.x)
    heads = {"wave": "regression", "noise": "regression"}
    run = prepare_frame(tmp_path, frame, {"x": "number", "id": "category"}, heads=heads, train={"epochs": 25})
    trainer.train(run.out)
    training = json.loads((run.out / "model/training.json").read_text())
    ((inputs, labels, _),) = trainer.load_dataset(run.out, "validation", rows)
    predicted = trainer.load_model(run.out)(inputs)
    for name in heads:
        losses = training["history"][f"val_{name}_loss"]
        assert training["best_epochs"][name] == np.argmin(losses) + 1
        assert np.mean(np.square(predicted[name] - labels[name])) == pytest.approx(min(losses), rel=1e-4)
    assert training["best_epochs"]["noise"] < training["best_epochs"]["wave"]


@pytest.mark.parametrize(
    ("losses", "kept"),
    [
        ({"rare": [0, 0, 0]}, {"rare": 3}),
        ({"rare": [0, 0, 0], "huge": [9, 8, 9]}, {"rare": 3, "huge": 2}),
        ({"huge": [np.inf] * 3}, {"huge": 3}),
    ],
)
def test_the_last_epoch_is_kept_where_validation_has_no_label_or_no_finite_loss(skewed, losses, kept):
    prepared, state, x = Prepared(skewed.out), State(), keras.Input((1,))
    job = prepared.job.model_copy(update={"heads": {name: prepared.job.heads[name] for name in losses}})
    model = keras.Model(x, {name: keras.layers.Dense(1, use_bias=False, name=name)(x) for name in losses})
    (keeper := KeepBest(state, prepared, job, model.get_weights, None)).set_model(model)
    keeper.on_train_begin()
    for state.epochs in (1, 2, 3):
        model.set_weights([np.full((1, 1), state.epochs)] * len(losses))
        logs = {f"val_{name}_loss": each[state.epochs - 1] for name, each in losses.items()}
        keeper.on_epoch_end(state.epochs - 1, logs | {"loss": 1, "val_loss": sum(logs.values())})
    keeper.on_train_end()
    assert state.best_epochs == {name: model.get_layer(name).get_weights()[0].item() for name in losses} == kept


def test_a_validation_split_without_labels_does_not_stop_training(tmp_path):
    frame = pd.DataFrame({"x": (x := np.linspace(-1, 1, 200)), "y": np.where(x < 0.5, 3 * x, np.nan)})
    split, train = {"train": 0.8, "validation": 0.2, "order_by": "id"}, {"epochs": 5, "patience": 2}
    run = prepare_frame(tmp_path, frame, {"x": "number"}, heads={"y": "regression"}, split=split, train=train)
    assert run.manifest["notes"] == ["heads.y: no row in validation has a label"]
    trainer.train(run.out)
    assert json.loads((run.out / "model/training.json").read_text())["best_epochs"] == {"y": 5}


@pytest.mark.large
def test_the_order_of_words_counts_and_padding_does_not(tmp_path):
    orders = np.random.default_rng(0).permuted(np.tile(["not", "good", "but", "bad"], (600, 1)), axis=1)
    frame = pd.DataFrame({"words": [" ".join(order) for order in orders]})
    frame["praise"] = frame.words.str.contains("not bad")
    run = prepare_frame(tmp_path, frame, {"words": "text"}, heads={"praise": "binary"}, train={"epochs": 8})
    assert trainer.train(run.out)["test"]["praise"]["auc"] > 0.99
    inputs, model = next(iter(trainer.load_dataset(run.out, "test")))[0], trainer.load_model(run.out)
    padded = inputs | {name: tf.pad(inputs[name], [(0, 0), (0, 3)]) for name in ("words", "words_mask")}
    np.testing.assert_allclose(model(padded)["praise"], model(inputs)["praise"], atol=1e-6)
