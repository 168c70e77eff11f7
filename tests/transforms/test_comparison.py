import numpy as np
import pytest

from transforms.statistics.comparison import Comparison, usually_unseen
from transforms.statistics.leaks import LIKELY_LEAK, leak
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.profiles import Profile

NUMBERS = {
    "normal": lambda rng, n: rng.normal(170, 10, n),
    "centred": lambda rng, n: rng.normal(0, 1, n),
    "heavy tail": lambda rng, n: rng.lognormal(0, 2, n),
    "mostly zeros": lambda rng, n: np.where(rng.random(n) < 0.93, 0, rng.lognormal(8, 1, n).round()),
    "few values": lambda rng, n: rng.poisson(2, n).astype(float),
    "flag": lambda rng, n: (rng.random(n) < 0.3).astype(float),
    "with gaps": lambda rng, n: np.where(rng.random(n) < 0.4, np.nan, rng.uniform(5, 6, n)),
}


def number_findings(training, new):
    quantiles = np.nanquantile(training, np.linspace(0, 1, 33), method="nearest").tolist()
    axis = Axis.of_numbers("value", {"quantiles": quantiles, "min": quantiles[0], "max": quantiles[-1]})
    profiles = (Profile.of(Measures(np.isnan(values), values), axis) for values in (training, new))
    return Comparison(*profiles, axis, (), 1).findings()


def category_findings(training, new):
    values, counts = np.unique(training, return_counts=True)
    names = values[np.argsort(-counts, kind="stable")].tolist()
    ids = {name: index for index, name in enumerate(names)}
    then, now = (
        Profile.of(Measures.of_ids(np.array([ids.get(v, -1) for v in each.tolist()]), np.zeros(len(each), bool)), None)
        for each in (training, new)
    )
    return Comparison(then, now, None, names, 1, usually_unseen(then, counts)).findings()


@pytest.mark.parametrize("kind", NUMBERS)
def test_fresh_samples_of_any_size_raise_no_alarm(kind):
    rng, draw = np.random.default_rng(0), NUMBERS[kind]
    sizes = [(then, now) for then in (40, 300, 20_000) for now in (1, 5, 30, 1000, 50_000)]
    assert [size for size in sizes * 4 if number_findings(draw(rng, size[0]), draw(rng, size[1]))] == []


@pytest.mark.parametrize("kind", NUMBERS)
@pytest.mark.parametrize("factor", [1000, 1 / 100, 2.2, 1 / 1.609])
def test_another_unit_is_found(kind, factor):
    rng, draw = np.random.default_rng(0), NUMBERS[kind]
    (finding,) = number_findings(draw(rng, 30_000), factor * draw(rng, 20_000))
    if kind != "flag":
        assert finding.kind == "scale"
        assert {1000: "times as large", 2.2: "about 2.", 1 / 1.609: "1/1."}.get(
            factor, "of their size"
        ) in finding.message


def test_another_unit_shows_in_a_handful_of_rows_or_in_a_few_among_many():
    rng = np.random.default_rng(0)
    training, new = rng.normal(4200, 800, 300), rng.normal(4200, 800, 5000)
    assert number_findings(training, new[:5] / 1000)
    new[:500] /= 1000
    assert "10% of its values lie outside the training range" in number_findings(training, new)[0].message


def test_a_shift_too_small_to_matter_is_none_however_many_rows_show_it():
    rng = np.random.default_rng(0)
    assert not number_findings(rng.normal(0, 1, 300_000), rng.normal(0.05, 1, 300_000))
    assert number_findings(rng.normal(0, 1, 3000), rng.normal(0.5, 1, 3000))[0].kind == "shift"


@pytest.mark.parametrize("exponent", [1.05, 1.5, 3])
def test_a_long_tail_of_categories_raises_no_alarm(exponent):
    rng = np.random.default_rng(0)
    sizes = [(then, now) for then in (40, 300, 20_000) for now in (1, 5, 30, 1000, 20_000)]
    assert [size for size in sizes * 2 if category_findings(*(rng.zipf(exponent, n) for n in size))] == []


def test_new_categories_and_a_new_mix_are_found():
    rng = np.random.default_rng(0)
    training = rng.choice(list("abc"), 3000, p=[0.6, 0.3, 0.1])
    assert [f.kind for f in category_findings(training, rng.choice(list("abcz"), 200, p=[0.54, 0.27, 0.09, 0.1]))] == [
        "unseen"
    ]
    assert "'c' makes up 100%" in category_findings(training, np.array(["c"] * 12))[0].message
    assert category_findings(rng.integers(0, 200, 20_000), rng.integers(0, 100, 5000))[0].kind == "shift"


def test_one_channel_of_many_is_found():
    rng, axis = np.random.default_rng(0), Axis.around("mean")
    training, new = rng.standard_normal((2, 500, 4, 60)).astype(np.float32)

    def findings():
        profiles = (Profile.of(Measures.of_arrays(each, [4, 60]), axis) for each in (training, new))
        return Comparison(*profiles, axis, (), 1).findings()

    assert not findings()
    new[..., 17] += 0.6
    assert "element 17 of its last axis" in findings()[0].message


def test_a_column_gives_a_label_away_only_where_it_all_but_settles_it():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 2000))
    classes = np.digitize(x, [-1, 0.5]).astype(float)
    assert leak(x, classes, is_category=False, is_class=True) > LIKELY_LEAK
    assert leak(np.exp(-x), x, is_category=False, is_class=False) > LIKELY_LEAK
    assert leak(7 - classes, classes, is_category=True, is_class=True) == 1
    assert leak(np.where(x > 0, np.nan, noise), 1.0 * (x > 0), is_category=False, is_class=True) > LIKELY_LEAK
    # Rank correlation r leaves about r squared.
    assert leak(x + noise, x, is_category=False, is_class=False) == pytest.approx(0.48, abs=0.06)
    assert leak(np.arange(2000.0), classes, is_category=True, is_class=True) == 0
    assert leak(np.zeros(2000), np.sort(classes), is_category=False, is_class=True) < 0.1
