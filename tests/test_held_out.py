"""No score on rows that a model has seen is given as a held-out one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import etl
import trainer
import transforms
from fullpass import cli
from tests.support import ROOT, Run
from transforms.statistics.row_samples import RowSample

ROWS = pd.DataFrame({"id": range(1400), "y": np.random.default_rng(0).integers(0, 2, 1400)})


def prepare(folder, name, rows, earlier=None, **sections):
    paths = {split: folder / f"{name}-{split}.csv" for split in rows}
    for split, frame in rows.items():
        frame.to_csv(paths[split], index=False)
    job = transforms.Job(
        source={"path": paths if "test" in paths else [paths["train"]]},
        features={"id": {"type": "number", "scale": "none"}},
        heads={"y": "binary"},
        model={"hidden": [2]},
        train={"epochs": 1},
        **sections,
    )
    return Run(folder / name, etl.prepare(job, folder / name, transform_from=earlier))


def ids(run, split):
    return set(run.records(split)["id"].astype(int))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    run = prepare(tmp_path_factory.mktemp("held_out"), "first", {"train": ROWS[:1000]})
    trainer.train(run.out)
    return run


@pytest.fixture
def evaluate(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert cli.run(["evaluate", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return run


def test_grown_data_in_the_same_folder_is_scored_and_trained_further_on_its_test_split(first, tmp_path, evaluate):
    shutil.copytree(first.out, out := tmp_path / "out")
    grown = prepare(tmp_path, "out", {"train": pd.concat([ROWS[1000:1100], ROWS[:1000]])}, earlier=out)
    assert not ids(grown, "test") & ids(first, "train")
    found = json.loads(evaluate(out, "--json"))
    assert (found["data"], found["examples"], found["seen"]) == ("test", len(ids(grown, "test")), 0)

    printed = evaluate(out, tmp_path / "out-train.csv")
    assert f"{len(ids(first, 'train')) / 1100:.0%} of the rows in" in printed
    assert "not held out" in printed


def test_a_model_remembers_the_rows_of_all_its_trainings(first, tmp_path, evaluate):
    second = prepare(tmp_path, "second", {"train": ROWS[1000:]}, earlier=first.out)
    found = json.loads(evaluate(second.out, "--json"))
    assert (found["data"], found["examples"], found["seen"]) == ("all", 400, 0)

    trainer.train(second.out, start_from=first.out)
    third = prepare(tmp_path, "third", {"train": ROWS[:1000]}, earlier=second.out, split={"train": 0.5, "test": 0.5})
    share = len(ids(third, "test") & ids(first, "train")) / len(ids(third, "test"))
    with pytest.raises(
        transforms.DataError, match=f"trained on {share:.0%} of the rows that are now in the test split"
    ):
        trainer.train(third.out, start_from=second.out)
    assert json.loads(evaluate(third.out, "--json"))["seen"] == pytest.approx(share)


def test_a_test_file_that_repeats_training_rows_is_not_called_held_out(first, tmp_path):
    run = prepare(tmp_path, "out", {"train": ROWS[:600], "test": ROWS[400:800]}, first.out, split={"train": 1})
    note = "50% of the rows in the test split are training rows too, so scores on it are not held out"
    assert note in run.manifest["notes"]


def test_an_export_with_no_record_of_its_rows_claims_nothing_of_other_data(evaluate):
    golden = ROOT / "tests/golden/v1"
    assert "may not be held out" in evaluate(golden / "windows", golden / "rows.parquet")


def test_a_sample_estimates_the_shared_rows_and_passes_over_those_that_match_by_chance():
    rng = np.random.default_rng(0)

    def sample(hashes):
        return RowSample.of(hashes, RowSample.limit_for(len(hashes)))

    rows = rng.integers(0, 2**64, 1_200_000, np.uint64)
    trained = sample(rows[:1_000_000])
    assert len(trained.hashes) == pytest.approx(65_536, rel=0.02)
    assert sample(rows[950_000:1_150_000]).share_in(trained) == pytest.approx(0.25, abs=0.015)
    assert sample(rows[1_000_000:]).is_apart_from(trained)
    assert not sample(rows[-3:]).is_apart_from(trained)  # too few are compared to tell

    coarse = rng.choice(rows[:40_000], 30_000)
    assert np.isin(coarse[20_000:], coarse[:20_000]).mean() > 0.3
    assert sample(rows[3_199:3_600]).share_in(sample(rows[:3_200])) == 0  # one coincidence
    assert sample(coarse[20_000:]).share_in(sample(coarse[:20_000])) == 0
    assert sample(coarse[:10_000]).share_in(sample(coarse[:20_000])) == 1
