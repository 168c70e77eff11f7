"""The pairs and the intervals of `compare`, with plain functions for models."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from fullpass.judging.comparison import on_own_source
from tests.series import PLAIN, daily_sales
from tests.support import prepare_frame
from trainer.scoring.comparison import on_shards
from trainer.scoring.pairs import Contender
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.prepared import Prepared

HEAD = {"type": "regression", "scale": "none"}


def contender(run, predict, name="y"):
    prepared = Prepared(run.out)
    return Contender(
        str(predict), prepared, lambda x: {name: np.c_[predict(x)]}, [name], Exposure.after_training(prepared)
    )


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    """The second model's error is alike for all rows of a user, and no larger on the whole."""
    rng = np.random.default_rng(0)
    user = rng.integers(0, 40, 4000)
    frame = pd.DataFrame({"user": user, "y": rng.standard_normal(4000)})
    frame = frame.assign(a=frame.y + 3, b=frame.y + 3 + rng.standard_normal(40)[user])
    frame["wild"] = frame.y + 4 + 1e12 * (rng.random(4000) < 0.001)
    features = dict.fromkeys(["a", "b", "wild"], PLAIN)
    split = {"by": "user", "train": 0.6, "test": 0.4}
    return prepare_frame(tmp_path_factory.mktemp("users"), frame, features, heads={"y": HEAD}, split=split)


def test_the_interval_counts_groups_and_not_their_rows(users):
    a, b, rows = contender(users, lambda x: x["a"]), contender(users, lambda x: x["b"]), users.rows("test")
    gaps = (rows.b - rows.y).abs() - 3
    found = on_own_source(a, b, a.transform, "test")["heads"]["y"]
    low, high = scipy.stats.ttest_1samp(gaps.groupby(rows.user).mean(), 0).confidence_interval()
    assert found["difference"] == pytest.approx(gaps.mean(), abs=1e-5)
    assert np.ptp(found["interval"]) == pytest.approx(high - low, rel=0.15)
    assert np.ptp(on_shards(a, b, a.transform, "test")["heads"]["y"]["interval"]) < (high - low) / 5


def test_a_few_huge_errors_do_not_hide_that_all_are_larger(users, monkeypatch):
    a, b = contender(users, lambda x: x["a"]), contender(users, lambda x: x["wild"])
    found = on_shards(a, b, a.transform, "test")["heads"]["y"]
    assert found["b"] > 1e8 and found["verdict"] == "worse" and found["is_material"]
    monkeypatch.setattr("trainer.scoring.pairs._MOST_LABELS", 100)
    assert on_shards(a, a, a.transform, "test")["heads"]["y"]["labelled"] == 100


def test_one_group_does_not_hide_a_gross_error_and_a_lost_rare_class_counts(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.arange(8000) % 2, "y": (rng.random(8000) < 0.005) * 1})
    split = {"by": "site", "train": 0.5, "test": 0.5, "seed": 1}
    run = prepare_frame(tmp_path, frame.assign(x=frame.y), {"x": PLAIN}, heads={"y": "multiclass"}, split=split)
    a, b = (
        contender(run, lambda x, sees=sees: np.eye(2, dtype="f")[x["x"].numpy().astype(int) * sees]) for sees in (1, 0)
    )
    found = on_own_source(a, b, a.transform, "test")["heads"]["y"]
    assert found["difference"] == pytest.approx(-run.rows("test").y.mean())
    assert (found["verdict"], found["decided_by"], found["is_material"]) == ("worse", "macro_f1", True)


def test_a_padded_window_is_not_set_against_one_with_more_of_its_past(tmp_path):
    frame = pd.DataFrame({"s": np.arange(700) // 7, "y": np.arange(700) % 7 * 1.0})
    sections = {"window": {"length": 5, "by": "s", "remainder": "pad"}, "split": {"by": "s", "train": 0.5, "test": 0.5}}
    runs = [prepare_frame(tmp_path / name, frame, {}, heads={"y": HEAD | {"at": "last"}}, **sections) for name in "ab"]
    a, b = (contender(run, lambda x: x["window_mask"].numpy().sum(axis=1)) for run in runs)
    found = on_own_source(a, b, b.transform, "test")
    assert (found["examples"] * 2, found["heads"]["y"]["difference"]) == (
        runs[1].manifest["splits"]["test"]["examples"],
        0,
    )


def test_windows_of_two_lengths_are_paired_by_their_labels(tmp_path):
    frame = daily_sales(shops=2, days=200).assign(y=lambda rows: rows.day * 1.0)

    def run(length, stride):
        window = {"length": length, "stride": stride, "by": "shop", "order_by": "date"}
        heads, split = {"y": HEAD | {"ahead": 2}}, {"train": 0.5, "test": 0.5}
        return prepare_frame(tmp_path / str(length), frame, {"day": PLAIN}, heads=heads, window=window, split=split)

    def from_the_day(lead):
        """Whichever steps of the window are gaps, as long as one has a row."""

        def predict(inputs):
            days, is_gap = inputs["day"].numpy(), inputs["day_missing"].numpy() > 0
            return np.nanmax(np.where(is_gap, np.nan, days + np.arange(days.shape[1])[::-1]), axis=1) + lead

        return predict

    short, long = run(5, 5), run(7, 3)
    a, b = contender(short, from_the_day(2)), contender(long, from_the_day(5))
    found = on_own_source(a, b, b.transform, "test")
    labelled = long.manifest["splits"]["test"]["labels"]["y"]["present"]
    assert labelled - 2 <= found["examples"] + found["trained_on"] <= labelled and found["examples"] > 50
    assert (found["heads"]["y"]["a"], found["heads"]["y"]["b"]) == (0, 3) and found["is_worse"]
