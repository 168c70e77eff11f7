import numpy as np
import pytest
from sklearn import metrics

import transforms
from transforms.heads.scores import YesOrNo
from transforms.heads.thresholds import Goal, ThresholdSearch


def labels(classes, seed=0, rows=2000):
    rng = np.random.default_rng(seed)
    chance = (rng.random((rows, classes)) ** 3).round(3).astype(np.float32)
    return rng.random(chance.shape) < 0.8 * chance, chance, rng.integers(0, 4, rows).astype(float)


def chosen(goal, true, chance, weight):
    search = ThresholdSearch()
    for rows in np.array_split(np.arange(len(true)), 3):
        search.add(YesOrNo(true[rows], chance[rows], chance[rows] > 0.5, weight[rows], 0.0))
    return search.meeting(goal, "heads.y.threshold")


@pytest.mark.parametrize("classes", [1, 3])
@pytest.mark.parametrize("goal", [Goal(precision=0.55), Goal(recall=0.9), Goal(recall=1), "f1"], ids=str)
def test_a_threshold_meets_its_goal_as_well_as_any_on_scikit_learns_curve(goal, classes):
    true, chance, weight = labels(classes)
    threshold = chosen(goal, true, chance, weight)
    true, chance, weight = true.ravel(), chance.ravel(), weight.repeat(classes)
    precisions, recalls, _ = metrics.precision_recall_curve(true, chance, sample_weight=weight)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        true, chance > np.float32(threshold), average="binary", sample_weight=weight
    )
    if goal == "f1":
        assert f1 == pytest.approx(np.max(2 * precisions * recalls / np.maximum(precisions + recalls, 1e-9)))
    elif goal.precision:
        assert precision >= goal.precision and recall == pytest.approx(recalls[precisions >= goal.precision].max())
    else:
        assert recall >= goal.recall and precision == pytest.approx(precisions[recalls >= goal.recall].max())
    assert np.abs(chance[weight > 0] - threshold).min() > 2e-4


def test_a_precision_out_of_reach_names_one_that_can_be_asked_for():
    true, chance, weight = labels(1)
    true[chance.argmax()], weight[chance.argmax()] = True, 1  # one row alone would give a precision of 1
    with pytest.raises(
        transforms.DataError, match=r"heads.y.threshold: no threshold gives a precision of 0.99"
    ) as told:
        chosen(Goal(precision=0.99), true, chance, weight)
    best = float(str(told.value).split("best gives a precision of ")[1].split()[0])
    guessed = chance > chosen(Goal(precision=best), true, chance, weight)
    assert 0.7 < best <= metrics.precision_score(true, guessed, sample_weight=weight) < best + 0.001


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ({"threshold": 1.5}, "heads.y.threshold: '1.5' is no threshold"),
        ({"threshold": "F1"}, "is no threshold"),
        ({"threshold": {"precision": 0.7, "recall": 0.7}}, "is no threshold"),
        ({"threshold": {"accuracy": 0.7}}, "is no threshold"),
        ({"type": "multiclass", "threshold": 0.3}, "heads.y.threshold: unknown key"),
        ({"bins": [1, 2]}, "heads.y.bins: a binary head has one edge"),
        ({"bins": 15, "positive": "late"}, r"heads.y.positive: with `bins`, the classes are '\[-inf, 15\)'"),
    ],
)
def test_a_wrong_decision_is_refused_with_the_job(head, message):
    with pytest.raises(transforms.JobError, match=message):
        transforms.Job(source={"path": "t.csv"}, features={"x": "number"}, heads={"y": {"type": "binary"} | head})
