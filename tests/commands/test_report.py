import base64
import contextlib
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from fullpass import cli
from tests.support import write

MARKUP = "<img src=//example.invalid/x onerror=alert(1)>"
CELL = "</svg><b>$x^$"


@contextlib.contextmanager
def opened(path):
    """On a narrow screen. Any error, request, dialog, broken picture or overflow fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no Chromium to open the report in")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page, events = browser.new_page(viewport={"width": 360, "height": 740}), []
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).length") == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        yield page
        assert events == [path.as_uri()]
        browser.close()


def texts_in_plots(html):
    drawings = (base64.b64decode(found) for found in re.findall(r"svg\+xml;base64,([^\"]+)", html))
    return {text for drawing in drawings for text in ElementTree.fromstring(drawing).itertext()}


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A run on data with each kind of trouble, and with markup in its names and cells."""
    folder, rng = tmp_path_factory.mktemp("troubled"), np.random.default_rng(0)
    for name in "ab":
        Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).save(folder / f"{name}.png")

    def rows(count, level):
        price = rng.normal(50, 10, count)
        return pd.DataFrame(
            {
                MARKUP: rng.choice([CELL, "\x1b[2J\u202e", "\u65e5\u672c"], count),
                "with tax": price * 1.2,
                "level": rng.normal(level, 1, count),
                "gappy": np.where(rng.random(count) < 0.8, np.nan, rng.random(count)),
                "same": "x",
                "photo": rng.choice(["a.png", "b.png"], count),
                "price": price,
                "luck": rng.choice([CELL, "rare"], count, p=[0.95, 0.05]),
            }
        )

    training = rows(600, 0).astype({"level": object})
    training.loc[3, "level"] = "<script>alert(2)</script>"
    training.to_csv(folder / "train.csv", index=False)
    rows(200, 3).replace("rare", "never seen").to_csv(folder / "test.csv", index=False)
    features = {MARKUP: "category", "same": "category", "photo": "image"}
    job = {
        "version": 1,
        "source": {"path": {"train": "train.csv", "test": "test.csv"}},
        "features": features | dict.fromkeys(["with tax", "level", "gappy"], "number"),
        "heads": {"price": "regression", "luck": "multiclass"},
    }
    write(folder / "job.yaml", json.dumps(job))
    assert cli.run(["run", str(folder / "job.yaml"), "--out", str(folder / "out"), "--epochs", "2"]) == 0
    return folder / "out"


def test_each_trouble_is_warned_of_first(troubled):
    with opened(troubled / "report.html") as page:
        assert page.locator("section").first.get_attribute("id") == "warnings"
        found = {
            each.locator("h3").inner_text(): each.locator("li a").all_inner_texts()
            for each in page.locator(".warning").all()
        }
    assert "luck" in found.pop("The model is not clearly better than its baseline")
    assert set(found.pop("The splits differ")) - {"luck"} == {"level"}
    assert found == {
        "A feature may give the label away": ["with tax"],
        "1 of 800 rows could not be read": [],
        "Some labels never occur in training": ["luck"],
        "Some classes are rare": ["luck"],
        "Mostly missing": ["gappy"],
        "Always the same": ["same"],
    }


def test_markup_in_a_name_or_a_cell_is_shown_as_text(troubled):
    with opened(troubled / "report.html") as page:
        text = page.locator("body").inner_text()
        assert page.locator("script, b, img:not([src^='data:'])").count() == 0
        assert page.locator(".thumbnails img").count() == 12
    assert all(part in text for part in (MARKUP, CELL, "<script>alert(2)</script>"))
    assert {CELL, r"\x1b[2J\u202e", "\u65e5\u672c"} <= texts_in_plots((troubled / "report.html").read_text())


def test_prepare_keeps_a_current_report_and_a_page_of_the_users_own(troubled, capsys):
    command = ["prepare", str(troubled.parent / "job.yaml"), "--out", str(troubled)]
    report = (troubled / "report.html").read_bytes()
    assert cli.run(command) == 0
    assert (troubled / "report.html").read_bytes() == report
    copy = shutil.copytree(troubled, troubled.parent / "copy")
    assert cli.run([*command[:-1], str(copy), "--limit", "150"]) == 0
    assert "No model has been trained on this data yet" in (copy / "report.html").read_text()
    write(copy / "report.html", "<p>mine")
    assert cli.run(["report", str(copy)]) == 0
    assert (copy / "report.html").read_text() == "<p>mine"
    assert "was not written by fullpass, so it stays" in capsys.readouterr().err


