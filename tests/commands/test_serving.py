import asyncio
import base64
import concurrent.futures
import contextlib
import gzip
import http.client
import io
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import unicodedata
import weakref

import keras
import numpy as np
import pandas as pd
import pytest
import requests
import soundfile
import tensorflow as tf
import uvicorn
import yaml
from PIL import Image

import etl
import trainer
import transforms
from etl.predict.inputs import NewRows
from fullpass import cli
from fullpass.prediction.predicting import predict_file
from fullpass.serving.batching import Batcher
from fullpass.serving.columns import column_of
from fullpass.serving.instances import Inputs
from fullpass.serving.model import Model
from fullpass.serving.protocol import Query, Reply, RequestError, unzipped
from fullpass.serving.routes import Routes
from fullpass.serving.versions import Versions
from fullpass_common.files import storage
from runners.flink.servers import is_listening
from tests.support import answers, cut_small, write
from transforms.fields import Field
from transforms.user_code.functions import UserCode

INPUTS = ["id", "x", "Z value", "colour", "class", "items", "when"]
ROW = {"id": 1, "x": 0.5, "Z value": 1, "colour": "red", "class": 2, "items": "a|b", "when": "2024-03-04"}
PREDICT = "/v1/models/model:predict"
LIMIT = 2**20


class Client:
    def __init__(self, port, versions=None):
        self.port, self.url, self.versions = port, f"http://127.0.0.1:{port}", versions

    def get(self, path):
        return requests.get(self.url + path, timeout=60)

    def post(self, content, path=PREDICT):
        """With the Content-Type that `curl -d` sends."""
        body = json.dumps(content) if isinstance(content, dict) else content
        return requests.post(self.url + path, body, headers={"Content-Type": "application/x-www-form-urlencoded"})

    def predictions(self, instances, **more):
        response = self.post({"instances": instances} | more)
        assert response.status_code == 200, response.text
        return response.json()["predictions"]

    def refusal(self, content, status=400):
        response = self.post(content)
        assert response.status_code == status, response.text
        return response.json()["error"]

    def begin(self, length):
        """A request whose body is yet to be sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.putrequest("POST", PREDICT)
        connection.putheader("Content-Length", str(length))
        connection.endheaders()
        return connection


@contextlib.contextmanager
def served(versions):
    """In this process, which has TensorFlow loaded already."""
    server = uvicorn.Server(uvicorn.Config(Routes(versions, LIMIT).application(), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield Client(listener.getsockname()[1], versions)
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def predicted(out, source, **stated):
    output = source.with_name("predicted.parquet")
    assert predict_file(str(out), NewRows(str(source), stated or {}), str(output), [])[1] == 0
    return pd.read_parquet(output).drop(columns="error")


def predicted_rows(out, rows, folder, **stated):
    """A request is read by the training's conventions, and a file of another format by its own or those stated."""
    return predicted(out, write(folder / "rows.jsonl", "\n".join(map(json.dumps, rows))), **stated)


def assert_same(found, expected):
    """`found` has an object for each instance, and `expected` a column for each output."""
    assert found[0].keys() == set(expected.keys())
    for name, column in expected.items():
        values, wanted = np.array([row[name] for row in found]), np.array(list(column))
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=1e-4)
        else:
            assert values.tolist() == wanted.astype(str).tolist()


def counted_calls(model, monkeypatch):
    """The rows in each call of the graph from now on."""
    calls, call = [], model._signatures.call
    monkeypatch.setattr(model._signatures, "call", lambda rows, steps: calls.append(len(rows)) or call(rows, steps))
    return calls


def export_untrained(job, out):
    """Random weights answer to every input, which is all that a comparison needs."""
    etl.prepare(job, out)
    inputs = next(iter(trainer.load_dataset(out, "train", batch_size=2)))[0]
    keras.utils.set_random_seed(0)
    taken = {name: keras.Input([None, *values.shape[2:]], name=name) for name, values in inputs.items()}

    def summed(tensors):
        """Padding is zero, and adds nothing. `silu` has a custom gradient, which can keep an export in memory."""
        rows = [tf.nn.silu(tf.reshape(tf.cast(each, tf.float32), [tf.shape(each)[0], -1])) for each in tensors]
        weighted = [row * tf.sin(tf.range(tf.shape(row)[1], dtype=tf.float32) + 1) for row in rows]
        return tf.stack([tf.reduce_sum(row, axis=1) for row in weighted], axis=1)

    sums = keras.layers.Lambda(summed, output_shape=(len(taken),))(list(taken.values()))
    trainer.export(keras.Model(taken, {"y": keras.layers.Dense(1)(sums)}), out)
    return out


