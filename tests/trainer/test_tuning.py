import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import transforms
from fullpass import cli
from tests.support import prepare_frame, snapshot
from trainer.tuning.search import Search, default_space, extremes
from trainer.tuning.trials import Trial
from transforms import JobError
from transforms.artifacts.prepared import Prepared
from transforms.job.search_space import Range

SPACE = {"train": {"learning_rate": [1e-7, 0.02]}, "model.hidden": [[8]]}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The job's own learning rate is too small to learn anything."""
    x = np.random.default_rng(0).standard_normal(600)
    settings = {"heads": {"y": "regression"}, "train": {"epochs": 3, "learning_rate": 1e-6}, "tune": {"space": SPACE}}
    return prepare_frame(
        tmp_path_factory.mktemp("tuned"), pd.DataFrame({"x": x, "y": 2 * x}), {"x": "number"}, **settings
    )


@pytest.fixture
def out(prepared, tmp_path):
    return shutil.copytree(prepared.out, tmp_path / "out")


def trials(out, name="trials"):
    return json.loads((out / f"tune/{name}.json").read_text())["trials"]


def test_a_search_goes_on_where_it_stopped_and_its_best_job_trains_as_the_trial_did(out, capsys):
    data = snapshot(out / "data")
    assert cli.run(["tune", str(out), "--trials", "2"]) == 0
    first = trials(out)
    assert cli.run(["tune", str(out), "--trials", "9"]) == 0
    printed, found = capsys.readouterr(), trials(out)
    assert (found[:2], len(found), found[0]["settings"]) == (first, 3, {})
    assert "all settings of tune.space have been tried" in printed.err
    assert "--job" in printed.out
    assert snapshot(out / "data") == data
    assert '<section id="tuning">' in (out / "report.html").read_text()

    best = transforms.load_job(out / "tune/best.yaml")
    assert (best.train.learning_rate, best.model.hidden) == (0.02, [8])
    assert cli.run(["train", str(out), "--job", str(out / "tune/best.yaml")]) == 0
    history = json.loads((out / "model/training.json").read_text())["history"]
    assert min(history["val_loss"]) == min(trial["losses"][-1] for trial in found) < 0.1


@pytest.mark.large
def test_minutes_end_a_trial_and_other_settings_keep_the_earlier_trials(out):
    assert cli.run(["tune", str(out), "--minutes", "0.001"]) == 0
    assert [(trial["state"], len(trial["losses"])) for trial in trials(out)] == [("out of time", 1)]
    assert (out / "tune/best.yaml").exists()
    assert cli.run(["tune", str(out), "--trials", "1", "--epochs", "1"]) == 0
    assert (trials(out)[0]["state"], trials(out, "trials-1")[0]["state"]) == ("finished", "out of time")


@pytest.mark.large
def test_a_trial_whose_loss_is_not_finite_does_not_end_the_search(out):
    space = "tune.space={train.optimizer: [{class_name: SGD, config: {momentum: 0.5}}], train.learning_rate: [1e30]}"
    assert cli.run(["tune", str(out), "--trials", "2", "--epochs", "1", "--set", space]) == 0
    assert [trial["state"] for trial in trials(out)] == ["finished", "failed"]


def test_a_trial_that_falls_behind_the_median_is_given_up():
    space = {"model.dropout": Range(min=0, max=0.5)}
    earlier = [Trial(n, {"model.dropout": n / 10}, losses=[n + 3, n + 2, n + 1, n]) for n in (1, 2, 3)]
    for loss, expected in ((9.0, [False, False, True]), (1.0, [False, False, False])):
        (search := Search(space, earlier, 0)).propose()
        assert [search.gives_up(epoch, loss) for epoch in (1, 2, 3)] == expected


def test_every_setting_of_the_default_space_is_a_valid_job(prepared):
    data = Prepared(prepared.out)
    jobs = [
        data.job_with(f"{key}={value}" for key, value in each.items())
        for each in extremes(default_space(data, data.job))
    ]
    assert [256, 256] in [job.model.hidden for job in jobs]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{train.learning_rte: [1]}", "Did you mean 'train.learning_rate'"),
        ("{heads.y.weight: [1, 2]}", "cannot be tuned"),
        ("{model.dropout: {min: 0.5, max: 0.1}}", "`min` must be below `max`"),
        ("{model.dropout: [0, 7]}", "tune.space: model.dropout: '7' should be less than 1"),
        ("{model.dropout: 0.1}", "list"),
        ("{train.optimizer: {min: 1, max: 2}}", "List its choices"),
    ],
)
def test_a_wrong_space_is_refused_before_any_trial(out, capsys, space, message):
    assert cli.run(["tune", str(out), "--set", f"tune.space={space}"]) == 2
    assert message in capsys.readouterr().err
    assert not (out / "tune/trials.json").exists()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.delitem(sys.modules, "trainer.tuning.search")
    with pytest.raises(JobError, match=r"pip install 'fullpass\[tune\]'"):
        __import__("trainer.tuning.search")
