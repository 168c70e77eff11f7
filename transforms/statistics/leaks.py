"""Measures how far one column gives a label away."""

import numpy as np

LIKELY_LEAK = 0.95
_FEWEST_PAIRS = 30


def leak(values: np.ndarray, labels: np.ndarray, *, is_category: bool, is_class: bool) -> float:
    """From 0 to 1: how much more alike the labels of rows with neighbouring values are than those of any two rows.

    Both are numbers, with ids for categories and classes. A NaN value is a value of its own; a NaN label is left out.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(labels)))
    rows = rows[np.argsort(values[rows], kind="stable")]
    values = np.nan_to_num(values[rows].astype(np.float64), nan=np.inf)
    _, ids, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    are_neighbours = values[1:] == values[:-1] if is_category else np.ones(max(len(rows) - 1, 0), bool)
    if len(counts) < 2 or are_neighbours.sum() < max(_FEWEST_PAIRS, len(rows) / 2):
        return 0.0
    if is_class:
        by_chance = (1 - np.square(counts / len(rows)).sum()) * are_neighbours.sum()
        if by_chance < _FEWEST_PAIRS / 3:
            return 0.0
        # Even a perfect order has a border between each class and the next.
        borders = 0 if is_category else min(len(counts) - 1, by_chance / 4)
        unexplained = ((ids[1:] != ids[:-1])[are_neighbours].sum() - borders) / (by_chance - borders)
    else:
        ranks = (np.cumsum(counts) - counts / 2)[ids]
        unexplained = np.square(np.diff(ranks))[are_neighbours].mean() / (2 * ranks.var())
    return float(np.clip(1 - unexplained, 0, 1))