@pytest.fixture(scope="module")
def client(shop, shop_metrics):
    with served(Versions(f"{shop.out}/export/1")) as client:
        yield client


def test_it_agrees_with_predict_and_with_stock_tensorflow(shop, client, tmp_path):
    rows = shop.rows("test")
    rows.to_csv(tmp_path / "in.csv", index=False)
    with_labels = json.loads(rows.to_json(orient="records", date_format="iso", double_precision=15))
    assert_same(found := client.predictions(with_labels), predicted(shop.out, tmp_path / "in.csv"))

    renamed = rows[INPUTS].astype({"class": str, "when": str}).rename(columns={"Z value": "z_value", "class": "class_"})
    assert_same(found, expected := answers(shop.out / "export/1", renamed.to_dict("list")))
    outputs = client.post({"inputs": renamed.to_dict("list")}).json()["outputs"]  # with NaN tokens
    assert_same(pd.DataFrame(outputs).to_dict("records"), expected)


def test_values_are_read_as_predict_reads_a_file_of_them(shop, client, tmp_path):
    changes = [
        {"x": "1.5", "class": " 3", "items": ["a", "c"], "when": "04/13/2024"},
        {"x": 1.234, "Z value": "N/A", "colour": " green ", "items": [], "when": "04/23/2024"},
        {"x": None, "Z value": True, "colour": 7, "class": None, "items": None, "when": "4 March 2025 5pm"},
        {"id": 2**70, "x": "-1.234", "class": 1.0, "items": "e", "when": None},
    ]
    rows = [ROW | change for change in changes]
    assert_same(client.predictions(rows), predicted_rows(shop.out, rows, tmp_path))
    respelt = {name.upper().replace(" ", "-"): value for name, value in (ROW | {"colour": b64(b"red")}).items()}
    assert client.predictions([respelt]) == client.predictions([ROW])


def test_serialized_examples_get_the_same_answers(client):
    def example(row):
        made = tf.train.Example()
        for name, value in row.items():
            made.features.feature[name].bytes_list.value.append(str(value).encode())
        return b64(made.SerializeToString())

    rows, signature = [ROW, ROW | {"x": -2}], {"signature_name": "serving_examples"}
    expected = pd.DataFrame(client.predictions(rows))
    assert_same(client.predictions(list(map(example, rows)), **signature), expected)
    assert_same(client.predictions([{"examples": example(row)} for row in rows], **signature), expected)
    bad = [example(ROW)] * 3 + [example(ROW | {"x": "wide"}), example(ROW)]
    assert client.refusal({"instances": bad} | signature) == "instance 3: x needs a number, and got wide"


