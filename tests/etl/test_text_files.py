"""Encodings, columns that are aligned by spaces, and stray quotes."""

import gzip

import numpy as np
import pandas as pd
import pytest

from tests.support import read, write
from transforms import DataError

TOWN = {"town": "category"}
LAYOUTS = {
    "a.csv": ("town\n", "{}\n", ""),
    "a.csv.gz": ("town\n", "{}\r\n", ""),
    "a.jsonl": ("\n", '{{"town": "{}"}}\n', ""),
    "a.json": ("[\n", '{{"town": "{}"}},\n', '{"town": "Oslo"}]'),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(("town", "encoding"), [("Łódź", "cp1250"), ("Muğla", "cp1254"), ("Umeå", "cp1252")])
def test_text_that_is_not_utf_8_stops_at_its_line_until_its_encoding_is_stated(tmp_path, name, town, encoding):
    first, row, last = LAYOUTS[name]
    content = (first + row.format("Oslo") * 40 + row.format(town) + last).encode(encoding)
    path = write(tmp_path / name, gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(DataError, match=r"line 42: this is not UTF-8 text.*`encoding`"):
        read(path, TOWN, batch_bytes=100)
    assert read(path, TOWN, encoding=encoding).values["town"][40] == town


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("town\nUmeå\nÅre\nKöln\n".encode() + b"\xff\n", None, "line 5: this is not UTF-8"),
        ("town\nOslo\n".encode("utf-16-le"), None, "line 1: this is not UTF-8"),
        (b"town\nOslo\n\x81\n", "cp1252", "line 3: this is not CP1252"),
        ("town\nUmeå\n".encode(), "cp1252", "has UTF-8 text, not CP1252"),
    ],
)
def test_nothing_is_decoded_by_guess(tmp_path, content, encoding, message):
    with pytest.raises(DataError, match=f"{message}.*`encoding`"):
        read(write(tmp_path / "a.csv", content), TOWN, encoding=encoding)


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_outranks_the_encoding_of_the_other_files(tmp_path, marked):
    assert read(write(tmp_path / "a.csv", "town\nŁódź\n".encode(marked)), TOWN, encoding="cp1250").values == {
        "town": ["Łódź"]
    }


FRAME = pd.DataFrame({"unit": np.arange(300) * 7, "heat": np.arange(300) * -1.25, "name": ["a", "bcd", "ef"] * 100})
SPACED = {
    "right": (FRAME.to_string(index=False), {}),
    "stated": (FRAME.to_string(index=False), {"delimiter": " "}),
    "title": ("Engine report\n\n" + FRAME.to_string(index=False).replace("\n", "  \r\n"), {}),
    "no header": (FRAME.to_string(index=False, header=False), {"columns": list(FRAME)}),
    "single": (FRAME.to_csv(index=False, sep=" "), {}),
    "as NumPy": ("# " + FRAME.to_csv(index=False, sep=" "), {}),
    "decimal comma": (FRAME.to_string(index=False, decimal=","), {}),
}


@pytest.mark.parametrize(("content", "source"), SPACED.values(), ids=SPACED)
def test_columns_aligned_by_spaces(tmp_path, content, source):
    features = {"unit": "number", "heat": "number", "name": "category"}
    table = read(write(tmp_path / "a.txt", content), features, batch_bytes=999, in_spans=True, **source)
    assert (table.values, table.faults) == (FRAME.to_dict("list"), {})


def test_aligned_cells_may_be_quoted_and_one_that_is_absent_shifts_no_other(tmp_path):
    path = write(tmp_path / "a.txt", '18.0   8\t"ford  pinto"\n 9.5  12\t"fiat"\n      4\t"saab"\n')
    table = read(path, {"mpg": "number", "car": "category"}, columns=["mpg", "pistons", "car"])
    assert (table.values, list(table.faults)) == ({"mpg": [18, 9.5], "car": ["ford  pinto", "fiat"]}, [3])


def test_spaces_in_a_single_column_and_around_empty_cells_keep_their_meaning(tmp_path):
    assert read(write(tmp_path / "a.csv", "town\nNew York\nSan Jose\n"), TOWN).values["town"][0] == "New York"
    assert (
        read(write(tmp_path / "b.csv", "New York\nSan Jose\n"), TOWN, columns=["town"]).values["town"][0] == "New York"
    )
    assert read(write(tmp_path / "c.csv", "a b c\n1  3\n4 5 6\n"), {"b": "number"}, delimiter=" ").values["b"] == [
        None,
        5,
    ]


@pytest.mark.parametrize("batch_bytes", [200, 2**24])
@pytest.mark.parametrize(
    ("row", "opening", "closing", "first", "last"),
    [
        ("{0},item {0},0", '100,"big,0', '400,screen 15",0', 100, 400),
        ("{0},item {0},0", '100,"big,0', '101,screen 15",0', 100, 101),
        ("{0},item {0},0", '0,"big,0', '999,screen 15",0', 0, 999),
        ("{0},item {0},0", '100,"big,0', '400,screen,15"', 100, 400),
        ("{1},{1},{1}", 'a,"big,b', 'a,wide",b', 100, 110),
        ("{1}\t{0}", '"big\t7', 'wide"\t8', 100, 103),
    ],
)
def test_a_stray_quote_that_would_swallow_rows_stops_the_run(tmp_path, row, opening, closing, first, last, batch_bytes):
    words = ("".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefgh"), (1000, 8)))
    rows = [row.format(number, word) for number, word in enumerate(words)]
    rows[first], rows[last] = opening, closing
    path = write(tmp_path / "a.csv", "\n".join(["x,y,z" if "," in row else "x\ty", *rows]))
    with pytest.raises(DataError, match=f"line {first + 2}: a quote opens here and closes on line {last + 2}"):
        read(path, {"x": "category"}, batch_bytes, in_spans=True)


def test_cells_of_several_lines_that_are_no_rows_are_read(tmp_path):
    poem = "\n".join(["Roses are red, violets blue"] * 12).removeprefix("Roses are red, ")
    texts = ["12 Main St\nSpringfield, IL", poem, "It cost\n5,000 dollars", *(f"note {n}" for n in range(20))]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.csv", index_label="id")
    assert read(tmp_path / "a.csv", {"text": "text"}).values["text"] == texts
    pd.DataFrame({"text": ["Dear sir, hello\nthanks, bye", *"abc"], "y": 1}).to_csv(
        tmp_path / "b.csv", index_label="id"
    )
    assert read(tmp_path / "b.csv", {"text": "text"}).lines == [2, 4, 5, 6]
