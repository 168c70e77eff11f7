"""A row of totals is told by its sums, and not by its label alone."""

import numpy as np
import pandas as pd
import pytest

from etl.formats import totals
from etl.read.ledger import Rejections
from tests.support import read, write

FEATURES = {"shop": "category", "sales": "number"}


@pytest.fixture
def sales():
    rng = np.random.default_rng(0)
    regions = np.repeat(["North", "South", "East", "West"], [20, 1, 30, 9])
    amounts = {"sales": rng.uniform(10, 5000, 60).round(2), "visits": rng.integers(1, 90, 60)}
    return pd.DataFrame({"region": regions, "shop": [f"shop {number}" for number in range(60)], **amounts})


def with_totals(frame, label, above=False):
    def summed(rows, labels):
        parts = [rows[0], pd.DataFrame([labels | rows[1][["sales", "visits"]].sum().round(2).to_dict()])]
        return pd.concat(parts[::-1] if above else parts)[frame.columns]

    groups = [summed((rows, rows), label(region)) for region, rows in frame.groupby("region", sort=False)]
    return summed((pd.concat(groups), frame), {"region": "Grand Total"})


LABELS = {
    "first cell": lambda region: {"region": "Subtotal"},
    "second cell": lambda region: {"region": region, "shop": "Sub-total:"},
    "as Excel": lambda region: {"region": f"{region} Total"},
    "before the name": lambda region: {"region": f"TOTAL {region}"},
    "German": lambda region: {"region": "Zwischensumme"},
}


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", LABELS.values(), ids=LABELS)
def test_subtotals_and_totals_are_set_aside(tmp_path, sales, label, above):
    with_totals(sales, label, above).to_csv(path := tmp_path / "a.csv", index=False)
    table = read(path, FEATURES, batch_bytes=300, in_spans=True)
    assert table.values == sales[["shop", "sales"]].to_dict("list")
    assert [fault.reason for fault in table.faults.values()] == [totals.REASON] * 5


def test_in_a_sheet_or_with_decimal_commas_and_where_the_job_reads_no_sum(tmp_path, sales):
    report = with_totals(sales, LABELS["as Excel"])
    report.to_excel(tmp_path / "a.xlsx", index=False)
    report.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    for name in ("a.xlsx", "a.csv"):
        assert read(tmp_path / name, {"shop": "category"}).values["shop"] == list(sales["shop"])


def test_a_total_may_have_money_means_and_ratios(tmp_path):
    rows = 'name,year,paid,rate,share\nTotal Wine,2024,"$1,000.10",2,7%\nb,2024,($20.00),4,9%\nTotal,2024,$980,3,8.5%\n'
    assert list(read(write(tmp_path / "a.csv", rows), {"name": "category"}).faults) == [4]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_row_that_is_no_sum_is_kept_whatever_it_is_called(tmp_path, name):
    frame = pd.DataFrame({"shop": ["Shell", "Subtotal", "Esso", "Total"], "sales": [120, 3, 80, 7]})
    (frame.to_csv if name == "a.csv" else frame.to_excel)(tmp_path / name, index=False)
    assert read(tmp_path / name, FEATURES).values == frame.to_dict("list")


@pytest.mark.parametrize("seed", range(5))
def test_a_frequent_category_called_total_loses_no_row_by_chance(tmp_path, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"shop": rng.choice(["partial", "total"], 300), "sales": rng.integers(0, 2, 300)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert not read(tmp_path / "a.csv", FEATURES).faults


def test_totals_do_not_count_towards_max_rejected():
    rejections = Rejections()
    rejections.counts[totals.REASON] = 5
    rejections.refuse_if_too_many(20, allowed=0)
