"""Files that are added to a source, and data that is prepared with an earlier transform."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import etl
import trainer
import transforms
from etl.increments import Summaries
from fullpass import cli
from fullpass_common.errors import JobError
from tests.support import Run, answers, write

FEATURES = {
    "id": {"type": "number", "scale": "none"},
    "x": {"type": "number", "scale": "quantile"},
    "size": {"type": "number", "scale": "log"},
    "user": {"type": "category", "max_size": 50},
    "note": "text",
}


def add_day(folder, day, rows=3000):
    rng = np.random.default_rng(day)
    x = rng.normal(day, 1, rows)
    frame = pd.DataFrame(
        {
            "id": day * 10_000 + np.arange(rows),
            "x": x,
            "size": np.where(rng.random(rows) < 0.1 * day, np.nan, rng.lognormal(day, 1, rows)),
            "user": [f"u{number}" for number in rng.zipf(1.3, rows) + day],
            "note": rng.choice(["fine", f"day {day}", "not fine"], rows),
            "y": 3 * x + 100,
            "kind": np.where(x > 2, "high", rng.choice(["low", f"only {day}"], rows)),
        }
    )
    (folder / "days").mkdir(exist_ok=True)
    frame.to_csv(folder / f"days/{day}.csv", index=False)
    return frame


def job_for(path, features=FEATURES, **more):
    heads = {"y": "regression", "kind": "multiclass"}
    return transforms.Job(**{"source": {"path": path}, "features": features, "heads": heads} | more)


@pytest.fixture
def analyzed(monkeypatch):
    """The staged rows that each analysis was given."""
    counts, plan = [], Summaries.plan

    def counting(summaries, staged):
        planned = plan(summaries, staged)
        counts.append(sum(file.rows for file in planned.files))
        return planned

    monkeypatch.setattr(Summaries, "plan", counting)
    return counts


def test_only_added_files_are_analyzed_and_the_result_is_that_of_a_full_pass(tmp_path, analyzed, monkeypatch):
    monkeypatch.setattr("transforms.statistics.counting._HELD_BYTES", 2000)
    frames = [add_day(tmp_path, day) for day in (1, 3, 4)]
    etl.prepare(job_for(tmp_path / "days/*.csv"), tmp_path / "out")
    frames.append(add_day(tmp_path, 2))
    paths = sorted((tmp_path / "days").iterdir())
    grown = Run(tmp_path / "out", etl.prepare(job_for(paths), tmp_path / "out"))
    full = Run(tmp_path / "full", etl.prepare(job_for(paths), tmp_path / "full"))
    assert analyzed == [9000, 3000, 12_000]
    assert grown.manifest["analyzed_files"] == {"new": 1, "known": 3}

    training = pd.concat(frames).set_index("id").loc[grown.records("train")["id"].astype(int)]
    size, user = (grown.manifest["features"][name] for name in ("size", "user"))
    assert (size["mean"], size["std"]) == pytest.approx((training["size"].mean(), training["size"].std(ddof=0)), 1e-12)
    assert (size["missing"], user["distinct"]) == (training["size"].isna().sum(), training.user.nunique())
    for section in ("features", "heads"):
        for name, stats in full.manifest[section].items():
            close = {key: pytest.approx(value, 1e-12) for key, value in stats.items() if key.endswith(("mean", "std"))}
            assert grown.manifest[section][name] == stats | close
    assert len({(run.out / "data" / run.manifest["vocabularies"]).read_text() for run in (grown, full)}) == 1
    for split in ("train", "test"):
        assert sorted(grown.records(split)["id"]) == sorted(full.records(split)["id"])


def test_added_test_files_need_no_rows_analyzed_and_a_changed_file_needs_all(tmp_path, analyzed, caplog):
    for day in (1, 2, 3):
        add_day(tmp_path, day, 100)
    days = [tmp_path / f"days/{day}.csv" for day in (1, 2, 3, 4, 5)]
    features = {"x": "number"}
    before = etl.prepare(job_for({"train": days[:1], "test": days[1:2]}, features), tmp_path / "out")
    after = etl.prepare(job_for({"train": days[:1], "test": days[1:3]}, features), tmp_path / "out")
    assert (after["features"], after["splits"]["test"]["examples"]) == (before["features"], 200)
    add_day(tmp_path, 4, 100)
    add_day(tmp_path, 1, 101)
    etl.prepare(job_for({"train": [days[0], days[3]], "test": days[1:3]}, features), tmp_path / "out")
    assert analyzed == [100, 0, 201]
    assert re.search(r"all are analyzed again, since \S*days/1.csv has changed", caplog.text)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"split": {"order_by": "id"}}, "a split by time moves"),
        ({"preprocess": "centre.py:centre"}, "`preprocess` has an analyzer"),
        ({}, "0.npz is damaged"),
    ],
)
def test_where_adding_cannot_hold_all_is_analyzed_and_the_run_says_why(tmp_path, monkeypatch, caplog, more, reason):
    monkeypatch.chdir(tmp_path)
    code = "def centre(fields):\n    return {'x': fields['x'] - tft.mean(fields['x'])}\n"
    write(tmp_path / "centre.py", f"import tensorflow_transform as tft\n\n{code}")
    job = job_for("days/*.csv", {"x": "number"}, **more)
    add_day(tmp_path, 1, 100)
    etl.prepare(job, "out")
    for path in tmp_path.glob("out/data/*/summaries/0.npz"):
        path.write_bytes(path.read_bytes()[::-1])
    add_day(tmp_path, 2, 100)
    assert etl.prepare(job, "out")["analyzed_files"] == {"new": 2, "known": 0}
    assert "files were added, but all are analyzed again, since" in caplog.text
    assert reason in caplog.text


def test_an_earlier_transform_is_applied_unchanged_and_its_model_is_scored_and_trained_further(
    tmp_path, analyzed, capsys
):
    first, later = add_day(tmp_path, 1, 600), add_day(tmp_path, 2, 3000)
    features = {"id": FEATURES["id"], "x": "number", "user": "category"}
    settings = {"heads": {"y": "regression"}, "split": {"train": 1}, "model": {"hidden": [5]}}
    old, new = tmp_path / "old", tmp_path / "new"
    before = etl.prepare(job_for(tmp_path / "days/1.csv", features, **settings), old)
    trainer.train(old, job_for(tmp_path / "days/1.csv", features, **settings, train={"epochs": 1}))
    job = job_for(tmp_path / "days/2.csv", features, **settings | {"model": {}})
    run = Run(new, etl.prepare(job, new, transform_from=old), later.set_index("id"))
    assert (analyzed, run.manifest["features"]) == ([600], before["features"])
    records = run.records("train")
    rows = run.frame.loc[records["id"].astype(int)]
    np.testing.assert_allclose(records["x"], (rows.x - first.x.mean()) / first.x.std(ddof=0), atol=1e-5)
    is_unseen = records["user"] == before["features"]["user"]["unseen_id"]
    np.testing.assert_array_equal(is_unseen, ~rows.user.isin(first.user))

    fields = {name: later[name].tolist() for name in features}
    expected = np.abs(answers(old / "export/1", fields)["y"] - later.y).mean()
    for folders in ([new], [old, new]):
        assert cli.run(["evaluate", *map(str, folders), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["metrics"]["y"]["mae"] == pytest.approx(expected, 1e-4)

    barely = ["--epochs", "1", "--set", "train.learning_rate=1e-20"]
    assert cli.run(["train", str(new), "--start-from", str(old), *barely]) == 0
    for was, now in zip(*(trainer.load_model(out).get_weights() for out in (old, new)), strict=True):
        np.testing.assert_allclose(now, was, atol=1e-9)

    with pytest.raises(JobError, match=r"features\.x: not as when .* was prepared"):
        etl.prepare(
            job_for(tmp_path / "days/2.csv", features | {"x": FEATURES["x"]}, **settings), new, transform_from=old
        )
    etl.prepare(job, new)
    assert cli.run(["train", str(new), "--start-from", str(old)]) == 2
    assert cli.run(["evaluate", str(old), str(new)]) == 1
    assert capsys.readouterr().err.count("another transform") == 2
