"""scikit-learn's gradient-boosted trees, on the same rows and the same features as the default model."""

from typing import Any

import numpy as np
from sklearn import ensemble, metrics

import trainer
from transforms.artifacts.prepared import Prepared

_MOST_CATEGORIES = 255


def tree_score(prepared: Prepared, name: str, metric: str, split: str) -> float:
    """Like the model, they stop early by the validation split."""
    head: Any = prepared.job.heads[name]
    (train, labels, is_category), validation, (rows, truth, _) = (
        _table(prepared, name, each) for each in ("train", "validation", split)
    )
    settings: dict[str, Any] = {"max_iter": 2000, "early_stopping": True, "n_iter_no_change": 30, "learning_rate": 0.05}
    settings |= {"categorical_features": is_category, "random_state": 0}
    if head.type == "regression":
        loss = "absolute_error" if head.loss == "mae" else "squared_error"
        trees = ensemble.HistGradientBoostingRegressor(loss=loss, **settings)
    else:
        trees = ensemble.HistGradientBoostingClassifier(l2_regularization=1, **settings)
    known = np.isin(validation[1], labels) | (head.type == "regression")
    trees.fit(train, labels, X_val=validation[0][known], y_val=validation[1][known])
    if metric == "auc":
        return metrics.roc_auc_score(truth, trees.predict_proba(rows)[:, 1])
    if metric == "mae":
        return metrics.mean_absolute_error(truth, trees.predict(rows))
    return metrics.accuracy_score(truth, trees.predict(rows))


def _table(prepared: Prepared, name: str, split: str) -> tuple[np.ndarray, np.ndarray, list[bool]]:
    """The labelled rows, their labels, and which columns are categories."""
    ((inputs, labels, weights),) = trainer.load_dataset(prepared.out, split, prepared.examples(split), shuffle=False)
    head: Any = prepared.job.heads[name]
    label = head.in_own_units(labels[name], prepared.stats(head)) if head.type == "regression" else labels[name]
    columns = [column for values in inputs.values() for column in values.numpy().reshape(len(values), -1).T]
    is_category = [column.dtype.kind == "i" for column in columns]
    table = np.column_stack(columns)
    table = np.where(is_category, np.minimum(table, _MOST_CATEGORIES - 1), table)
    labelled = weights[name].numpy() > 0
    return table[labelled], label.numpy().ravel()[labelled], is_category