def test_every_kind_of_head_has_its_plots_and_the_right_features_matter(shop, shop_metrics, tmp_path):
    from fullpass.results import Results
    from trainer.exporting.exported import ExportedModel
    from trainer.feeding.samples import first_examples
    from trainer.scoring.diagnosis import importances

    out = shutil.copytree(shop.out, tmp_path / "out")
    assert cli.run(["report", str(out)]) == 0
    with opened(out / "report.html") as page:
        titles = set(page.locator("#model figcaption").all_inner_texts())
    assert {"Predicted against true", "Confusion matrix", "ROC curve", "Calibration", "Loss of is big?"} <= titles
    results = Results(str(out))
    found = importances(ExportedModel(results.export), results.prepared, first_examples(results.prepared, "test", 4000))
    assert max(found["up"], key=found["up"].get) == "x"
    assert set(sorted(found["shade"], key=found["shade"].get)[-2:]) == {"x", "colour"}


def test_the_plotted_counts_are_those_of_every_row_of_each_split(shop):
    stored = json.loads((shop.out / "data" / shop.manifest["profile"]).read_text())
    for split in ("train", "validation", "test"):
        rows, number, category = shop.rows(split), stored["features.Z value"], stored["features.colour"]
        edges = [-np.inf, *number["axis"]["edges"], np.inf]
        values = pd.read_csv(shop.out.parent / "shop.csv", float_precision="round_trip")["Z value"][rows.index]
        assert number["splits"][split]["histogram"] == np.histogram(values.dropna(), edges)[0].tolist()
        assert number["splits"][split]["missing"] == values.isna().sum()
        assert category["splits"][split]["tally"] == [0, *((rows.colour == c).sum() for c in ("red", "green", "blue"))]


@pytest.mark.large
def test_500_features_and_1000_classes_stay_readable(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({f"sensor {number}": rng.standard_normal(8000) for number in range(500)})
    rows.assign(y=[f"a class with a long name, {n % 1000}" for n in range(8000)]).to_parquet(tmp_path / "t.parquet")
    job = {"version": 1, "source": {"path": "t.parquet"}, "features": dict.fromkeys(rows, "number")}
    write(tmp_path / "job.yaml", json.dumps(job | {"heads": {"y": "multiclass"}}))
    assert cli.run(["run", str(tmp_path / "job.yaml"), "--out", str(tmp_path / "out"), "--epochs", "1"]) == 0
    assert (tmp_path / "out/report.html").stat().st_size < 10e6
    with opened(tmp_path / "out/report.html") as page:
        assert page.locator("#features article").count() == 500
        assert page.locator("#features > .cards article").count() == 24


@pytest.mark.large
@pytest.mark.parametrize("rows", [3, 60])
def test_odd_columns_break_no_command(tmp_path, monkeypatch, capsys, rows):
    monkeypatch.chdir(tmp_path)
    rng, steps = np.random.default_rng(0), np.arange(rows)
    frame = pd.DataFrame(
        {
            "huge": np.resize([8e307, -8e307, 1.0], rows),
            "tiny": np.resize([5e-324, 0, 1e-320], rows),
            "constant": 7.0,
            "once": np.where(steps == 0, 1.0, np.nan),
            "moment": "2024-01-01T00:00:00",
            "ages": np.resize(["0001-01-01", "9999-12-31"], rows),
            "name": [f"n{step}" for step in steps],
            "steps": [rng.random(step % 4).tolist() for step in steps],
            "grid": [rng.random(6).tolist() for _ in steps],
            "note": np.resize(["one", ""], rows),
            "soft": rng.random(rows),
            "tip": np.resize([0.0, 3.0], rows),
        }
    )
    frame.to_parquet("t.parquet")
    code = "def derive(fields):\n    return {'tipped': tf.cast(fields['tip'] > 1, tf.int64)}\n"
    write(tmp_path / "own.py", f"import tensorflow as tf\n\n{code}")
    features = dict.fromkeys(["huge", "tiny", "constant", "once"], "number") | {
        "moment": "datetime",
        "ages": "datetime",
        "hashed": {"type": "category", "from": "name", "hash_buckets": 5},
        "all rare": {"type": "category", "from": "name", "min_count": 9},
        "steps": {"type": "tensor", "shape": [None]},
        "grid": {"type": "tensor", "shape": [2, 3], "scale": "none"},
        "note": "text",
    }
    job = {"version": 1, "source": {"path": "t.parquet", "types": {"tip": "number"}}, "preprocess": "own.py:derive"}
    heads = {"soft": "binary", "tipped": "binary"}
    write(tmp_path / "job.yaml", json.dumps(job | {"features": features, "heads": heads}))
    for command in (
        "run job.yaml --out out --epochs 1",
        "inspect out",
        "inspect out --json",
        "drift out t.parquet --json",
    ):
        assert cli.run(command.split()) == 0, capsys.readouterr().err
    with opened(tmp_path / "out/report.html") as page:
        assert page.locator("#features article").count() == len(features)

    # With no tips, `preprocess` would call every row untipped.
    frame.drop(columns="tip").to_parquet("new.parquet")
    capsys.readouterr()
    assert cli.run(["evaluate", "out", "new.parquet", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["metrics"]) == ["soft"]
