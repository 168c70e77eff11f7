"""Each feature, from a CSV file through the saved graph, against NumPy and pandas."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf

import trainer
from tests.support import prepare_frame
from transforms import DataError
from transforms.ops import cleaning

ROWS = 3000


def number(field, **options):
    return {"type": "number", "from": field, **options}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rng = np.random.default_rng(0)
    normal = rng.standard_normal(ROWS)
    moments = pd.to_datetime(rng.integers(-(10**9), 4 * 10**9, ROWS), unit="s", utc=True)
    frame = pd.DataFrame(
        {
            "large": 1.7e9 + normal,
            "epoch": 1_700_000_000 + rng.integers(0, 2000, ROWS),
            "tiny": 1e-30 * normal,
            "huge": 1e39 * (2 + normal),
            "gaps": rng.choice([1, 2, 6, np.nan, np.inf], ROWS),
            "constant": 5.0,
            "skewed": np.exp(3 * normal) * rng.choice([1, -1], ROWS),
            "zeros": np.where(rng.random(ROWS) < 0.9, 0, 1 + rng.random(ROWS)),
            "steps": rng.choice([-1, 0, 1], ROWS, p=[0.3, 0.4, 0.3]),
            "coded": rng.choice(["3", "-999", "-999.0", "none", "", "99"], ROWS),
            "a/b": rng.choice(["two\nlines", "cr\rhere", " light blue ", "light blue", "", "NA"], ROWS),
            "a_b": rng.choice(["8", "8.0", "007", "7"], ROWS),
            "letter": rng.choice(list("abcde"), ROWS, p=[0.5, 0.3, 0.18, 0.01, 0.01]),
            "list": rng.choice(["a|b", " b | c|", "", "c"], ROWS),
            "utc": moments.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "ms": moments.as_unit("ms").astype("int64"),
            "local": moments.tz_convert("America/New_York").strftime("%Y-%m-%d %H:%M:%S"),
        }
    )
    frame.loc[::50, "utc"] = ""
    new_york = {"type": "datetime", "timezone": "America/New_York"}
    features = dict.fromkeys(["large", "epoch", "tiny", "huge", "gaps", "constant"], "number") | {
        "gaps_minmax": number("gaps", scale="minmax"),
        "constant_minmax": number("constant", scale="minmax"),
        "epoch_minmax": number("epoch", scale="minmax"),
        "epoch_buckets": number("epoch", buckets=4),
        "gaps_buckets": number("gaps", buckets=3),
        "skewed": number("skewed", scale="log"),
        "ranks": number("skewed", scale="quantile"),
        "zeros": number("zeros", buckets=4),
        "steps": number("steps", buckets=10),
        "coded": number("coded", scale="none", replace={"none": 0, 99: 9}, default=1.5),
        "a/b": "category",
        "a_b": "category",
        "top": {"type": "category", "from": "letter", "max_size": 2},
        "common": {"type": "category", "from": "letter", "min_count": 100, "hash_buckets": 50},
        "hashed": {"type": "category", "from": "letter", "hash_buckets": 1000},
        "cross": {"type": "category", "from": ["letter", "a_b"]},
        "list": {"type": "category", "separator": "|"},
        "utc": new_york,
        "ms": new_york | {"unit": "ms"},
        "local": new_york,
    }
    run = prepare_frame(tmp_path_factory.mktemp("features"), frame, features, source={"missing": [-999]})
    run.train, run.stored = run.rows("train"), run.records("train")
    transform = trainer.load_transform(run.out)
    blank = {name: [""] if f["dtype"] == "string" else [np.nan] for name, f in run.manifest["fields"].items()}
    run.one = lambda **fields: {
        k: v.numpy()[0] for k, v in transform(blank | {k: [v] for k, v in fields.items()}).items()
    }
    return run


@pytest.mark.parametrize("name", ["large", "epoch", "tiny", "huge", "gaps"])
def test_standard_scaling_equals_numpys_in_float64_on_present_training_values(run, name):
    values = run.train[name].to_numpy(np.float64)
    finite, stats = np.isfinite(values), run.manifest["features"][name]
    mean, std = values[finite].mean(), values[finite].std()
    assert stats["mean"] == pytest.approx(mean, rel=1e-13, abs=0)
    assert stats["std"] == pytest.approx(std, rel=1e-9, abs=0)
    assert stats["missing"] == (~finite).sum()
    np.testing.assert_allclose(run.stored[name], np.where(finite, (values - mean) / std, 0), atol=2e-6)


def test_the_model_is_told_of_missing_values_where_training_has_any(run):
    (inputs, _, _), *_ = trainer.load_dataset(run.out, "train", ROWS, shuffle=False)
    np.testing.assert_array_equal(inputs["gaps_missing"], ~np.isfinite(run.train["gaps"]))
    assert "large_missing" not in inputs


def test_minmax_ignores_nan_and_infinity_and_keeps_large_values_apart(run):
    gaps, epoch = run.train["gaps"].replace(np.inf, np.nan), run.train["epoch"]
    np.testing.assert_allclose(run.stored["gaps_minmax"], (gaps.fillna(gaps.mean()) - 1) / 5, atol=1e-6)
    np.testing.assert_allclose(run.stored["epoch_minmax"], (epoch - epoch.min()) / np.ptp(epoch), atol=1e-6)


def test_a_constant_column_is_zero_whatever_comes_later(run):
    assert not run.stored["constant"].any()
    assert run.one(constant=1000.0)["constant"] == run.one(constant=1000.0)["constant_minmax"] == 0
    assert any("features.constant: every value" in note for note in run.manifest["notes"])


def test_log_and_quantile_scales(run):
    values = run.train["skewed"].to_numpy()
    np.testing.assert_allclose(
        run.stored["skewed"], scipy.stats.zscore(np.sign(values) * np.log1p(abs(values))), atol=1e-5
    )
    np.testing.assert_allclose(run.stored["ranks"], (scipy.stats.rankdata(values) - 1) / (len(values) - 1), atol=2e-3)
    assert run.manifest["features"]["skewed"]["mean"] == pytest.approx(values.mean())


def test_buckets_have_equal_counts_and_equal_values_share_one(run):
    np.testing.assert_allclose(np.bincount(run.stored["epoch_buckets"].astype(int)) / len(run.train), 0.25, atol=0.005)
    np.testing.assert_array_equal(run.stored["steps"], run.train["steps"] + 1)
    np.testing.assert_array_equal(run.stored["zeros"], run.train["zeros"] > 0)
    assert run.manifest["features"]["steps"]["buckets"] == 3
    assert run.one()["gaps_buckets"] == run.one(gaps=3.0)["gaps_buckets"] < run.one(gaps=6.0)["gaps_buckets"]


def test_replace_missing_and_default_hold_in_files_and_in_the_graph(run):
    meant = {"3": 3, "none": 0, "99": 9, "": 1.5, "-999": 1.5, "-999.0": 1.5}
    np.testing.assert_array_equal(run.stored["coded"], run.train["coded"].map(meant))
    assert [run.one(coded=value)["coded"] for value in (99.0, -999.0, np.nan)] == [9, 1.5, 1.5]


def ids_by_frequency(values, limit=None):
    counts = values[values != ""].value_counts()
    ranked = sorted(counts.index, key=lambda value: (-counts[value], value))[:limit]
    ids = {value: index for index, value in enumerate([*ranked, ""])}
    return values.map(lambda value: ids.get(value, len(ids)))


def test_each_column_has_its_own_vocabulary_in_which_odd_tokens_survive(run):
    np.testing.assert_array_equal(run.stored["a/b"], ids_by_frequency(run.train["a/b"].str.strip()))
    np.testing.assert_array_equal(run.stored["a_b"], ids_by_frequency(run.train["a_b"].replace("8.0", "8")))
    assert run.manifest["features"]["a/b"]["distinct"] == 4
    assert run.one(**{"a/b": "\u00a0light blue\t"})["a/b"] == run.one(a_b="8.00")["a_b"] == 0


def test_unseen_and_missing_have_ids_of_their_own_beyond_max_size(run):
    np.testing.assert_array_equal(run.stored["top"], ids_by_frequency(run.train["letter"], 2))
    assert [run.one(letter=value)["top"] for value in ("a", "b", "", "c", "never seen")] == [0, 1, 2, 3, 3]
    assert run.manifest["features"]["top"]["size"] == 4


def test_hash_buckets_take_what_the_vocabulary_leaves(run):
    letters = run.train["letter"].tolist()
    rare = 4 + tf.strings.to_hash_bucket_fast(letters, 50).numpy()
    np.testing.assert_array_equal(
        run.stored["common"], [{"a": 0, "b": 1, "c": 2}.get(x, r) for x, r in zip(letters, rare, strict=True)]
    )
    np.testing.assert_array_equal(run.stored["hashed"], 1 + tf.strings.to_hash_bucket_fast(letters, 1000))


def test_crosses_and_lists(run):
    pairs = run.train["letter"] + " " + run.train["a_b"].replace("8.0", "8")
    np.testing.assert_array_equal(run.stored["cross"], ids_by_frequency(pairs))
    items = {"a|b": ["a", "b"], " b | c|": ["b", "c"], "": [""], "c": ["c"]}
    flat = pd.Series([item for cell in run.train["list"] for item in items[cell]])
    assert [item for row in run.stored["list"] for item in row] == ids_by_frequency(flat).tolist()
    assert run.one(list="c|x|a")["list_mask"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["utc", "ms", "local"])
def test_calendar_parts_equal_pandas_in_the_stated_zone(run, name):
    present = (run.train["utc"] != "").to_numpy() | (name != "utc")
    clock = pd.DatetimeIndex(run.train["local"][present])
    day = (clock - clock.normalize()) / pd.Timedelta(days=1)
    shares = [
        day,
        (clock.dayofweek + day) / 7,
        (clock.day - 1 + day) / clock.days_in_month,
        (clock.dayofyear - 1 + day) / (365 + clock.is_leap_year),
    ]
    waves = [wave(2 * np.pi * np.asarray(share)) for share in shares for wave in (np.sin, np.cos)]
    expected = np.stack([scipy.stats.zscore(clock.astype("int64").to_numpy(float)), *waves], axis=1)
    np.testing.assert_allclose(run.stored[name][present], expected, atol=1e-5)
    assert not run.stored[name][~present].any()


def test_the_graph_reads_offsets_and_refuses_what_is_no_time(run):
    np.testing.assert_array_equal(run.one(utc="2024-03-01T05:30+05:30")["utc"], run.one(utc="2024-02-29 19:00")["utc"])
    for text in ("yesterday", "2023-02-29"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"features\.utc needs a time"):
            run.one(utc=text)


def test_a_field_that_is_left_out_is_an_error(run):
    with pytest.raises(ValueError, match="needs the field 'large'"):
        trainer.load_transform(run.out)({"id": [1.0]})


def test_unscaled_values_that_float32_cannot_hold_are_refused(tmp_path):
    with pytest.raises(DataError, match="float32 cannot hold"):
        prepare_frame(tmp_path, pd.DataFrame({"x": [1e39] * 20}), {"x": number("x", scale="none")})


def test_a_truth_value_is_found_however_a_format_spells_it():
    texts = tf.constant(["true", "TRUE", "false", "False", "FALSE", "yes"])
    assert cleaning.positions(["True", "false", "False"], texts).numpy().tolist() == [0, 0, 1, 2, 1, -1]
