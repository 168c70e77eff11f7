import json
import shutil

import numpy as np
import pandas as pd
import pytest

from fullpass import cli
from tests.support import answers, prepare_frame


def inspected(out, capsys):
    assert cli.run(["inspect", str(out), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_records_are_decoded_to_what_the_source_has(shop, capsys):
    found = inspected(shop.out, capsys)
    assert found["inputs"]["items"] == {"dtype": "int64", "shape": [None, None]}
    assert found["labels"]["pair"] == {"dtype": "float32", "shape": [None, 2]}
    assert len(found["records"]) == 3
    for record, (_, row) in zip(found["records"], shop.rows("train").iterrows(), strict=False):
        features, heads = record["features"], record["heads"]
        assert (features["x"], heads["up"]) == pytest.approx((row.x, row.up), abs=1e-3)
        assert features["Z value"] == (None if np.isnan(row["Z value"]) else pytest.approx(row["Z value"], abs=1e-4))
        assert (features["colour"], heads["is big?"], heads["shade"]) == (
            row.colour or None,
            row.big or None,
            row.shade,
        )
        assert features["items"] == (row["items"].split("|") if row["items"] else None)
        assert heads["tags"] == [tag for tag in row.tags.split(",") if tag]
        assert features["when"] == row.when.round("min").isoformat()[:16]


def test_the_printed_python_runs_and_the_report_shows_that_model(shop, tmp_path, capsys):
    out = shutil.copytree(shop.out / "data", tmp_path / "it's/data").parent
    assert cli.run(["inspect", str(out)]) == 0
    program = capsys.readouterr().out.partition("of your own:\n")[2]
    exec("if True:" + program.replace("epochs=5", "epochs=1"), {})
    row = {"id": [1.0], "x": [1.0], "z_value": [0.0], "colour": ["red"], "class_": ["1"], "items": [""], "when": [""]}
    assert list(answers(out / "export/1", row)) == ["up"]
    assert cli.run(["report", str(out)]) == 0
    assert "export/1 is a model of your own" in (out / "report.html").read_text()


@pytest.mark.large
def test_the_printed_python_runs_on_text(tmp_path, capsys):
    rows = pd.DataFrame({"note": ["good day", "a bad day"] * 30, "y": [1, 0] * 30})
    run = prepare_frame(tmp_path, rows, {"id": {"type": "text", "from": "note"}}, heads={"y": "binary"})
    exec(inspected(run.out, capsys)["python"], {})
    assert answers(run.out / "export/1", {"note": ["good day"]})["y_probability"].shape == (1,)
