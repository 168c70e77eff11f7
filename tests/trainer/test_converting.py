"""Files for ONNX Runtime and LiteRT, of models that need no training to be compared with their SavedModel."""

import keras
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from ai_edge_litert.interpreter import Interpreter

import etl
import fullpass
import trainer
import transforms
from tests.support import answers, write

LENGTH = 12


@pytest.fixture(scope="module")
def sensors(tmp_path_factory):
    out, rng = tmp_path_factory.mktemp("sensors"), np.random.default_rng(0)
    data = {"Wave-1": rng.normal([5, -300, 0], [1, 20, 0.01], (600, 3)), "state": rng.lognormal(0, 1, 600)}
    data |= {"next": rng.normal(100, 10, 600), "alarm": rng.integers(0, 2, 600)}
    data["state"][::7] = np.nan
    job = transforms.Job(
        source={"data": data},
        features={"Wave-1": "tensor", "state": {"type": "number", "scale": "log", "replace": {-1: None}}},
        heads={"next": "regression", "alarm": {"type": "binary", "at": "last", "threshold": 0.45}},
        window={"length": LENGTH},
    )
    etl.prepare(job, out)
    return out


def exported(out, middle):
    keras.utils.set_random_seed(0)
    inputs = {"Wave-1": keras.Input([None, 3], name="Wave-1"), "state": keras.Input([None], name="state")}
    inputs["state_missing"] = keras.Input([None], name="state_missing")
    states = (inputs[name][..., None] for name in ("state", "state_missing"))
    steps = middle(keras.ops.concatenate([inputs["Wave-1"], *states], axis=-1))
    outputs = {"next": keras.layers.Dense(1)(steps), "alarm": keras.layers.Dense(1, "sigmoid")(steps[:, -1])}
    return trainer.export(keras.Model(inputs, outputs), out)


def window():
    rng = np.random.default_rng(1)
    fields = {
        "Wave-1": rng.normal([5, -300, 0], [1, 20, 0.01], (1, LENGTH, 3)),
        "state": rng.lognormal(0, 1, (1, LENGTH)),
    }
    fields["Wave-1"][0, 2, 1], fields["state"][0, 3:5] = np.nan, [np.nan, -1]
    return fields | {"Wave-1": fields["Wave-1"].astype(np.float32)}


def in_litert(path):
    interpreter = Interpreter(path)
    runners = {name: interpreter.get_signature_runner(name) for name in interpreter.get_signature_list()}

    def run(fields):
        return runners["step" if "state_" in fields else "serving_default"](
            **{k: v.astype("f") for k, v in fields.items()}
        )

    return run


def in_onnx(path):
    session = onnxruntime.InferenceSession(path)
    return lambda fields: dict(
        zip((each.name for each in session.get_outputs()), session.run(None, fields), strict=True)
    )


@pytest.fixture(scope="module")
def recurrent(sensors):
    layers = keras.layers.GRU(5, return_sequences=True), keras.layers.LSTM(4, return_sequences=True)
    return exported(sensors, lambda steps: layers[1](layers[0](steps)))


@pytest.mark.parametrize(("format_", "load"), [("litert", in_litert), ("onnx", in_onnx)])
def test_a_recurrent_model_answers_step_by_step_as_for_the_whole_window(recurrent, format_, load):
    run, fields = load(fullpass.export(recurrent, format=format_)), window()
    expected, whole = answers(recurrent, fields), run(fields)
    state, steps = np.zeros((1, 5 + 2 * 4), np.float32), []
    for step in range(LENGTH):
        steps.append(run({name: each[:, step : step + 1] for name, each in fields.items()} | {"state_": state}))
        state = steps[-1]["next_state"]
    for found in (whole["next"], np.concatenate([each["next"] for each in steps], axis=1)):
        np.testing.assert_allclose(found, expected["next"], atol=1e-4)
    for found in (whole, steps[-1]):
        np.testing.assert_allclose(found["alarm_probability"], expected["alarm_probability"], atol=1e-5)


def test_predict_takes_windows_of_a_field_whose_name_is_no_identifier(recurrent):
    found = fullpass.predict(recurrent, {name: each[0] for name, each in window().items()})
    np.testing.assert_allclose(found["next"], answers(recurrent, window())["next"][0], 1e-6)


@pytest.mark.parametrize("fails_on_one_step", [False, pytest.param(True, marks=pytest.mark.large)])
def test_a_model_that_also_looks_around_gets_no_step(sensors, caplog, fails_on_one_step):
    around = [keras.layers.Conv1D(3, 3), keras.layers.ZeroPadding1D(1)][:: 1 if fails_on_one_step else -1]
    layers = *around, keras.layers.GRU(2, return_sequences=True)
    folder = exported(sensors, lambda steps: layers[2](layers[1](layers[0](steps))))
    path = fullpass.export(folder, format="litert")
    assert list(Interpreter(path).get_signature_list()) == ["serving_default"] and "only whole windows" in caplog.text
    np.testing.assert_allclose(in_litert(path)(window())["next"], answers(folder, window())["next"], atol=1e-4)


def test_large_statistics_survive_or_are_refused_and_preprocess_is_not_left_out(tmp_path):
    code = "import tensorflow_transform as tft\n\ndef more(row):\n    return {'gap': row['x'] - tft.mean(row['x'])}\n"
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"stamp": 1.7e9 + rng.random(200) * 100, "x": rng.normal(9, 1, 200), "y": rng.random(200)})
    job = transforms.Job(
        source={"data": frame, "types": {"x": "number"}},
        preprocess=f"{write(tmp_path / 'more.py', code)}:more",
        features={"stamp": "number", "gap": {"type": "number", "scale": "none"}},
        heads={"y": {"type": "regression", "scale": "none"}},
    )
    stats = etl.prepare(job, out := tmp_path / "out")["features"]["stamp"]
    inputs = {name: keras.Input([], name=name) for name in ("stamp", "gap")}
    trainer.export(keras.Model(inputs, {"y": (inputs["stamp"] + inputs["gap"])[:, None]}), out)
    with pytest.raises(transforms.JobError, match=r"features.stamp: its values lie near 1.7e\+09 .* Use --format onnx"):
        fullpass.export(out, format="litert")
    found = in_onnx(fullpass.export(out, format="onnx"))({name: frame[name].to_numpy() for name in ("stamp", "x")})
    rest = found["y"] - (frame.stamp - stats["mean"]) / stats["std"] - frame.x
    assert np.ptp(rest) < 1e-5 and rest.mean() == pytest.approx(-frame.x.mean(), abs=0.1)


def test_a_dates_text_is_refused_with_the_way_out(shop, shop_metrics):
    with pytest.raises(transforms.JobError, match=r"features.when takes a date's text, which ONNX cannot. .*`unit: s`"):
        fullpass.export(shop.out, format="onnx")