def test_status_metadata_health_and_versions(client):
    status = {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    for path in ("/v1/models/model", "/v1/models/model/versions/1"):
        assert client.get(path).json() == {"model_version_status": [status]}
        metadata = client.get(f"{path}/metadata").json()
        assert metadata["model_spec"] == {"name": "model", "signature_name": "", "version": "1"}
        assert metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["z_value"] == {
            "name": "serving_default_z_value:0",
            "dtype": "DT_DOUBLE",
            "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
        }
        assert client.post({"instances": [ROW]}, f"{path}:predict").ok
    assert client.get("/health").json() == {"status": "ok", "version": "1"}
    for path in ("/v1/models/other:predict", "/v1/models/model/versions/2:predict", "/v1/models/model:classify", "/"):
        response = client.post({"instances": [ROW]}, path)
        assert (response.status_code, list(response.json())) == (404, ["error"])
    assert client.get(PREDICT).status_code == 405


def test_a_bad_request_is_told_its_instance_and_field(client):
    def second(**changes):
        return {"instances": [ROW, ROW | changes]}

    columns = {name: [value] for name, value in ROW.items()}
    misspelt = {name.replace("colour", "color"): value for name, value in ROW.items()}
    for content, message in [
        (second(x="wide\x1b"), r"instance 1: x: not a number: 'wide\x1b'"),
        (second(x=[1, 2]), "instance 1: x: a list, where one value is needed"),
        (second(colour={"a": 1}), "instance 1: colour: an object"),
        (second(colour="\ud800"), "instance 1: colour: not valid Unicode"),
        (second(colour={"b64": "%"}), "instance 1: colour: not valid base64"),
        (second(items=["a|b", "c"]), "instance 1: items: an item of the list holds the separator"),
        (second(when="soon"), "instance 1: when: not a time"),
        (second(when="03/04/2024"), "instance 1: when: '03/04/2024' could have the day or the month first"),
        ({"instances": [ROW, misspelt]}, "instance 1: it lacks 'colour'. It has 'color', which is not 'colour'."),
        ({"instances": [1, 2]}, "instance 0: this must be an object with the fields 'id', 'x'"),
        ({"instances": []}, "instances: this must be a list"),
        ({"inputs": columns | {"x": [1, 2]}}, "inputs: x: it has 2 instances, and id has 1"),
        ({"inputs": ROW}, "inputs: id: this must be a list"),
        ({"inputs": columns, "instances": [ROW]}, 'either "instances" or "inputs"'),
        ({"inputs": columns, "signature_name": "other"}, "signature_name: 'other' is not one of"),
        ({"instances": ["text"], "signature_name": "serving_examples"}, "instance 0: examples: send a serialized"),
        (b"{'instances'", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 100_000, "nested more than 32 levels"),
    ]:
        assert message in client.refusal(content)


def test_the_size_of_a_request_and_of_the_queue_are_limited(client, monkeypatch):
    with contextlib.closing(client.begin(LIMIT + 1)) as connection:
        assert connection.getresponse().status == 413
    assert "larger than 1 MB" in client.refusal(iter([b" " * 2**16] * 17), 413)
    assert "instances in a request, not 200,000" in client.refusal({"instances": [0] * 200_000}, 413)

    monkeypatch.setattr("fullpass.serving.routes._HELD_REQUESTS", 1)
    with contextlib.closing(client.begin(10)):
        client.get("/health")
        full = client.post({"instances": [ROW]})
        assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
    wait_until(lambda: client.post({"instances": [ROW]}).ok)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_body_of_countless_lists_is_refused_before_it_is_parsed(encoding):
    start = '{"note": ["\\\\", "\\""], "instances": ['
    with pytest.raises(RequestError, match="2,097,152 lists and objects") as refusal:
        Query.parse(f"{start}{'[{}],' * 2**20} and no more JSON".encode(encoding))
    assert refusal.value.status == 413
    in_a_text = f'{start}"{"[{" * 2**21}", 1, 2.5, {{"a": NaN}}]}}'
    assert json.dumps(Query.parse(in_a_text.encode(encoding)).content) == json.dumps(json.loads(in_a_text)["instances"])


def test_a_gzip_body_is_unpacked_within_the_limit(client):
    def post(packed):
        return requests.post(client.url + PREDICT, packed, headers={"Content-Encoding": "gzip"}, timeout=60)

    body = json.dumps({"instances": [ROW]}).encode() + b" " * 200_000
    packed = gzip.compress(body)
    assert post(packed).content == post(iter([packed[:9], packed[9:]])).content == client.post(body).content
    assert post(gzip.compress(body + b" " * LIMIT)).status_code == 413
    for damaged in (body, packed[:-4], packed + b"more"):
        assert "gzip" in post(damaged).json()["error"]


def test_requests_that_arrive_together_share_a_call_and_are_answered_as_if_alone(client, monkeypatch):
    changes = [{"x": "2,5"}, {"x": "1,234"}, {"x": 1.234}, {"x": "2.5"}, {"x": "NA"}, {"x": "wide"}, {"class": "2"}]
    changes += [{"when": when} for when in ("13/04/2024", "03/04/2024", "04/13/2024")] + [{"items": ["c", "d"]}, {}]
    bodies = [json.dumps({"instances": [ROW | change] * 2}).encode() for change in changes] + [b"{"]
    alone, model = [client.post(body) for body in bodies], client.versions.current
    assert [index for index, response in enumerate(alone) if not response.ok] == [0, 5, 8, 12]

    async def at_once():
        batcher = Batcher()
        return await asyncio.gather(*(batcher.answer(model, body) for body in bodies))

    calls = counted_calls(model, monkeypatch)
    for reply, response in zip(asyncio.run(at_once()), alone, strict=True):
        assert reply.status == response.status_code
        if response.ok:
            assert_same(json.loads(reply.body)["predictions"], pd.DataFrame(response.json()["predictions"]))
        else:
            assert reply.body == response.content
    assert calls == [18]


def test_a_long_list_is_not_given_to_the_graph_with_many_short_ones(client, monkeypatch):
    rows = [ROW | {"x": index / 500} for index in range(500)]
    expected = pd.DataFrame(client.predictions(rows))
    calls = counted_calls(client.versions.current, monkeypatch)
    assert_same(client.predictions([*rows, ROW | {"items": "a|" * 100_000}])[:-1], expected)
    assert (sum(calls), calls[-1] < 25) == (501, True)


def test_an_example_that_the_graph_refuses_fails_no_other_request(client):
    bodies = [{"signature_name": "serving_examples", "instances": [b64(each)]} for each in (b"", b"\xff\xff", b"")]
    replies = client.versions.current.answer([json.dumps(body).encode() for body in bodies])
    assert [reply.status for reply in replies] == [200, 400, 200]


def test_an_output_whose_name_ends_in_bytes_is_binary_and_nan_is_a_token():
    outputs = {"kind_bytes": np.array([b"\xff"], object), "y": np.array([np.nan])}
    expected = b'{"predictions": [{"kind_bytes": {"b64": "/w=="}, "y": NaN}]}\n'
    assert Query.parse(b'{"instances": [1]}').reply(outputs) == Reply(expected)


def test_a_port_in_use_and_a_folder_without_an_export_are_explained(tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert cli.run(["serve", str(tmp_path), "--port", str(port := taken.getsockname()[1])]) == 1
    assert capfd.readouterr().err.startswith(f"error: port {port} is in use. Choose another with --port")
    assert cli.run(["serve", str(tmp_path), "--port", "0"]) == 1
    assert "holds no export" in capfd.readouterr().err


@pytest.fixture(scope="module")
def meter(tmp_path_factory):
    """Windows over a table with a decimal comma, dates with the day first, and words for numbers."""
    folder, rng = tmp_path_factory.mktemp("meter"), np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=60)
    frame = pd.DataFrame(
        {"Load (kW)": rng.normal(5, 2, 60), "town": rng.choice(["Tromsø", "Umeå"], 60), "y": range(60)}
    )
    frame = frame.assign(day=days.strftime("%d/%m/%Y"), billed=days.strftime("%y|%j"))
    frame.to_csv(folder / "meter.csv", sep=";", decimal=",", index=False)
    job = transforms.Job(
        source={"path": folder / "meter.csv", "missing": ["broken"], "fields": {"load": "Load (kW)"}},
        window={"length": 3, "stride": 1},
        features={
            "load": {"type": "number", "replace": {"off": 0.5}},
            "town": "category",
            "day": "datetime",
            "billed": {"type": "datetime", "format": "%y|%j"},
        },
        heads={"y": {"type": "regression", "at": "last"}},
    )
    return export_untrained(job, folder / "out")


WINDOW = {
    "Load (kW)": ["off", "broken", "1,234"],
    "town": ["Tromsø", unicodedata.normalize("NFD", "Umeå"), None],
    "day": ["01/02/2024", "02/02/2024", "2024-02-03"],
    "billed": ["24|032", "24|033", None],
}
AS_METER = {"decimal": ",", "date_order": "dmy"}
EXPORTED_WINDOW = {
    "load": [0.5, np.nan, 1.234],
    "town": ["Tromsø", "Umeå", ""],
    "day": ["2024-02-01", "2024-02-02", "2024-02-03"],
    "billed": ["2024-02-01", "2024-02-02", ""],
}


def test_windows_are_read_by_the_job_and_the_conventions_of_training(meter, tmp_path):
    reversed_ = {name: values[::-1] for name, values in WINDOW.items()}
    expected = answers(meter / "export/1", {name: [values, values[::-1]] for name, values in EXPORTED_WINDOW.items()})
    rows = [dict(zip(WINDOW, step, strict=True)) for step in zip(*WINDOW.values(), strict=True)]
    assert predicted_rows(meter, rows, tmp_path, **AS_METER)["y"][2] == pytest.approx(expected["y"][0], rel=1e-5)
    with served(Versions(str(meter))) as client:
        assert client.predictions([WINDOW, reversed_]) == pytest.approx(expected["y"], rel=1e-5)
        columns = {name: [WINDOW[name], reversed_[name]] for name in WINDOW}
        assert client.post({"inputs": columns}).json() == {"outputs": pytest.approx(expected["y"], rel=1e-5)}

        short = {name: values[:2] for name, values in WINDOW.items()}
        longer = {name: [values[1], *values] for name, values in WINDOW.items()}
        bodies = [json.dumps({"instances": [window]}).encode() for window in (longer, short, WINDOW, longer)]
        together = [json.loads(reply.body) for reply in client.versions.current.answer(bodies)]
        assert together.pop(1) == {"error": "each instance has 2 steps, and a window has 3. Send at least 3."}
        assert together == [{"predictions": [pytest.approx(expected["y"][0], rel=1e-5)]}] * 3
        for other, message in [
            (WINDOW | {"day": [None, None, "soon"]}, "instance 1, step 2: day: not a time"),
            (WINDOW | {"town": ["Umeå"]}, "instance 1: town: it has 1 steps"),
            (short, "instance 1: its fields have 2 steps, and instance 0 has 3"),
        ]:
            assert message in client.refusal({"instances": [WINDOW, other]})


def reply_to(model, **content):
    return json.loads(model.answer([json.dumps(content).encode()])[0].body)


def test_steps_are_put_in_order_by_a_field_that_is_an_input(meter, tmp_path):
    export = shutil.copytree(meter / "export/1", tmp_path / "export")
    job = yaml.safe_load((stored := export / "assets.extra/job.yaml").read_text())
    stored.write_text(yaml.safe_dump(job | {"window": job["window"] | {"order_by": "day", "remainder": "pad"}}))
    model, newest_first = Model(str(export)), {name: values[::-1] for name, values in WINDOW.items()}
    (expected,) = answers(export, {name: [values] for name, values in EXPORTED_WINDOW.items()})["y"]
    assert reply_to(model, instances=[newest_first, WINDOW]) == {"predictions": pytest.approx([expected] * 2)}
    timeless = reply_to(model, instances=[WINDOW, WINDOW | {"day": [None] * 3}])
    assert timeless == {"error": "instance 1, step 0: day: no value to order it by"}

    # With `remainder: pad`, training has had such short sequences.
    short = {name: values[1::-1] for name, values in WINDOW.items()}
    (expected,) = answers(export, {name: [values[:2]] for name, values in EXPORTED_WINDOW.items()})["y"]
    assert reply_to(model, instances=[short]) == {"predictions": pytest.approx([expected])}
    assert predicted_rows(export, unzipped(short), tmp_path, **AS_METER)["y"].tolist() == pytest.approx(
        [expected, np.nan], nan_ok=True
    )


def export_stations(folder, every):
    """Sequences by fields that are no inputs, with an output for each step and one for the window."""
    days = pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y")
    frame = pd.DataFrame({"station": np.repeat(["a", "b"], 40), "day": np.tile(days, 2), "x": np.sin(range(80))})
    frame.assign(y=range(80)).to_csv(folder / "t.csv", index=False)
    job = transforms.Job(
        source={"path": folder / "t.csv"},
        window={"length": 4, "by": "station", "order_by": "day", "every": every},
        features={"x": "number"},
        heads={"y": "regression", "last": {"type": "regression", "from": "y", "at": "last"}},
    )
    etl.prepare(job, folder / "out")
    x = keras.Input([None, 1], name="x")
    sums = keras.ops.cumsum(keras.ops.cumsum(x, axis=1), axis=1)
    trainer.export(keras.Model({"x": x}, {"y": sums, "last": sums[:, -1]}), folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def stations(tmp_path_factory):
    return export_stations(tmp_path_factory.mktemp("stations"), "any")


def test_with_a_step_a_gap_is_missing_values_and_a_long_one_ends_the_sequence(tmp_path):
    out, days = export_stations(tmp_path, None), [11, 1, 2, 4, 5, 12, 14]
    x = pd.Series(np.cos(days), days)
    windows = [x.reindex(each) for each in ([1, 2, 3, 4], [5], [11, 12, 13, 14])]
    found = [answers(out / "export/1", {"x": [each]}) for each in windows]
    steps = pd.concat(pd.Series(own["y"][0], window.index) for own, window in zip(found, windows, strict=True))
    expected = {"y": pytest.approx(steps[days].tolist()), "last": pytest.approx(found[-1]["last"][0])}
    history = {"x": x.tolist(), "day": [f"2024-03-{day:02}" for day in days], "station": ["a"] * len(days)}
    assert reply_to(model := Model(str(out)), instances=[history]) == {"predictions": [expected]}
    rows = predicted_rows(out, unzipped(history), tmp_path)
    assert {"y": rows["y"].tolist(), "last": rows["last"].iloc[-1]} == expected
    hourly = history | {"day": [f"2024-03-01 {day:02}:00" for day in days]}
    assert "do not lie whole steps of 1d" in reply_to(model, instances=[hourly])["error"]


@pytest.mark.parametrize("days", [[4, 3, 2, 1], [9, 2, 7, 7, 1, 7, 3, 12, 5, 4], [2, 1]])
def test_a_history_in_any_order_and_of_any_length_is_answered_as_by_predict(stations, tmp_path, days):
    x, order = np.cos(range(len(days))), np.argsort(days, kind="stable")
    history = {"x": x.tolist(), "Day": [f"{day:02}/03/2024" for day in days]}
    history["station"] = ["a"] * len(days)
    windows = np.split(x[order], range(4, len(days), 4))
    steps = np.concatenate([answers(stations / "export/1", {"x": [each]})["y"][0] for each in windows])
    last = answers(stations / "export/1", {"x": [x[order][-4:]]})["last"][0] if len(days) >= 4 else None

    model = Model(str(stations))
    expected = {"y": pytest.approx(steps[np.argsort(order)].tolist()), "last": last and pytest.approx(last)}
    assert reply_to(model, instances=[history, history | {"station": "b"}]) == {"predictions": [expected] * 2}
    assert reply_to(model, inputs={name: [values] for name, values in history.items()})["outputs"]["y"] == [
        expected["y"]
    ]
    assert reply_to(model, instances=[x[order].tolist()])["predictions"][0]["last"] == expected["last"]
    found = predicted_rows(stations, unzipped(history), tmp_path, date_order="dmy").replace({np.nan: None})
    assert {"y": found["y"].tolist(), "last": found["last"][order[-1]]} == expected


def test_an_instance_that_is_not_one_sequence_in_time_is_refused(stations):
    model, history = Model(str(stations)), {"x": [1, 2, 3, 4], "day": [f"2024-01-0{day}" for day in "1234"]}
    for change, message in [
        ({"station": ["a", " a", "b", "a"]}, "instance 1, step 2: station: it is 'b', and at step 0 'a'"),
        ({"day": ["2024-01-01", None, "2024-01-03", "2024-01-04"]}, "instance 1, step 1: day: no value to order it by"),
        ({"day": ["2024-01-01", "soon", "2024-01-03", "2024-01-04"]}, "instance 1, step 1: day: not a"),
        ({"day": ["2024-01-01", [], "2024-01-03", "2024-01-04"]}, "instance 1, step 1: day: a list"),
        ({"day": ["2024-01-01"]}, "instance 1: day: it has 1 steps"),
    ]:
        assert message in reply_to(model, instances=[history, history | change])["error"]


def test_predict_sorts_on_the_disk_and_keeps_the_order_of_the_input(stations, tmp_path, monkeypatch):
    rng, count = np.random.default_rng(0), 40_000
    rows = pd.DataFrame(
        {"station": rng.choice(list("abc"), count), "day": rng.integers(0, 20_000, count), "x": rng.random(count)}
    )
    rows.to_csv(tmp_path / "in.csv", index=False)
    ordered = rows.sort_values(["station", "day"], kind="stable")
    windows = pd.concat([ordered.groupby("station")["x"].shift(back) for back in (3, 2, 1, 0)], axis=1).dropna()
    expected = pd.Series(answers(stations / "export/1", {"x": windows.to_numpy()})["last"], windows.index)

    cut_small(monkeypatch, 100_000)
    monkeypatch.setattr("etl.predict.inputs._GATHERED_BYTES", 0)
    for module in ("etl.staging.sorting", "etl.predict.sequence_pieces"):
        monkeypatch.setattr(f"{module}.STAGED_BYTES", 2**19)
    monkeypatch.setattr("etl.staging.files._MIN_PART_BYTES", 100)
    held, lexsort = [], np.lexsort
    monkeypatch.setattr(np, "lexsort", lambda keys: held.append(len(keys[0])) or lexsort(keys))
    np.testing.assert_allclose(
        predicted(stations, tmp_path / "in.csv")["last"], expected.reindex(rows.index), atol=1e-3
    )
    assert max(held) < count / 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "predicted.parquet"]


def test_a_new_export_drops_no_request_and_a_damaged_one_is_passed_over(meter, tmp_path, caplog):
    shutil.copytree(meter / "export/1", tmp_path / "export/1")
    versions, stop = Versions(str(tmp_path)), threading.Event()
    first_graph = weakref.ref(versions.current._signatures.serve.graph)

    def ask():
        statuses = set()
        while not stop.wait(0.02):
            statuses.add(client.post({"instances": [WINDOW]}).status_code)
        return statuses

    with served(versions) as client, concurrent.futures.ThreadPoolExecutor() as threads:
        askers = [threads.submit(ask) for _ in range(2)]
        try:
            shutil.copytree(meter / "export/1", second := tmp_path / "export/2")
            whole = (second / "saved_model.pb").read_bytes()
            for cut in (1000, 2000):
                write(second / "saved_model.pb", whole[:cut])
                versions.refresh()
            assert versions.current.version == 1
            write(second / "saved_model.pb", whole)
            with versions.watched():
                wait_until(lambda: client.get("/health").json()["version"] == "2")
                wait_until(lambda: first_graph() is None)
        finally:
            stop.set()
        assert [asker.result() for asker in askers] == [{200}] * 2
    damaged, taken_up = (record.message for record in caplog.records if record.name == "fullpass")
    assert "export/2 cannot be loaded" in damaged
    assert taken_up.startswith("now serving")


def test_the_command_listens_on_loopback_and_finishes_a_request_when_it_is_stopped(meter):
    command = [sys.executable, "-m", "fullpass", "serve", meter, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().partition(" at http://")[2].partition("/")[0]
            assert address.startswith("127.0.0.1:")
            client, body = Client(int(address.partition(":")[2])), json.dumps({"instances": [WINDOW]}).encode()
            expected, in_flight = client.post(body).content, client.begin(len(body))
            client.get("/health")
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(client.port))
            in_flight.send(body)
            assert in_flight.getresponse().read() == expected
            assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)
        finally:
            process.kill()


