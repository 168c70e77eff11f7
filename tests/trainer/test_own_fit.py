"""What can go wrong between `load_dataset`, the user's own `fit`, and `export`."""

import contextlib
import shutil
import warnings

import keras
import numpy as np
import pandas as pd
import pytest

import etl
import trainer
from tests.support import answers, prepare_frame
from trainer.exporting.order import check_order
from trainer.exporting.predictor import Predictor
from trainer.feeding.inputs import Arrangement
from transforms import DataError, JobError
from transforms.artifacts.prepared import Prepared

FITTED = ["c", "a", "d", "b"]
SLOPES = {"up": [3, 1, -1, -2], "down": [-1, 2, 0, 1]}


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Two labels that are linear in a, b, c and d. The validation rows lack one label."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(700, 4)), columns=list("abcd"))
    frame = frame.assign(**{name: frame[list("abcd")] @ slopes for name, slopes in SLOPES.items()})
    frame.loc[650, "down"] = np.nan
    unscaled = {"scale": "none"}
    features = {name: unscaled | {"type": "number"} for name in "abcd"}
    heads = {name: unscaled | {"type": "regression"} for name in SLOPES}
    split = {"train": 0.8, "validation": 0.2, "order_by": "id"}
    return prepare_frame(tmp_path_factory.mktemp("lines"), frame, features, heads=heads, split=split)


def fitted(model, out, rate=0.1, **form):
    model.compile(keras.optimizers.SGD(rate), "mse")
    model.fit(trainer.load_dataset(out, batch_size=32, seed=0, **form), epochs=2, verbose=0, shuffle=False)
    return model


def check(model, out, **form):
    check_order(Predictor(model, Prepared(out), Arrangement(**form)))


def test_inputs_in_another_order_than_was_fitted_are_refused(lines):
    form = {"labels": "up", "stack": True}
    model = fitted(keras.Sequential([keras.layers.Dense(1)]), lines.out, inputs=FITTED, **form)
    refusal = r"fitted otherwise: with inputs=\['c', 'a', 'd', 'b'\], its error is 0%"
    with pytest.raises(JobError, match=refusal):
        trainer.export(model, lines.out, inputs=list("abcd"), **form)
    assert not (lines.out / "export").exists()

    model.history = None  # as after loading it
    with pytest.raises(JobError, match=refusal):
        check(model, lines.out, inputs=list("cabd"), **form)
    check(model, lines.out, inputs=FITTED, **form)


def test_labels_in_another_order_than_was_fitted_are_refused(lines):
    inputs = [keras.Input(()) for _ in FITTED]
    outputs = [keras.layers.Dense(1)(keras.ops.stack(inputs, axis=-1)) for _ in SLOPES]
    model = fitted(keras.Model(inputs, outputs), lines.out, inputs=FITTED, labels=["up", "down"])
    check(model, lines.out, inputs=FITTED, labels=["up", "down"])
    with pytest.raises(JobError, match=r"with labels=\['up', 'down'\], its error"):
        check(model, lines.out, inputs=FITTED, labels=["down", "up"])
    with pytest.raises(JobError, match=r"with inputs=\['c', 'a', 'd', 'b'\] and labels=\['up', 'down'\]"):
        check(model, lines.out, inputs=list("acdb"), labels=["down", "up"])
    # Keras pairs a tuple of labels with a dict of outputs by its sorted keys.
    with pytest.raises(JobError, match="Its output 'down' has learnt the label 'up'"):
        check(keras.Model(inputs, dict(zip(["down", "up"], outputs, strict=True))), lines.out, inputs=FITTED)


def test_a_model_that_suits_another_order_by_chance_is_not_refused(lines):
    form = {"inputs": FITTED, "labels": "up", "stack": True}
    start = keras.initializers.Constant([[slope] for slope in SLOPES["up"]])
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer=start)])
    check(model, lines.out, **form)
    check(fitted(model, lines.out, rate=1e-4, **form), lines.out, **form)


def test_a_list_of_named_outputs_is_fitted_on_the_default_dicts_or_told_what_to_pass(lines, tmp_path):
    out, inputs = shutil.copytree(lines.out, tmp_path / "out"), {name: keras.Input((), name=name) for name in "abcd"}
    joined = keras.ops.stack(list(inputs.values()), axis=-1)
    model = keras.Model(inputs, [keras.layers.Dense(1, name=name)(joined) for name in SLOPES])
    model.compile(keras.optimizers.SGD(0.1), {"down": "mse", "up": "mse"}, weighted_metrics={"up": "mae"})
    history = model.fit(trainer.load_dataset(out, batch_size=32), epochs=3, verbose=0, shuffle=False).history
    assert history["up_mae"][-1] < 0.01
    found = answers(trainer.export(model, out), dict(zip("abcd", np.eye(4), strict=True)) | {"id": [0.0] * 4})
    for name, slopes in SLOPES.items():
        np.testing.assert_allclose(found[name], slopes, atol=0.01)

    with pytest.raises(JobError, match=r"weights of a list of outputs by position.* labels=model\.output_names"):
        model.evaluate(trainer.load_dataset(out, "validation"), verbose=0)
    assert model.evaluate(trainer.load_dataset(out, "validation", labels=model.output_names), verbose=0)[0] < 0.01
    both = trainer.load_dataset(out).concatenate(trainer.load_dataset(out, "validation"))
    assert sum(weights["down"].sum() for _, _, weights in both.as_numpy_iterator()) == 699


def test_data_that_was_prepared_anew_after_the_fit_is_refused(lines, tmp_path):
    out, form = shutil.copytree(lines.out, tmp_path / "out"), {"inputs": "a", "labels": "up", "stack": True}
    model = fitted(keras.Sequential([keras.layers.Dense(1)]), out, **form)
    etl.prepare(Prepared(out).job_with(["features.a.scale=minmax"]), out)
    with pytest.raises(DataError, match="has been prepared anew since `load_dataset`"):
        trainer.export(model, out, **form)


def test_keras_is_changed_only_for_our_inputs_and_only_while_it_pairs_them_by_position(lines):
    trainer.load_dataset(lines.out)

    def takes_by_key(name):
        model = keras.Model(taken := {name: keras.Input([1], name="taken")}, taken[name] + 0)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            return float(model({"!first": np.zeros([1, 1]), name: np.ones([1, 1])})[0, 0]) == 1

    assert takes_by_key("a")
    assert not takes_by_key("not of fullpass"), "Keras now takes inputs by key, so by_key.py can go"
