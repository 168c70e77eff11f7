"""Many classes cost no more memory than a few."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import etl
import transforms
from trainer.feeding.dataset import large_batches
from transforms.artifacts.prepared import Prepared
from transforms.heads.curves import Curves


def test_a_batch_has_fewer_rows_where_each_has_many_probabilities(tmp_path):
    data = {"x": np.arange(20_000.0), "y": [f"class {number}" for number in range(20_000)]}
    job = transforms.Job(source={"data": data}, features={"x": "number"}, heads={"y": "multiclass"}, split={"train": 1})
    etl.prepare(job, tmp_path)
    rows = [len(batch["x"]) for batch in large_batches(Prepared(tmp_path), "train", 16_384)]
    assert sum(rows) == 20_000
    assert max(rows) * 20_000 * 4 <= 2**24


@pytest.mark.parametrize(("limit", "error"), [(2**21, 1e-12), (1, 2e-3)])
def test_the_mean_area_of_all_classes_is_scikit_learns(monkeypatch, limit, error):
    monkeypatch.setattr("transforms.heads.curves._MAX_DISTINCT_SCORES", limit)
    rng = np.random.default_rng(0)
    chances = rng.random((3000, 30)).round(3).astype(np.float32) ** 4
    true = (rng.random(chances.shape) < chances) & (np.arange(30) != 7)
    curves = Curves(30)
    for rows in np.array_split(np.arange(3000), [0, 1, 700, 2000]):
        curves.add(true[rows], chances[rows])
    expected = roc_auc_score(np.delete(true, 7, axis=1), np.delete(chances, 7, axis=1))
    assert curves.cuts().mean_area() == pytest.approx(expected, abs=error)
    expected = average_precision_score(np.delete(true, 7, axis=1), np.delete(chances, 7, axis=1))
    assert curves.cuts().average_precision() == pytest.approx(expected, abs=20 * error)
