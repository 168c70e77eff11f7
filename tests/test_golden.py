"""What each format version stored still opens. Stock TensorFlow, on the stored export, says what the answers are."""

import base64
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import etl
import fullpass
import trainer
import transforms
from fullpass import cli
from fullpass.serving.model import Model
from tests.support import ROOT, Run, answers, snapshot
from transforms.artifacts.prepared import FORMAT_VERSION

GOLDEN = ROOT / "tests/golden"


@pytest.fixture(params=[f"v{version}" for version in range(1, FORMAT_VERSION + 1)])
def golden(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GOLDEN / request.param, tmp_path / "golden"))
    return tmp_path / "golden"


def manifest(out):
    return json.loads((out / "data/manifest.json").read_text())


def fields_of(out, rows):
    """As the export takes them. With windows, the rows are one window."""
    fields = {name: rows[name].tolist() for name in manifest(out)["signature_names"]}
    fields = {name: np.array(values).tolist() if name == "profile" else values for name, values in fields.items()}
    return {name: [values] for name, values in fields.items()} if out.name == "windows" else fields


@pytest.mark.parametrize("name", ["mixed", "windows"])
def test_the_model_loads_and_predicts_as_its_export_does(golden, name):
    rows = pd.read_parquet("rows.parquet")[:3]
    expected = answers(golden / name / "export/1", fields := fields_of(golden / name, rows))

    model, inputs = trainer.load_model(name), trainer.load_transform(name)(fields)
    predicted = model({key: inputs[key] for key in model.input})
    np.testing.assert_allclose(np.ravel(predicted["sold"]), expected["sold_probability"], atol=1e-5)

    assert cli.run(["predict", name, "rows.parquet", "--output", "p.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("p.csv").price[:3], expected["price"].ravel(), rtol=1e-5, atol=1e-5)


def test_packed_arrays_and_labels_with_a_shape_open_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GOLDEN / "v2", tmp_path / "golden"))
    rows = pd.read_parquet("rows.parquet")
    counts, masks = (np.array([np.stack(each) for each in rows[name]]) for name in ("counts", "mask"))
    inputs, labels, _ = next(iter(trainer.load_dataset("shapes")))
    stats = manifest(tmp_path / "golden/shapes")["features"]["counts"]
    found = np.round(inputs["counts"] * stats["std"] + stats["mean"])
    at = [np.flatnonzero((counts == each).all(axis=(1, 2))).item() for each in found]
    np.testing.assert_array_equal(labels["mask"], masks[at][:, [0, 1, 3, 4]][:, :, [0, 2, 3, 5]])
    np.testing.assert_allclose(labels["counts"], inputs["counts"], atol=1e-6)
    assert fullpass.predict("shapes", rows).marks.map(len).tolist() == rows.marks.map(len).tolist()


def test_joins_history_a_threshold_and_a_model_that_is_held_back_open_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GOLDEN / "v2", tmp_path / "golden"))
    rows = pd.read_csv("sales.csv").merge(pd.read_csv("shops.csv"))
    lately = rows.groupby("shop").sales.transform(lambda own: own.shift().rolling(3, 1).mean())
    names = manifest(tmp_path / "golden/tables")["signature_names"]
    fields = {names["site.area"]: rows.area * 1.0, "lately": lately, "shop": rows.shop}
    for export in ("export/1", "model/held_back/1"):
        expected = answers(GOLDEN / "v2/tables" / export, fields)
        found = fullpass.predict("tables", "sales.csv", tables={"site": "shops.csv", "source": "sales.csv"})
        np.testing.assert_allclose(found.sales, expected["sales"], rtol=1e-5)
        assert found.busy.tolist() == [each.decode() for each in expected["busy"]]
        assert fullpass.export("tables").endswith("export/2")


def test_a_forecaster_and_its_series_open_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(GOLDEN / "v2", tmp_path / "golden"))
    week = pd.read_csv("sales.csv").query("shop == 'a'")[-7:]
    fields = {
        "sales": [week.sales.tolist()],
        "date": [week.date.tolist()],
        "date_ahead": [["2024-04-10", "2024-04-11"]],
    }
    expected, found = answers("series/export/1", fields), fullpass.forecast("series", week)
    np.testing.assert_allclose(found.sales, expected["sales"][0], rtol=1e-5)
    np.testing.assert_allclose(found[["sales_q0.1", "sales_q0.9"]], expected["sales_quantiles"][0], rtol=1e-5)
    then = json.loads((tmp_path / "golden/series/model/metrics.json").read_text())["test"]["sales"]
    assert fullpass.evaluate("series")["metrics"]["sales"]["mase"] == pytest.approx(then["mase"], 1e-4)
    assert trainer.load_model("series").output.keys() == {"sales"}


def test_the_export_is_served(golden):
    fields = fields_of(golden / "mixed", pd.read_parquet("rows.parquet")[:3])
    files = {name: [{"b64": base64.b64encode(each).decode()} for each in fields[name]] for name in ("photo", "sound")}
    (reply,) = Model(str(golden / "mixed")).answer([json.dumps({"inputs": fields | files}).encode()])
    found, expected = json.loads(reply.body)["outputs"], answers(golden / "mixed/export/1", fields)
    for name in ("price", "sold_probability", "grade_probabilities", "tags_probabilities"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)


@pytest.mark.parametrize(("name", "flags"), [("mixed", []), ("windows", ["--start-from", "windows"])])
def test_the_data_is_trained_on(golden, name, flags):
    assert cli.run(["train", name, "--epochs", "1", *flags]) == 0
    assert (golden / name / "export/2").is_dir()
    assert (golden / name / "report.html").is_file()


def test_its_transform_makes_the_same_records_of_its_source_as_then(golden):
    then = Run(golden / "mixed", manifest(golden / "mixed"))
    now = Run(golden / "now", etl.prepare(transforms.load_job("mixed.yaml"), "now", transform_from="mixed"))
    old, new = ([each.records(split) for split in each.manifest["splits"]] for each in (then, now))
    for key in ("label/price", "profile", "photo"):
        values = (np.concatenate([np.ravel(records[key]) for records in each]) for each in (new, old))
        np.testing.assert_allclose(*map(np.sort, values), atol=1e-5)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("data/manifest.json", "train mixed"),
        ("data/manifest.json", "inspect mixed"),
        ("data/manifest.json", "prepare mixed.yaml --out mixed --force"),
        ("model/training.json", "train mixed --start-from mixed"),
        ("export/1/assets.extra/export.json", "predict mixed rows.parquet --output p.csv"),
        ("export/1/assets.extra/export.json", "serve mixed --port 0"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(golden, capfd, file, command):
    path = golden / "mixed" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    before = snapshot(golden)
    assert cli.run(command.split()) == 1
    assert f"has format version {FORMAT_VERSION + 1}" in (message := capfd.readouterr().err)
    assert "Upgrade fullpass" in message
    assert snapshot(golden) == before
