import datetime
import gzip
import re
import zipfile

import openpyxl
import pytest

from tests.support import read, write
from transforms import DataError

FEATURES = {"name": "category", "price": "number"}
ROWS = [["name", "price"], ["Zoë", 1.234], [7, 8]]
EXPECTED = {"name": ["Zoë", "7"], "price": [1.234, 8.0]}


def workbook(path, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    if change:
        change(book)
    book.save(path)
    return path


def test_the_sheet_and_the_header_are_found_and_recorded(tmp_path):
    rows = [["Prices"], [], [None, " Name ", "note", "PRICE"], [None, "Zoë", None, 1.234], [], [None, 7, "x", "8"]]
    path = workbook(tmp_path / "a.XLSX", Cover=[["Read me"]], Data=rows, Empty=[])
    table = read(path, FEATURES)
    assert (table.values, table.lines, table.detected) == (EXPECTED, [4, 6], {"sheet": "Data", "skip": 2})
    assert read(write(tmp_path / "a.xlsx.gz", gzip.compress(path.read_bytes())), FEATURES).values == EXPECTED
    assert read(workbook(path, Data=ROWS[1:]), FEATURES, columns=ROWS[0]).values == EXPECTED


def test_two_sheets_that_fit_are_not_chosen_between_unless_one_is_hidden(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Old=[ROWS[0], ["x", 0]], New=ROWS)
    with pytest.raises(DataError, match=r"the sheets 'Old', 'New' all have.*`sheet`"):
        read(path, FEATURES)
    with pytest.raises(DataError, match=r"has no sheet 'Neww'\. Did you mean 'New'"):
        read(path, FEATURES, sheet="Neww")
    assert read(path, FEATURES, sheet="New").values == EXPECTED
    workbook(path, lambda book: setattr(book["Old"], "sheet_state", "hidden"), New=ROWS, Old=[ROWS[0], ["x", 0]])
    assert read(path, FEATURES).values == EXPECTED


def test_dates_truth_values_and_numbers_beside_texts_with_a_decimal_comma(tmp_path):
    rows = [
        ["when", "price", "sold"],
        [datetime.date(2024, 3, 4), 1.234, True],
        [datetime.datetime(2024, 3, 4, 9, 5), "2,5", False],
        ["25/03/2024", "1.000,5", "yes"],
    ]
    table = read(workbook(tmp_path / "a.xlsx", Data=rows), {"when": "datetime", "price": "number", "sold": "number"})
    assert [text[:16] for text in table.values["when"]] == ["2024-03-04 00:00", "2024-03-04 09:05", "2024-03-25 00:00"]
    assert (table.values["price"], table.values["sold"]) == ([1.234, 2.5, 1000.5], [1, 0, 1])


def test_merged_cells_errors_and_formulas_that_were_never_calculated(tmp_path):
    rows = [ROWS[0], ["a", 1], [None, 2], [None, None], [None, "#N/A"], ["#REF!", 5], ["c", "=B2*2"]]
    table = read(workbook(tmp_path / "a.xlsx", lambda book: book["Data"].merge_cells("A2:A4"), Data=rows), FEATURES)
    assert table.values == {"name": ["a", "a", "a", ""], "price": [1, 2, None, None]}
    assert {line: fault.value for line, fault in table.faults.items()} == {6: "A6: #REF!", 7: "B7"}


def test_a_row_of_formulas_alone_is_rejected_and_not_passed_over(tmp_path):
    assert list(read(workbook(tmp_path / "a.xlsx", Data=[*ROWS, ["=A2", "=B2"]]), FEATURES).faults) == [4]


def test_a_last_row_of_totals_is_set_aside(tmp_path):
    table = read(workbook(tmp_path / "a.xlsx", Data=[*ROWS, [], ["Total", 9.234]]), FEATURES)
    assert (table.values, list(table.faults)) == (EXPECTED, [5])


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


def test_a_wrong_stated_size_loses_no_row_and_a_damaged_workbook_is_named(tmp_path):
    path = rewritten(workbook(tmp_path / "a.xlsx", Data=ROWS), b'ref="A1:B3"', b'ref="A1:A1"')
    assert read(path, FEATURES).values == EXPECTED
    with pytest.raises(DataError, match="goes on past row 1,048,576"):
        read(rewritten(path, b'<row r="3"', b'<row r="99999999999"'), FEATURES)
    with pytest.raises(DataError, match=r"a\.xlsx cannot be read as a workbook"):
        read(rewritten(path, b"</row>", b"</r>"), FEATURES)
    with pytest.raises(DataError, match=r"an older \.xls one"):
        read(write(tmp_path / "b.xls", b"\xd0\xcf\x11\xe0" + bytes(100)), FEATURES)


def test_a_formulas_zero_is_a_result_unless_the_workbook_awaits_calculation(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[*ROWS, ["c", "=B2*2"]])
    with zipfile.ZipFile(path) as archive:
        empty = re.search(rb"<v ?/>|<v></v>", archive.read("xl/worksheets/sheet1.xml"))[0]
    assert list(read(rewritten(path, empty, b"<v>0</v>"), FEATURES).faults) == [4]
    assert read(rewritten(path, b' fullCalcOnLoad="1"', b""), FEATURES).values["price"] == [1.234, 8, 0]


def test_a_carriage_return_is_read_as_excel_escapes_it(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Data=[ROWS[0], ["a_x000D_\nb", 1]])
    assert read(path, FEATURES).values["name"] == ["a\r\nb"]
