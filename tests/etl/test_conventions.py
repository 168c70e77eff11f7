"""No odd cell changes how the others are read."""

import datetime

import pandas as pd
import pytest

from tests.support import read, write
from transforms import DataError

NUMBER, WHEN = {"x": "number"}, {"x": "datetime"}


def column(path, cells, delimiter=","):
    return write(path, f"x{delimiter}n\n" + "".join(f'"{cell}"{delimiter}1\n' for cell in cells))


def days(table):
    return [text[:10] for text in table.values["x"]]


@pytest.mark.parametrize("batch_bytes", [500, 2**24])
@pytest.mark.parametrize("place", [0, 500, 1000])
@pytest.mark.parametrize(
    ("usual", "odd", "features", "option"),
    [
        ("4,500", ["4,50"], NUMBER, "decimal"),
        ("4,500", ["4.5", "7.25"], NUMBER, "decimal"),
        ("1.234", ["2,5"], NUMBER, "decimal"),
        ("03/04/2024", ["13/01/2024"], WHEN, "format"),
        ("03.04.2024", ["01.13.2024"], WHEN, "format"),
        ("24/03/15", ["24/03/98"], WHEN, "format"),
    ],
)
def test_what_could_be_typos_settles_nothing(tmp_path, usual, odd, features, option, place, batch_bytes):
    path = column(tmp_path / "a.csv", [usual] * place + odd + [usual] * (1000 - place))
    with pytest.raises(DataError, match=f"`{option}"):
        read(path, features, batch_bytes)


def test_an_odd_cell_among_values_that_settle_the_matter_is_rejected_alone(tmp_path):
    table = read(column(tmp_path / "a.csv", ["4,50", *["4,500"] * 900, *["1,200.5"] * 100]), NUMBER)
    assert (set(table.values["x"]), list(table.faults)) == ({4500, 1200.5}, [2])


def test_an_odd_cell_in_one_file_settles_nothing_for_another(tmp_path):
    column(tmp_path / "1.csv", ["7"] * 100 + ["4,50"])
    column(tmp_path / "2.csv", ["4,500"] * 100)
    with pytest.raises(DataError, match=r"2\.csv.*`decimal"):
        read(tmp_path / "*.csv", NUMBER)


def test_a_file_follows_only_those_with_its_delimiter(tmp_path):
    column(tmp_path / "1.csv", ["1,25"] * 9, ";")
    column(tmp_path / "2.csv", ["1.125"])
    column(tmp_path / "3.csv", ["1.125"], ";")
    assert read(tmp_path / "*.csv", NUMBER).values["x"][-3:] == [1.25, 1.125, 1125]


def test_many_values_against_a_convention_stop_the_run(tmp_path):
    path = column(tmp_path / "a.csv", ["13/01/2024"] * 70 + ["01/02/2024", "01/13/2024"] * 15)
    with pytest.raises(DataError, match=r"(?s)15 of 100 rows are not written as the others.*row 73, '01/13/2024'"):
        read(path, WHEN)


def test_the_source_may_state_the_order_of_dates(tmp_path):
    path = column(tmp_path / "a.csv", ["03/04/24"])
    assert [days(read(path, WHEN, date_order=order)) for order in ("dmy", "mdy")] == [["2024-04-03"], ["2024-03-04"]]


def test_one_number_among_letters_leaves_them_yes_and_no(tmp_path):
    assert read(column(tmp_path / "a.csv", ["Y", "n"] * 50 + ["2"]), NUMBER).values["x"] == [1, 0] * 50 + [2]


@pytest.mark.parametrize("mark", "/-.")
def test_a_year_of_two_digits_may_come_first(tmp_path, mark):
    path = column(tmp_path / "a.csv", [day.replace("/", mark) for day in ("24/03/15", "24/03/16", "24/04/02")])
    with pytest.raises(DataError, match=r"row 2: .* could have the year first or last.*`format`"):
        read(path, WHEN)
    stated = {"x": {"type": "datetime", "format": "%y/%m/%d".replace("/", mark)}}
    assert days(read(path, stated)) == ["2024-03-15", "2024-03-16", "2024-04-02"]


