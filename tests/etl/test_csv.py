import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import transforms
from tests.support import read, write
from transforms import DataError

FEATURES = {"name": "category", "price": "number"}
CLEAN = "name,price\nZoë,1234.5\nAl,7\n"
EXPECTED = {"name": ["Zoë", "Al"], "price": [1234.5, 7.0]}


def zipped(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("table.csv", content)
        archive.writestr("__MACOSX/._table.csv", "junk")
    return buffer.getvalue()


SPELLINGS = {
    "plain": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "aligned": "name    price\nZoë    1234.5  \n Al \t     7\n",
    "decomposed accent": CLEAN.replace("ë", "e\u0308"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal comma": "name;price\nZoë;1234,5\nAl;7\n",
    "thousands points": "name;price\nZoë;1.234,5\nAl;7\n",
    "thousands spaces": "name;price\nZoë;1\u00a0234,5\nAl;7\n",
    "thousands commas": 'name,price\nZoë,"1,234.5"\nAl,7\n',
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title rows": 'Prices, 5" and up\n\nExported today\n' + CLEAN,
    "blank rows": "name,price\n\nZoë,1234.5\n  \n,\nAl,7\n\n,\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty last column in rows only": "name,price\nZoë,1234.5,\nAl,7,\n",
    "header case and spaces": " NAME , Price\nZoë,1234.5\nAl,7\n",
    "other order": "price,note,name\n1234.5,x,Zoë\n7,y,Al\n",
    "all quoted": '"name","price"\n"Zoë","1234.5"\n"Al","7"\n',
    "space before quotes": 'price, name\n1234.5, "Zoë"\n 7 , "Al"\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_ordinary_spelling_gives_the_same_rows(tmp_path, content):
    table = read(write(tmp_path / "a [1].CSV", content), FEATURES)
    assert (table.values, table.faults) == (EXPECTED, {})


def test_what_was_detected_is_recorded_and_a_stated_option_wins(tmp_path):
    path = write(tmp_path / "a.csv", ("Title\nname;price\n" + "Zoë;1,5\n" * 2).encode("utf-16"))
    assert read(path, FEATURES).detected == {"encoding": "utf-16", "delimiter": ";", "skip": 1, "decimal": ","}
    write(path, "Title\nname;price\nZoë;1,5\n".encode("cp1252"))
    table = read(path, FEATURES, encoding="cp1251", delimiter=";", skip=1, decimal=",")
    assert (table.values["name"], table.detected) == (["Zoл"], {})


def test_a_number_that_serves_as_a_category_is_the_same_with_a_decimal_comma(tmp_path):
    table = read(write(tmp_path / "a.csv", "name;price\n0,25;1,5\na,b;2,5\n"), FEATURES)
    assert table.values["name"] == ["0.25", "a,b"]


def test_no_type_is_guessed(tmp_path):
    ids = ["007", "12345678901234567890", "12345678901234567891", "NA", "null"]
    rows = "".join(f"{name},{price}\n" for name, price in zip(ids, ["1", "NA", "?", "null", "1.5"], strict=True))
    assert read(write(tmp_path / "a.csv", "name,price\n" + rows), FEATURES).values == {
        "name": ids,
        "price": [1.0, None, None, None, 1.5],
    }


def test_a_line_break_in_quotes_stays_in_its_row_even_where_the_cell_counts_would_fit(tmp_path):
    table = read(write(tmp_path / "a.csv", 'a,b\np,"x\ny,w"\nq,z\n'), {"a": "category", "b": "category"})
    assert (table.values, table.lines) == ({"a": ["p", "q"], "b": ["x\ny,w", "z"]}, [2, 4])


def test_columns_bind_by_name_in_each_file_and_a_header_alone_adds_no_row(tmp_path):
    write(tmp_path / "1.csv", "name,price\n")
    write(tmp_path / "2.csv", "\ufeffname,price\nZoë,1234.5\n")
    write(tmp_path / "3.csv", "price,name\n7,Al\n")
    write(tmp_path / "_SUCCESS", "")
    write(tmp_path / ".2.csv.crc", "junk")
    assert read(tmp_path / "*", FEATURES).values == EXPECTED


def test_a_blank_line_in_a_single_column_is_a_missing_value(tmp_path):
    assert read(write(tmp_path / "a.csv", "x\n1\n\n3\n\n"), {"x": "number"}).values == {"x": [1.0, None, 3.0]}


def test_given_columns_name_a_file_with_no_header_and_skip_a_header_that_has_them(tmp_path):
    for content in (CLEAN, CLEAN.partition("\n")[2], '# a "note\n' + CLEAN.partition("\n")[2]):
        table = read(write(tmp_path / "a.csv", content), FEATURES, columns=["name", "price"], comment="#")
        assert (table.values, table.faults) == (EXPECTED, {})


def test_bad_rows_are_set_aside_with_the_line_that_an_editor_shows(tmp_path):
    lines = [
        "name,price",
        '"two\nlines",1',
        "",
        "short",
        "a,2,3",
        "b,cheap",
        '"open,4',
        'c 5" nail,5',
        "name,price",
        "d,6",
    ]
    path = write(tmp_path / "a.csv", "\n".join(lines) + "\né,7\nè,8\n")
    table = read(path, FEATURES)
    assert table.values["price"] == [1, 5, 6, 7, 8]
    assert table.lines == [2, 9, 11, 12, 13]
    assert {line: (fault.reason, fault.field) for line, fault in table.faults.items()} == {
        5: ("it has 1 cell, not 2", None),
        6: ("it has 3 cells, not 2", None),
        7: ("not a number", "price"),
        8: ("a quote is never closed", None),
        10: ("it repeats the header", None),
    }


def test_a_later_row_with_the_other_decimal_mark_is_rejected_not_misread(tmp_path):
    path = write(tmp_path / "a.csv", "name;price\n" + "a;1,5\n" * 50 + "b;2.5\nc;1.234\n")
    table = read(path, FEATURES, batch_bytes=64, in_spans=True)
    assert (set(table.values["price"]), list(table.faults)) == ({1.5, 1234}, [52])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('name,price\na,"1,234"\n', r"row 2: '1,234' in 'price' could have .* `decimal"),
        ("name;price\na;7\nb;1.234\n", r"row 3: '1.234' in 'price' could have .* `decimal"),
        ("name,price,price\na,1,2\n", "columns 2 and 3 are both 'price'"),
        ("name,prise\na,1\n", r"no column 'price', which features.price needs. Did you mean 'prise'\?\n.*'name'"),
        ("name,price\nПривет мир,1\n".encode("cp1251"), "`encoding`"),
        ("name,price\n", "has no rows"),
        ("", "has no rows"),
        (gzip.compress(CLEAN.encode() * 1000)[:-20], "a.csv cannot be read"),
        (b"PAR1\0\0", "not a text file"),
    ],
)
def test_what_cannot_be_read_for_certain_stops_with_the_cure(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.csv", content), FEATURES)


cells = st.text('ab ,;|\t"\n\r#é', max_size=6).map(lambda text: f"x{text}y")


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;|\t"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    comment=st.sampled_from([None, "#"]),
    cut=st.integers(1, 60),
)
def test_any_table_cut_at_any_byte_gives_the_rows_that_were_written(
    tmp_path_factory, rows, delimiter, ending, quoting, comment, cut
):
    def line(row):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, quoting=quoting).writerow(row)
        return text.getvalue().removesuffix("\r\n") + ending

    lines = [line(row) for row in [("p", "q"), *rows]]
    path = write(tmp_path_factory.getbasetemp() / "cut.csv", "".join(lines))
    table = read(path, {"p": "category", "q": "category"}, batch_bytes=cut, in_spans=True, comment=comment)
    assert list(zip(table.values["p"], table.values["q"], strict=True)) == rows
    assert table.lines == [len("".join(lines[:index]).splitlines()) + 1 for index in range(1, len(lines))]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    rows=st.lists(st.tuples(cells, st.integers(-(10**9), 10**9)), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;|\t"),
    marks=st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    above=st.sampled_from(["", "sep={}\n", "Prices of May\n\n"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    pack=st.sampled_from([bytes, gzip.compress, bz2.compress, zipped]),
    turned=st.booleans(),
    cut=st.integers(1, 60),
)
def test_any_dialect_gives_the_values_that_were_written(
    tmp_path_factory, rows, delimiter, marks, encoding, above, ending, pack, turned, cut
):
    written = str.maketrans({".": marks[0], ",": marks[1:]})
    lines = [(" Name", "PRICE"), *((name, f"{cents / 100:,.2f}".translate(written)) for name, cents in rows)]
    text = io.StringIO(newline="")
    text.write(above.format(delimiter).replace("\n", ending))
    writer = csv.writer(text, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_ALL)
    writer.writerows(line[::-1] if turned else line for line in lines)
    path = write(tmp_path_factory.getbasetemp() / "any.csv", pack(text.getvalue().rstrip().encode(encoding)))
    table = read(path, FEATURES, batch_bytes=cut, in_spans=True)
    assert list(zip(*table.values.values(), strict=True)) == [(name, cents / 100) for name, cents in rows]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(body=st.text('a1,," \n\n\r#', max_size=40), cut=st.integers(1, 20))
def test_malformed_text_is_read_the_same_wherever_it_is_cut(tmp_path_factory, body, cut):
    path = write(tmp_path_factory.getbasetemp() / "junk.csv", "p,q\n" + "a,b\n" * 30 + body)
    features = {"p": "category", "q": "category"}
    assert read(path, features, batch_bytes=cut, in_spans=True, comment="#") == read(path, features, comment="#")


def test_the_csv_spectrum_is_read_as_its_authors_say(shared):
    folder = shared / "data/formats/csv_spectrum"
    paths = sorted((folder / "csvs").glob("*.csv"))
    assert len(paths) > 10
    for path in paths:
        rows = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        table = read(path, dict.fromkeys(rows[0], "category"))
        assert table.values == {name: [row[name] for row in rows] for name in rows[0]}, path.name


def test_negative_numbers_as_accounts_write_them(tmp_path):
    table = read(write(tmp_path / "a.csv", "x;y\n(1.234,5);0\n7,5-;0\n(-2);0\n3-4-;0\n"), {"x": "number"})
    assert (table.values["x"], list(table.faults)) == ([-1234.5, -7.5], [4, 5])


def test_a_row_of_totals_is_found_in_a_batch_of_its_own(tmp_path):
    path = write(tmp_path / "a.csv", "name,x\n" + "a,1\n" * 14 + "Total,14\n")
    assert list(read(path, {"x": "number"}, batch_bytes=64).faults) == [16]


def test_zstd_may_begin_with_a_skippable_frame(tmp_path):
    content = b"\x50\x2a\x4d\x18\x04\0\0\0size" + pa.compress(b"x\n1\n", "zstd", asbytes=True)
    assert read(write(tmp_path / "a.csv.zst", content), {"x": "number"}).values == {"x": [1]}


def test_a_name_that_begins_like_a_total_hides_no_row_of_totals(tmp_path):
    table = read(write(tmp_path / "a.csv", "name,x\na,1\nTotal Wine,2\nTotal,3\n"), {"x": "number"})
    assert (table.values["x"], list(table.faults)) == ([1, 2], [4])


def test_a_category_with_a_decimal_comma_stays_as_typed_where_the_job_names_it(tmp_path):
    path = write(tmp_path / "a.csv", "c;x\n1,5;2,5\n-999,9;3,5\n")
    assert read(path, {"c": "category", "x": "number"}, missing=["-999,9"]).values["c"] == ["1.5", "-999,9"]


def test_two_spellings_of_one_column_cannot_be_input_and_label(tmp_path):
    with pytest.raises(transforms.JobError, match="'sale price' is an input, and overlaps 'sale_price'"):
        read(
            write(tmp_path / "a.csv", "Sale Price,x\n1,2\n"),
            {"sale price": "number"},
            heads={"sale_price": "regression"},
        )


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_rows_keep_their_cells_and_lines_wherever_the_parser_cuts_its_blocks(tmp_path, monkeypatch, end, quote):
    monkeypatch.setattr("etl.formats.csv._FEWEST_ROWS", 1)
    texts = {line: "t" * (line % 7) + "," * bool(quote) + "x" for line in range(2, 200)}
    rows = [f"{line},{quote}{text}{quote}" + ",more" * (line % 50 == 0) for line, text in texts.items()]
    path = write(tmp_path / "table.csv", end.join(["line,text", *rows, ""]))
    for block in range(20, 30):
        monkeypatch.setattr("etl.formats.csv._CACHED_BYTES", block)
        table = read(path, {"line": "number", "text": "category"})
        assert sorted(table.faults) == [50, 100, 150]
        assert table.lines == table.values["line"] == [line for line in texts if line % 50]
        assert table.values["text"] == [texts[line] for line in table.lines]
