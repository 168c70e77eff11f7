import numpy as np
import pandas as pd
import pytest

import etl
import transforms
from tests.support import Run, prepare_frame, write

ID = {"id": {"type": "number", "scale": "none"}}


def ids_by_split(run):
    return {split: set(run.records(split)["id"].astype(int)) for split in run.manifest["splits"]}


def prepare_ids(path, out, **sections):
    return Run(out, etl.prepare(transforms.Job(source={"path": path}, features=ID, **sections), out))


def lines(ids, ending="\n"):
    return ending.join(["id", *map(str, ids), ""])


def test_a_rows_split_survives_a_move_other_line_ends_added_files_and_appended_rows(tmp_path):
    write(tmp_path / "old/a.csv", lines(range(2000)))
    before = ids_by_split(prepare_ids(tmp_path / "old/*.csv", tmp_path / "out"))
    assert [len(ids) / 2000 for ids in before.values()] == pytest.approx([0.8, 0.1, 0.1], abs=0.03)

    write(tmp_path / "new/0.csv", lines(range(5000, 7000)))
    write(tmp_path / "new/a.csv", lines(range(2500), "\r\n"))
    after = ids_by_split(prepare_ids(tmp_path / "new/*.csv", tmp_path / "out"))
    assert {split: {row for row in ids if row < 2000} for split, ids in after.items()} == before
    assert {row - 5000 for row in after["test"] if row >= 5000} != before["test"]


def test_files_given_by_split_keep_their_rows_and_a_tenth_of_train_is_held_out(tmp_path):
    paths = {"train": write(tmp_path / "a.csv", lines(range(2000))), "test": write(tmp_path / "b.csv", lines([-1, -2]))}
    run = prepare_ids(paths, tmp_path / "out")
    found = ids_by_split(run)
    assert found["test"] == {-1, -2}
    assert len(found["validation"]) == pytest.approx(200, abs=45)
    assert run.manifest["features"]["id"]["mean"] == pytest.approx(np.mean(list(found["train"])), rel=1e-14)


def test_a_group_stays_in_one_split_however_it_is_spelled(tmp_path):
    groups = np.arange(3000) % 300
    spelled = [("{}", "{}.0", " {} ")[row // 1000].format(group) for row, group in enumerate(groups)]
    run = prepare_frame(tmp_path, pd.DataFrame({"user": spelled}), {}, split={"by": "user"})
    members = [set(groups[list(ids)]) for ids in ids_by_split(run).values()]
    assert sum(map(len, members)) == 300
    assert [len(group) / 300 for group in members] == pytest.approx([0.8, 0.1, 0.1], abs=0.06)


def test_a_split_by_time_is_in_order_and_within_a_hundredth_of_the_shares(tmp_path):
    hours = np.random.default_rng(0).integers(0, 2000, 6000)
    when = (pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")).strftime("%d/%m/%Y %H:%M").to_numpy()
    when[5] = ""
    split = {"train": 0.6, "validation": 0.25, "test": 0.15, "order_by": "when"}
    run = prepare_frame(tmp_path, pd.DataFrame({"when": when}), {}, split=split)
    train, validation, test = (hours[list(ids)] for ids in ids_by_split(run).values())
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert [len(part) / 6000 for part in (train, validation, test)] == pytest.approx([0.6, 0.25, 0.15], abs=0.01)
    assert [(entry["row"], entry["field"]) for entry in run.rejected()] == [(7, "when")]


def test_an_empty_split_is_reported_and_left_out(tmp_path):
    run = prepare_frame(tmp_path, pd.DataFrame({"t": [1, 1, 1]}), {}, split={"order_by": "t"})
    assert list(run.manifest["splits"]) == ["train"]
    assert "the test split is empty, so the run goes on without it" in run.manifest["notes"]