@pytest.mark.parametrize("format_", ["%-m/%-d/%y", "%m/%d/%y", "%-d/%-m/%y", "%d-%b-%y"])
def test_years_of_two_digits_are_read_where_the_dates_allow_one_order(tmp_path, format_):
    dates = pd.date_range("2023-01-01", "2024-12-31")
    assert days(read(column(tmp_path / "a.csv", dates.strftime(format_)), WHEN)) == list(dates.strftime("%F"))


@pytest.mark.parametrize(
    ("written", "options"), [("%m/%d/%y", {}), ("%d-%b-%y", {}), ("%m/%d/%y", {"format": "%m/%d/%y"})]
)
def test_birth_dates_need_their_century(tmp_path, written, options):
    born = [datetime.date(year, 3, 25) for year in range(1950, 2005)]
    path = column(tmp_path / "a.csv", [day.strftime(written) for day in born])
    with pytest.raises(DataError, match=r"row 2: .* could be in this century or the last.*`earliest_year`"):
        read(path, {"x": {"type": "datetime", **options}})
    assert days(read(path, {"x": {"type": "datetime", "earliest_year": 1930, **options}})) == list(map(str, born))


def test_a_time_with_a_zone_among_local_ones_needs_their_zone(tmp_path):
    path = column(tmp_path / "a.csv", ["2024-01-05 08:00"] * 99 + ["2024-01-05 08:00-05:00"])
    assert "`timezone`" in read(path, WHEN).faults[101].reason
    assert not read(path, {"x": {"type": "datetime", "timezone": "America/New_York"}}).faults


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (
            ["$1,000.00", "-$2.50", "$-3.00", "($4.00)", " $ (5.00) ", " $ -   ", "0", "7", "N/A"],
            [1000, -2.5, -3, -4, -5, 0, 0, 7, None],
        ),
        (["1.234,50 €", "-2,50\u00a0€", "3€", "€ 4,25"], [1234.5, -2.5, 3, 4.25]),
        (["R$ 1,50", "R$ 2,75"], [1.5, 2.75]),
        (["CHF 1'200.50", "12.00 CHF"], [1200.5, 12]),
        (["50%", "-0.5 %", "(12%)", "0", ""], [50, -0.5, -12, 0, None]),
    ],
)
def test_money_and_percentages(tmp_path, cells, meant):
    table = read(column(tmp_path / "a.csv", cells), NUMBER)
    assert (table.values["x"], table.faults) == (meant, {})


@pytest.mark.parametrize(("usual", "odd"), [("$5", "€5"), ("5", "$5"), ("5%", "0.5"), ("5%", "$5"), ("$5", "$5k")])
def test_a_value_with_another_sign_is_rejected(tmp_path, usual, odd):
    table = read(column(tmp_path / "a.csv", [odd, *[usual] * 20]), NUMBER)
    assert (set(table.values["x"]), list(table.faults)) == ({5}, [2])


def test_a_sign_holds_for_all_files_and_is_found_below_empty_cells(tmp_path):
    column(tmp_path / "1.csv", [""])
    column(tmp_path / "2.csv", ["$5"] * 20)
    assert read(tmp_path / "*.csv", NUMBER).values["x"] == [None, *[5] * 20]
    column(tmp_path / "3.csv", ["£5"] * 10)
    with pytest.raises(DataError, match=r"(?s)3\.csv: 10 of 10 rows.*another sign"):
        read(tmp_path / "*.csv", NUMBER)


@pytest.mark.parametrize("cell", ["$1,250", "$1.250"])
def test_money_with_three_digits_after_its_mark_is_open(tmp_path, cell):
    with pytest.raises(DataError, match="`decimal"):
        read(column(tmp_path / "a.csv", [cell] * 5), NUMBER)