@pytest.mark.large
def test_exports_are_served_from_an_object_store(meter, gcs):
    storage.copy_folder(str(meter / "export/1"), f"{gcs}/out/export/1")
    versions, body = Versions(f"{gcs}/out"), json.dumps({"instances": [WINDOW]}).encode()
    storage.copy_folder(str(meter / "export/1"), f"{gcs}/out/export/2")
    versions.refresh()
    assert versions.current.version == 2
    assert versions.current.answer([body]) == Model(str(meter)).answer([body])


def image_file(format_, seed=0, **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (9, 14, 3), np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), format_, **options)
    return buffer.getvalue()


def sound_file(format_, rate, seed=0):
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, rate // 8)
    soundfile.write(buffer := io.BytesIO(), samples, rate, format=format_)
    return buffer.getvalue()


def array_file(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def bundle(**cells):
    return json.dumps(cells, default=b64).encode()


DECODERS = """
import base64, json

def unbundle(content):
    cells = json.loads(content).items()
    return {name: base64.b64decode(cell["b64"]) if isinstance(cell, dict) else cell for name, cell in cells}

def numbers(content):
    return [float(word) for word in content.split()]
"""


def specimen(seed, photo=None, call=None):
    rng = np.random.default_rng(seed)
    return {
        "photo": photo or image_file("PNG", seed),
        "call": call or sound_file("WAV", 8000, seed),
        "grid": rng.normal(size=(2, 3)).tolist(),
        "track": rng.normal(size=(1 + seed % 4, 2)).tolist(),
        "sizes": f"{seed} 2.5".encode(),
    }


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    """Files that the source's `decode` takes apart into an image, a sound and three kinds of tensor."""
    folder = tmp_path_factory.mktemp("specimens")
    code = write(folder / "decoders.py", DECODERS)
    for seed in range(12):
        write(folder / f"{seed}.bundle", bundle(**specimen(seed), y=seed))
    job = transforms.Job(
        source={"path": folder / "*.bundle", "decode": f"{code}:unbundle"},
        features={
            "photo": {"type": "image", "size": 6},
            "call": {"type": "audio", "rate": 8000, "seconds": 0.1, "mels": 4},
            "grid": {"type": "tensor", "shape": [2, 3]},
            "track": {"type": "tensor", "shape": [None, 2]},
            "sizes": {"type": "tensor", "decode": f"{code}:numbers"},
        },
        heads={"y": "regression"},
        split={"train": 1},
    )
    with served(Versions(str(export_untrained(job, folder / "out")))) as client:
        yield client


def test_images_sounds_tensors_and_decoded_files_agree_with_predict(specimens, tmp_path):
    (turned := Image.Exif())[0x0112] = 6
    sent = [
        specimen(0, image_file("JPEG", exif=turned), sound_file("FLAC", 8000)),
        specimen(1, image_file("WEBP"), sound_file("WAV", 22_050)),
        specimen(2, image_file("TIFF")) | {"grid": None},
        specimen(3) | {"grid": array_file(np.eye(2, 3)), "track": [[1, None]]},
        specimen(4) | {"track": None},
    ]
    for index, cells in enumerate(sent):
        write(tmp_path / f"{index}.bundle", bundle(**cells))
    found = predicted(specimens.versions.current.folder, tmp_path / "*.bundle")
    assert found.input_file.tolist() == [f"{tmp_path}/{index}.bundle" for index in range(len(sent))]
    expected = found["y"].to_numpy()
    assert len(set(expected.round(2))) == len(sent)

    files, approximately = [b64(bundle(**cells)) for cells in sent], pytest.approx(expected, rel=1e-4)
    assert specimens.predictions([json.loads(bundle(**cells)) for cells in sent]) == approximately
    assert specimens.predictions([{"content": file} for file in files]) == approximately
    assert specimens.predictions(files) == approximately
    assert specimens.post({"inputs": files}).json()["outputs"] == approximately


def test_an_own_model_in_an_older_export_is_never_padded_for_another_request(specimens, tmp_path, monkeypatch):
    notes = shutil.copytree(specimens.versions.current.folder, tmp_path / "1") / "assets.extra/export.json"
    write(notes, notes.read_text().replace('"heeds_masks": true', '"heeds_masks": false'))
    bodies = [b'{"instances": [%s]}' % bundle(**specimen(seed)) for seed in range(3)]
    for model, expected in ((specimens.versions.current, [3]), (Model(str(tmp_path / "1")), [1, 1, 1])):
        calls = counted_calls(model, monkeypatch)
        assert ([reply.status for reply in model.answer(bodies)], calls) == ([200] * 3, expected)


def test_no_path_is_read_and_a_bad_file_or_shape_names_its_field(specimens, tmp_path):
    def refusal(**changes):
        good = json.loads(bundle(**specimen(0)))
        return specimens.refusal({"instances": [good, good | changes]})

    files = {"photo": image_file("PNG"), "call": sound_file("WAV", 8000), "grid": array_file(np.eye(2, 3))}
    for name, content in files.items():
        path = str(write(tmp_path / f"{name}.bin", content))
        in_a_file = {"content": b64(bundle(**specimen(0) | {name: path}))}
        for change in ({name: path}, {name: [path]}, {name: b64(path.encode())}, in_a_file):
            assert f"instance 1: {name}: the server reads no paths" in refusal(**change)
        assert f"instance 1: {name}: an object" in refusal(**{name: {"bytes": None, "path": path}})
    for change, message in [
        ({"photo": b64(b"\0words")}, "photo: it is not an image"),
        ({"photo": b64(image_file("JPEG")[:-40])}, "photo: the image is damaged"),
        ({"photo": [[1, 2], [3]]}, "photo: its rows of pixels differ in length"),
        ({"photo": 3.5}, "photo: it needs the bytes of files"),
        ({"call": None}, "call: no file is given"),
        ({"grid": np.ones((3, 2)).tolist()}, "grid: its shape is [3, 2], not [2, 3]"),
        ({"grid": json.loads("[" * 40 + "]" * 40)}, "grid: nested more than 32 levels"),
        ({"sizes": b64(b"wide")}, "sizes: decoders.py:numbers failed at line"),
        ({"content": b64(b"{")}, "content: decoders.py:unbundle failed at line"),
    ]:
        assert f"instance 1: {message}" in refusal(**change)


def test_what_decode_masks_is_missing():
    decode = UserCode.of(lambda content: {"v": np.ma.masked_equal([1.0, -9.0], -9)})
    cells = Inputs({"v": ["v"]}, 1, decode=decode).cells(Query.parse(json.dumps({"instances": [b64(b"x")]}).encode()))
    values = column_of(cells.columns["v"], Field("v", "tensor", shape=(2,))).to_pylist()
    np.testing.assert_array_equal(np.array(values, float), [[1, np.nan]])


def test_a_nested_field_may_be_sent_as_a_file_has_it():
    def ages(**content):
        return Inputs({"buyer.age": ["buyer.age"]}, 10).cells(Query.parse(json.dumps(content).encode())).columns

    instances = [{"buyer": {"age": 20}}, {"buyer.age": 30}, {"buyer": None}, {"buyer": {"age": None}}]
    assert ages(instances=instances) == {"buyer.age": [20, 30, None, None]}
    assert (
        ages(inputs={"buyer": [{"age": 1}, None]})
        == ages(inputs={"buyer": {"age": [1, None]}})
        == {"buyer.age": [1, None]}
    )
    with pytest.raises(RequestError, match=r"instance 0: it lacks 'buyer\.age'"):
        ages(instances=[{"buyer": {"aeg": 20}}])
