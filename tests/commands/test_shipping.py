"""One model's way to its users: its thresholds, the gate, `compare`, and ONNX."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.stats
from sklearn import metrics

import etl
import fullpass
import trainer
import transforms
from fullpass import cli
from tests.support import answers, write

FEATURES = {
    "x": "number",
    "size": {"type": "number", "scale": "log"},
    "rank": {"type": "number", "scale": "quantile"},
    "Sea.level": {"type": "number", "per": "shop"},
    "stamp": {"type": "datetime", "unit": "s"},
    "shop": {"type": "category", "replace": {"West": "west"}},
    "floor": "category",
    "pair": {"type": "category", "from": ["shop", "open"]},
}
HEADS = {
    "delay": "regression",
    "late": {"type": "binary", "from": "delay", "bins": -2, "threshold": {"precision": 0.9}, "metrics": "Recall"},
    "tags": {"type": "multilabel", "threshold": "f1"},
}


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    x, shop = rng.standard_normal(rows), rng.choice(["north", "south", "West", ""], rows)
    stamp = 1.7e9 + rng.integers(0, 200 * 86400, rows)
    tagged = zip(x + rng.standard_normal(rows) > 0, shop == "north", strict=True)
    return pd.DataFrame(
        {
            "x": x,
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(0, 2, rows)),
            "rank": rng.random(rows),
            "Sea.level": rng.normal(50, 5, rows),
            "stamp": stamp,
            "day": pd.to_datetime(stamp, unit="s").strftime("%d/%m/%Y"),
            "shop": shop,
            "floor": rng.integers(1, 4, rows),
            "open": rng.random(rows) < 0.5,
            "delay": 10 * x + 4 * (shop == "north") + 4 * rng.standard_normal(rows),
            "tags": [",".join(["p"] * int(p) + ["q"] * int(q)) or "," for p, q in tagged],
        }
    )


def job_in(folder, features=FEATURES):
    train = {"epochs": 12, "batch_size": 64}
    return {"source": {"path": folder / "trips.csv"}, "features": features, "heads": HEADS, "train": train}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipping")
    trips(2000, 0).to_csv(folder / "trips.csv", index=False)
    trips(500, 1).to_csv(folder / "new.csv", index=False)
    etl.prepare(transforms.Job(**job_in(folder)), folder / "out")
    trainer.train(folder / "out")
    return folder


@pytest.fixture(scope="module")
def blind(first):
    """The folder after a run on other fields, without the one that matters."""
    out = shutil.copytree(first / "out", first / "blind")
    job = job_in(first, {"rank": "number", "shop": "category"}) | {"heads": simple_heads(), "train": {"epochs": 2}}
    etl.prepare(transforms.Job(**job), out)
    trainer.train(out)
    return out


def simple_heads():
    return HEADS | {"late": HEADS["late"] | {"threshold": 0.4}}


def printed(capsys, code, *words):
    capsys.readouterr()
    assert cli.run(list(map(str, words))) == code
    return capsys.readouterr().out


def test_a_threshold_is_met_on_validation_and_decides_in_the_export(first):
    rows, found = (
        fullpass.predict(first / "out", split="validation"),
        fullpass.evaluate(first / "out", split="validation"),
    )
    true, guessed, late = rows.late_label == "[-2, inf)", rows.late == "[-2, inf)", found["metrics"]["late"]
    assert true.equals(rows.delay_label >= -2)
    assert 0.9 <= metrics.precision_score(true, guessed) == pytest.approx(late["precision"])
    assert metrics.recall_score(true, guessed) == pytest.approx(late["recall"]) == pytest.approx(late["Recall"])
    assert metrics.average_precision_score(true, rows.late_probability) == pytest.approx(late["average_precision"])
    assert late["baseline"]["accuracy"] == pytest.approx(true.mean())
    new, thresholds = fullpass.predict(first / "out", first / "new.csv"), found["thresholds"]
    assert (new.late == "[-2, inf)").equals(new.late_probability > thresholds["late"]) and thresholds["late"] != 0.5
    assert new.tags.str.contains("p").equals(new.tags_probabilities_p > thresholds["tags"])


def test_top_gives_the_likeliest_classes_in_place_of_all(first):
    every, top = (fullpass.predict(first / "out", first / "new.csv", top=count) for count in (None, 5))
    chances = every[["tags_probabilities_p", "tags_probabilities_q"]].to_numpy()
    assert top.tags_top1.tolist() == np.array(["p", "q"])[chances.argmax(axis=1)].tolist()
    assert top.tags_top2_probability.tolist() == chances.min(axis=1).tolist()
    assert not [name for name in top if "probabilities" in name or "top3" in name]


@pytest.mark.parametrize(("by", "period", "rule"), [("day", "week", "W"), ("stamp:month", "month", "M")])
def test_evaluate_groups_times_and_weighs_features(first, by, period, rule):
    found, rows = fullpass.evaluate(first / "out", first / "new.csv", by=by, importance=True), trips(500, 1)
    errors = (fullpass.predict(first / "out", first / "new.csv").delay - rows.delay).abs()
    starts = pd.to_datetime(rows.stamp, unit="s").dt.to_period(rule).dt.start_time
    expected = errors.groupby(starts.dt.strftime("%Y-%m" if period == "month" else "%Y-%m-%d")).mean()
    assert found["period"] == period
    assert {each["value"]: each["metrics"]["delay"]["mae"] for each in found["slices"]} == pytest.approx(
        dict(expected), 1e-4
    )
    harms = found["importance"]["delay"]
    assert harms.keys() == FEATURES.keys() and next(iter(harms)) == "x" and harms["x"] > 5 > 1 > harms["rank"]


def test_a_worse_model_is_held_back_until_it_is_published(first, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = shutil.copytree(first / "out", Path("out"))
    slow = ["train", str(out), "--set", "train.learning_rate=1e-7", "--epochs", "1"]
    assert cli.run([*slow, "--set", "heads.late.threshold={precision: 1}"]) == 1
    assert re.search(r"precision of 1 .* The best gives .* clearly worse than out/export/1,", capsys.readouterr().err)
    said = printed(capsys, 0, *slow, "--set", "heads.late.threshold=0.5")
    assert "clearly worse, and is not published" in said and "model/held_back/1, held back" in said
    assert [path.name for path in (out / "export").iterdir()] == ["1"]
    assert "This model is held back" in (out / "report.html").read_text()
    assert f"The model is {out}/export/1. The last training's" in printed(capsys, 0, "evaluate", out)
    assert fullpass.inspect(out)["model"]["held_back"] == f"{out}/model/held_back/1"
    assert "B is worse" in printed(capsys, 3, "compare", out, out / "model/held_back/1")

    assert f"Published {out}/export/2" in printed(capsys, 0, "export", out)
    assert not (out / "model/held_back").exists() and "held back" not in (out / "report.html").read_text()
    assert "worse than export/1" in (out / "report.html").read_text()
    assert fullpass.evaluate(out)["thresholds"]["late"] == 0.5
    assert "No model is held back" in printed(capsys, 0, "export", out)
    assert "B is better" in printed(capsys, 0, "compare", out, out / "export/1")


def test_a_model_of_other_fields_is_judged_on_rows_that_the_older_has_not_seen(first, blind):
    gate = json.loads((blind / "model/training.json").read_text())["gate"]
    validation = fullpass.inspect(blind)["splits"]["validation"]["examples"]
    assert gate["holds_back"] and gate["examples"] + gate["trained_on"] == validation
    assert gate["examples"] == pytest.approx(0.2 * validation, rel=0.4)
    with pytest.raises(transforms.DataError, match="The model of this data is held back"):
        fullpass.evaluate(blind)


def test_compare_pairs_the_rows_of_two_transforms(first, blind, capsys):
    rows, folders = trips(500, 1), (first / "out", blind / "model/held_back/1")
    found = json.loads(printed(capsys, 3, "compare", *folders, first / "new.csv", "--by", "floor", "--json"))
    a, b = ((fullpass.predict(each, first / "new.csv").delay - rows.delay).abs() for each in folders)
    delay, (low, high) = found["heads"]["delay"], scipy.stats.ttest_rel(b, a).confidence_interval()
    assert (delay["a"], delay["b"], found["examples"]) == pytest.approx((a.mean(), b.mean(), 500), 1e-4)
    assert delay["interval"] == pytest.approx([low, high], abs=(high - low) / 4)
    by_floor = {each["value"]: each["heads"]["delay"]["difference"] for each in found["slices"]}
    assert by_floor == pytest.approx(dict((b - a).groupby(rows.floor.astype(str)).mean()), 1e-4)


def test_an_export_that_is_replaced_under_a_running_program_is_loaded_anew(first, blind, tmp_path):
    rows, folder = trips(500, 1), tmp_path / "export"
    for export in (first / "out/export/1", blind / "model/held_back/1"):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(export, folder)
        found = fullpass.evaluate(folder, first / "new.csv")["metrics"]["delay"]["mae"]
        assert found == pytest.approx((fullpass.predict(folder, first / "new.csv").delay - rows.delay).abs().mean())
    assert found > 0.7 * rows.delay.std()


def test_onnx_runtime_answers_as_the_saved_model(first):
    rows = trips(200, 2).astype({"floor": str, "open": str}).drop(columns=["day", "delay", "tags"])
    rows.loc[:5, "shop"] = ["  north ", "west", "East", "", " ", "Nörth"]
    rows.loc[:2, "floor"], rows.loc[3, ["x", "stamp", "rank", "Sea.level"]] = ["2.0", "02", "9"], np.nan
    session = onnxruntime.InferenceSession(fullpass.export(first / "out", format="onnx"))
    fields = {name: rows[name].to_numpy(object if name in ("shop", "floor", "open") else float) for name in rows}
    found = dict(zip((each.name for each in session.get_outputs()), session.run(None, fields), strict=True))
    expected = answers(first / "out/export/1", fields)
    for name in ("delay", "late_probability", "tags_probabilities"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)
    assert found["late"].tolist() == [name.decode() for name in expected["late"]]
    assert [",".join(np.array(["p", "q"])[row]).encode() for row in found["tags"]] == expected["tags"].tolist()
    with pytest.raises(Exception, match="begins_or_ends_with_a_tab"):
        session.run(None, fields | {"shop": np.array(["north\t"] * 200, object)})


def test_what_a_runtime_cannot_take_is_named_and_no_file_of_the_users_is_replaced(first, tmp_path):
    with pytest.raises(transforms.JobError, match=r"features.shop takes a category's text, .* Use --format onnx"):
        fullpass.export(first / "out", format="litert")
    export = shutil.copytree(first / "out/export/1", tmp_path / "export")
    mine = write(export / "model.onnx", "mine")
    with pytest.raises(transforms.DataError, match=r"model\.onnx was not written by fullpass"):
        fullpass.export(export, format="onnx")
    assert mine.read_text() == "mine"
