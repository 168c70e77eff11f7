import collections
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from transforms.statistics.counting import Counts
from transforms.statistics.quantiles import Quantiles
from transforms.statistics.summaries import Moments, merge, spilled


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    centre=st.sampled_from([0, 1.7e9, -1e15, 1e-200, 1e200]),
    spread=st.sampled_from([1, 1e-3, 1e-12, 1e-210, 1e190]),
    cuts=st.lists(st.integers(0, 200), max_size=6),
)
def test_moments_are_exact_for_any_division_into_batches_and_any_order(centre, spread, cuts):
    values = centre + spread * np.random.default_rng(0).standard_normal(200)
    values[:3] = np.nan, np.inf, -np.inf
    parts = [Moments.of(part[:, None]) for part in np.split(values, sorted(cuts))]
    found, finite = merge(parts).describe(), values[3:].tolist()
    assert found["std"] == pytest.approx(statistics.pstdev(finite), rel=1e-12, abs=0)
    assert abs(found["mean"] - statistics.mean(finite)) <= 1e-14 * max(abs(centre), spread)
    assert (found["min"], found["max"], found["missing"]) == (min(finite), max(finite), 3)
    assert merge(parts[::-1]).describe() == found


_RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(100_000.0),
        _RANDOM.standard_cauchy(100_000),
        np.append(1e9 + _RANDOM.standard_normal(100_000), [-1e30, 0, np.nan]),
        np.where(_RANDOM.random(100_000) < 0.3, -0.0, _RANDOM.lognormal(0, 5, 100_000)),
    ],
)
def test_quantiles_are_close_and_the_same_for_any_division_into_batches_and_any_order(values):
    ordered = Quantiles.of(values, 4000).sorted()
    shares, exact = np.linspace(0.02, 0.98, 25), np.sort(values[np.isfinite(values)])
    found = np.quantile(ordered, shares, method="nearest")
    below, through = (np.searchsorted(exact, found, side) / len(exact) for side in ("left", "right"))
    assert np.all((below - 0.002 <= shares) & (shares <= through + 0.002))
    parts = [Quantiles.of(part, 4000) for part in np.array_split(_RANDOM.permutation(values), [0, 10, 500, 60_000])]
    np.testing.assert_array_equal(merge([parts[3], merge(parts[2::-1]), parts[4]]).sorted(), ordered)


def test_quantiles_of_few_values_are_exact():
    values = _RANDOM.standard_normal(300).round(1)
    np.testing.assert_array_equal(merge([Quantiles.of(p, 300) for p in np.split(values, 3)]).sorted(), np.sort(values))


def test_counts_rank_by_frequency_and_then_by_value():
    texts = np.random.default_rng(0).choice(["", "a", "b", "é", *map(str, range(300))], 3000)
    parts = [np.unique(part, return_counts=True) for part in np.split(texts, 100)]
    ranking = merge([Counts.of(np.char.encode(names, "utf-8").astype(object), n) for names, n in parts]).ranked()
    expected = collections.Counter(texts.tolist())
    assert ranking.missing == expected.pop("")
    assert list(ranking.counts.items()) == sorted(expected.items(), key=lambda item: (-item[1], item[0]))


@pytest.mark.parametrize(("limit", "min_count"), [(None, 1), (50, 1), (700, 2), (0, 1)])
def test_counts_that_went_to_disk_are_exact(tmp_path, monkeypatch, limit, min_count):
    monkeypatch.setattr("transforms.statistics.counting._HELD_BYTES", 8000)
    monkeypatch.setattr("transforms.statistics.counting._RANKED_BYTES", 20_000)
    texts = np.random.default_rng(0).choice(["", *map(str, range(3000))], 6000).astype("S")
    held = []
    for part in np.split(texts, 20):
        names, counts = np.unique(part, return_counts=True)
        held = [spilled(merge([*held, (Counts.of(names.astype(object), counts), 1)]), str(tmp_path))]
    ((counts, batches),), expected = held, collections.Counter(texts.astype(str).tolist())
    assert (batches, len(counts.files) > 5) == (20, True)
    ranking = counts.ranked(limit, min_count)
    assert (ranking.missing, ranking.distinct) == (expected.pop("", 0), len(expected))
    ranked = sorted((item for item in expected.items() if item[1] >= min_count), key=lambda item: (-item[1], item[0]))
    assert list(ranking.counts.items()) == ranked[:limit]
