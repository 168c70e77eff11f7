import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import etl
import transforms
from fullpass import cli
from tests.support import write


@pytest.fixture
def drift(tmp_path, capsys):
    def run(out, rows):
        rows.to_csv(tmp_path / "new.csv", index=False)
        code = cli.run(["drift", str(out), str(tmp_path / "new.csv"), "--json"])
        found = json.loads(capsys.readouterr().out)
        assert code == (3 if found["drifted"] else 0)
        return found

    return run


def kinds(found):
    features = found["features"].items()
    return {name: [each["kind"] for each in entry["findings"]] for name, entry in features if entry["drifted"]}


@pytest.mark.parametrize("count", [1, 20, 300])
def test_held_out_rows_show_no_drift_even_where_they_are_later(shop, drift, count):
    rows = pd.concat([shop.rows("test"), shop.rows("validation")])[:count]
    found = drift(shop.out, rows.assign(when=rows.when + pd.Timedelta(days=1500)))
    assert (found["drifted"], found["rows"]) == (False, len(rows))


def test_each_change_is_named_and_the_other_features_stay_quiet(shop, drift, tmp_path, capsys):
    rows = shop.frame.sample(600, random_state=0).reset_index(drop=True)
    rows = rows.assign(x=rows.x * 1000, colour=rows.colour.where(rows.index % 5 > 0, "\x1b[31mmauve"))
    rows.loc[:299, "Z value"] = np.nan
    found = drift(shop.out, rows.drop(columns=["items", "up"]))
    assert kinds(found) == {"x": ["scale"], "Z value": ["missing"], "colour": ["unseen"], "items": ["absent"]}
    assert found["absent_columns"] == ["items"]
    assert found["features"]["Z value"]["missing"] == pytest.approx(
        {"training": shop.rows("train")["Z value"].isna().mean(), "new": rows["Z value"].isna().mean()}
    )
    assert found["features"]["colour"]["unseen"]["new"] == pytest.approx(120 / (rows.colour != "").sum())
    assert cli.run(["drift", str(shop.out), str(tmp_path / "new.csv")]) == 3
    printed = capsys.readouterr().out
    assert "times as large" in printed
    assert r"such as '\x1b[31mmauve'" in printed


def test_values_that_can_no_longer_be_read_are_drift_and_no_rows_is_an_error(shop, drift, tmp_path, capsys):
    found = drift(shop.out, shop.frame[:50].assign(x="12 kg"))
    assert kinds(found) == {"x": ["unreadable"]}
    assert cli.run(["drift", str(shop.out), str(write(tmp_path / "other.csv", "a,b\n1,2\n"))]) == 1
    assert "has no column" in capsys.readouterr().err


def test_darker_images_and_what_preprocess_makes_of_a_changed_column_are_found(tmp_path, drift, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def listed(name, light):
        for number in range(120):
            pixels = rng.normal(light + rng.normal(0, 10), 20, (6, 6, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(f"{name}{number}.png")
        sides = {side: rng.uniform(1, 2, 120) for side in "ab"}
        return pd.DataFrame({"photo": [f"{name}{number}.png" for number in range(120)]} | sides)

    listed("old", 150).to_csv("old.csv", index=False)
    write(tmp_path / "area.py", "def area(fields):\n    return {'area': fields['a'] * fields['b']}\n")
    features = {"photo": "image", "area": "number", "a": "number"}
    source = {"path": "old.csv", "types": {"b": "number"}}
    etl.prepare(transforms.Job(source=source, preprocess="area.py:area", features=features), "out")
    fresh = listed("fresh", 150)
    assert not drift("out", fresh)["drifted"]
    assert kinds(drift("out", listed("dark", 110).assign(b=fresh.b * 100))).keys() == {"photo", "area"}
    found = drift("out", fresh[["a"]])
    assert (kinds(found), found["absent_columns"]) == ({"photo": ["absent"]}, ["b", "photo"])
    assert found["findings"] == [{"kind": "absent", "message": "the column 'b' is absent"}]
