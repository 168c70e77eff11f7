"""JSON Lines, Parquet and Arrow, whose values have types of their own."""

import datetime
import decimal
import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from etl.files.listing import match_files
from etl.parsing.texts import tidy
from etl.read.in_memory import table_of
from fullpass.job_init.opening import opened
from tests.support import read, write
from transforms import DataError, Job, JobError


def jsonl(path, rows):
    return write(path, "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows))


def parquet(path, row_group_size=None, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=row_group_size)
    return path


@pytest.mark.parametrize(
    "column",
    [
        pa.array([8, None, 10]),
        pa.array([8.0, np.nan, 10.0]),
        pa.array([8.0, None, 10.0], pa.float32()),
        pa.array(["8", None, "10"], pa.large_string()),
        pa.array([b"8", None, b"10"]),
        pa.array(["8", None, "10"]).dictionary_encode(),
        pa.array([decimal.Decimal(8), None, decimal.Decimal(10)]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_is_the_same_whatever_type_stores_it(tmp_path, column):
    table = read(parquet(tmp_path / "a.parquet", a=column, b=column), {"a": "category", "b": "number"})
    assert table.values == {"a": ["8", "", "10"], "b": [8, None, 10]}


def test_json_values_keep_their_meaning_when_a_key_changes_type(tmp_path):
    rows = [{"a": 8, "b": 1}] * 200 + [{"a": "007", "b": "2.5"}, {"a": 8.0}, {"a": 12345678901234567891, "b": True}]
    rows += [{"a": "2024-01-01", "b": None, "unused": {"deep": [1]}}]
    table = read(jsonl(tmp_path / "a.jsonl", rows), {"a": "category", "b": "number"}, batch_bytes=999, in_spans=True)
    assert table.values["a"] == ["8"] * 200 + ["007", "8", "12345678901234567891", "2024-01-01"]
    assert table.values["b"] == [1] * 200 + [2.5, None, 1, None]


def test_large_whole_numbers_stay_distinct_as_categories_beside_fractions(tmp_path):
    rows = [{"a": 0.5}, {"a": 2**60}, {"a": 2**60 + 1}]
    assert read(jsonl(tmp_path / "a.jsonl", rows), {"a": "category"}).values["a"] == ["0.5", str(2**60), str(2**60 + 1)]


def test_bad_json_lines_are_rejected_by_line(tmp_path):
    rows = [{"x": 1}, "", '{"x": ', "[1]", {"x": "cheap"}, {"x": {"y": 1}}, '{"x": 1, "x": 2}', {"x": [1, 2]}, {"x": 2}]
    table = read(jsonl(tmp_path / "a.ndjson", rows), {"x": "number"})
    assert (table.values, sorted(table.faults)) == ({"x": [1, 2]}, [3, 4, 5, 6, 7, 8])


def test_a_rare_key_is_found_and_a_misspelt_one_is_named(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", [{"x": 1}] * 50_000 + [{"x": 1, "rare": 2}])
    assert read(path, {"x": "number", "rare": "number"}).values["rare"][-2:] == [None, 2]
    with pytest.raises(DataError, match=r"no column 'xx'.*Did you mean 'x'"):
        read(path, {"x": "number", "xx": "number"})


def test_a_json_array_is_read_like_json_lines(tmp_path):
    rows = [{"x": 1, "a": "],{"}, {"x": None, "a": "b"}]
    for indent in (None, 2):
        table = read(write(tmp_path / "a.json", json.dumps(rows, indent=indent)), {"x": "number", "a": "category"}, 16)
        assert table.values == {"x": [1, None], "a": ["],{", "b"]}


@pytest.mark.parametrize("format_", ["jsonl", "parquet"])
def test_lists_serve_as_listed_categories_and_as_vector_labels(tmp_path, format_):
    rows = [{"a": ["p", "q"], "y": [1.0, 2.0]}, {"a": [], "y": [3.0, 4.0]}, {"a": None, "y": [5.0, 6.0]}]
    rows += [{"a": ["p"], "y": [7.0]}, {"a": ["p|q", "r"], "y": [8.0, 9.0]}]
    path = tmp_path / f"a.{format_}"
    jsonl(path, rows) if format_ == "jsonl" else pq.write_table(pa.Table.from_pylist(rows), path)
    table = read(path, {"a": {"type": "category", "separator": "|"}}, heads={"y": "regression"})
    assert table.values == {"a": ["p|q", "|", ""], "y": [[1, 2], [3, 4], [5, 6]]}
    assert sorted(table.faults) == [4, 5]


def test_row_groups_are_read_apart_and_keep_their_row_numbers(tmp_path):
    path = parquet(tmp_path / "a.parquet", row_group_size=7, x=[str(n) if n != 50 else "bad" for n in range(100)])
    table = read(path, {"x": "number"}, batch_bytes=80, in_spans=True)
    assert (table.values["x"], list(table.faults)) == ([n for n in range(100) if n != 50], [51])
    assert read(write(tmp_path / "b.parquet.gz", gzip.compress(path.read_bytes())), {"x": "number"}) == table


def test_timestamps_keep_their_zone_and_are_harmless_when_unused(tmp_path):
    noon = datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.UTC)
    zoned = pa.array([noon], pa.timestamp("ns", "Asia/Tokyo"))
    path = parquet(tmp_path / "a.parquet", a=zoned, b=zoned, c=[noon.date()], unused=[{"t": noon}])
    table = read(path, {"a": "datetime", "b": {"type": "datetime", "unit": "ms"}, "c": "datetime"})
    assert datetime.datetime.fromisoformat(table.values["a"][0]) == noon
    assert table.values["b"] == [noon.timestamp() * 1000]
    assert datetime.datetime.fromisoformat(table.values["c"][0]) == datetime.datetime(2024, 7, 1)


def test_a_column_of_the_wrong_type_and_a_damaged_file_are_named(tmp_path):
    path = parquet(tmp_path / "a.parquet", x=[[1, 2]])
    with pytest.raises(DataError, match=r"'x' holds list.*features.x needs single numbers"):
        read(path, {"x": "number"})
    with pytest.raises(DataError, match="a list needs `separator`"):
        read(path, {"x": "category"})
    with pytest.raises(JobError, match=r"source\.delimiter means nothing"):
        read(path, {"x": "number"}, delimiter=";")
    with pytest.raises(DataError, match=r"cut\.parquet cannot be read"):
        read(write(tmp_path / "cut.parquet", path.read_bytes()[:-9]), {"x": "number"})


def test_numbers_in_the_parquet_test_files_equal_pyarrows(shared):
    compared = 0
    for path in sorted((shared / "data/formats/parquet").glob("*.parquet")):
        table = pq.read_table(path)
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        for name in [field.name for field in table.schema if any(kind(field.type) for kind in kinds)]:
            expected = [None if value is None or value != value else float(value) for value in table[name].to_pylist()]
            assert read(path, {name: "number"}, in_spans=True).values[name] == expected, (path.name, name)
            compared += 1
    assert compared > 20


@pytest.mark.parametrize("kind", ["number", "category", "tensor"])
def test_a_column_of_maps_is_refused_by_name(tmp_path, kind):
    pq.write_table(pa.table({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))}), tmp_path / "t.parquet")
    with pytest.raises(DataError, match="the column 'm' holds map"):
        read(tmp_path / "t.parquet", {"m": kind})


def test_a_fraction_in_a_json_list_is_not_cut_to_the_whole_numbers_before_it(tmp_path):
    path = jsonl(tmp_path / "a.jsonl", [{"a": [1, 2]}, {"a": [1.5]}])
    assert read(path, {"a": {"type": "category", "separator": "|"}}).values == {"a": ["1|2", "1.5"]}


def test_decimals_with_many_places_are_the_categories_that_they_count(tmp_path):
    column = pa.array(map(decimal.Decimal, ["0", "1", "0.0000001"]), pa.decimal128(38, 18))
    found = read(parquet(tmp_path / "a.parquet", a=column), {"a": "category"}).values["a"]
    assert tidy(pa.array(found)).to_pylist() == ["0", "1", "0.0000001"]


@pytest.mark.parametrize("compression", ["uncompressed", "lz4", "zstd"])
def test_an_arrow_file_is_read_in_small_pieces_with_its_views_and_tensors(tmp_path, compression):
    tensors = np.arange(100 * 24).reshape(100, 2, 3, 4).transpose(0, 3, 1, 2)
    texts = [str(number) for number in range(100)]
    columns = {
        "x": pa.array([text.encode() for text in texts], pa.binary_view()),
        "coded": pa.DictionaryArray.from_arrays(range(100), pa.array(texts, pa.string_view())),
        "listed": pa.array([[text] for text in texts], pa.large_list(pa.string_view())),
        "t": pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1]),
            pa.FixedSizeListArray.from_arrays(pa.array(range(2400)), 24),
        ),
    }
    pyarrow.feather.write_feather(pa.table(columns), tmp_path / "a.arrow", compression, chunksize=40)
    features = {"x": "number", "coded": "category", "listed": "category", "t": {"type": "tensor", "shape": [4, 2, 3]}}
    table = read(tmp_path / "a.arrow", features, batch_bytes=2000, in_spans=True)
    assert table.values == {"x": [*range(100)], "coded": texts, "listed": texts, "t": tensors.reshape(100, -1).tolist()}
    assert table.lines == list(range(1, 101))


def objects(*cells):
    return pd.Series(cells, dtype=object)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (np.ma.array([[1, -999]], mask=[[0, 1]]), [[1, None]]),
        (np.array(["2024-01-01T10:00"], "datetime64[m]"), [datetime.datetime(2024, 1, 1, 10)]),
        (np.array(["2024-01-01T10:00"], "datetime64[10s]"), [datetime.datetime(2024, 1, 1, 10)]),
        (np.array(["a"], np.dtypes.StringDType()), ["a"]),
        (pd.Series([1.0, 0.0], dtype="Sparse[float]"), [1, 0]),
        (objects(datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 9)), ["2024-01-01", "2024-01-01 09:00:00"]),
        (objects("a", 2**70, pd.NA), ["a", str(2**70), None]),
        (objects(np.zeros((1, 2)), np.ones((2, 1)), None), [[[0, 0]], [[1], [1]], None]),
        (objects(["a"], None, np.nan, []), [["a"], None, None, []]),
        (objects(np.array(["a"]), None, np.nan, np.array([], str)), [["a"], None, None, []]),
    ],
)
def test_data_from_python_keeps_its_values_and_its_gaps(data, expected):
    source = Job(source={"data": {"x": data}}, features={"x": "number"}).source
    assert table_of(source)["x"].to_pylist() == expected


ORDERS = [
    {"buyer": {"age": 20, "home": {"town": "Oslo"}}, "items": [{"price": 1.5}, {"price": 2.0}], "a.b": 1},
    {"buyer": {"age": None, "home": None}, "items": [{"price": 3.0}, {"price": 4.0}], "a.b": 2},
    {"buyer": None, "items": [{"price": 5.0}, {"price": 6.0}], "a.b": 3},
]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.arrow"])
def test_nested_keys_go_by_names_with_dots(tmp_path, name):
    path, writers = tmp_path / name, {"a.parquet": pq.write_table, "a.arrow": pyarrow.feather.write_feather}
    writers[name](pa.Table.from_pylist(ORDERS), path) if name in writers else jsonl(path, ORDERS)
    table = read(path, {"buyer.age": "number", "Buyer.home.town": "category", "a.b": "number"})
    assert table.values == {"buyer.age": [20, None, None], "Buyer.home.town": ["Oslo", "", ""], "a.b": [1, 2, 3]}
    assert read(path, {"items.price": "tensor"}).values == {"items.price": [[1.5, 2], [3, 4], [5, 6]]}
    with pytest.raises(DataError, match=r"no column 'buyer\.aeg'.*Did you mean 'buyer\.age'"):
        read(path, {"buyer.aeg": "number"})
    listed = opened(match_files(str(path))[0], {}).list_columns()
    assert [column.name for column in listed if not column.obstacle] == ["buyer.age", "buyer.home.town", "a.b"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([{"a": {"b": 1}}] * 200 + [{"a.b": 2}], [1, 2]),
        ([{"a.b": 1}] * 200 + [{"a": {"b": 2}}], [1, 2]),
        ([{"c": {"b": 1}}] * 200 + [{"a": {"b": 2}}], [None, 2]),
        ([{"a": None}] * 2, [None, None]),
    ],
)
def test_a_nested_json_key_that_is_late_null_or_spelt_in_two_ways(tmp_path, rows, expected):
    assert read(jsonl(tmp_path / "a.jsonl", rows), {"a.b": "number"}).values["a.b"][-2:] == expected


@pytest.mark.parametrize(
    ("zone", "store_schema", "mark"), [("UTC", False, "Z"), ("Asia/Tokyo", True, "Z"), (None, True, "")]
)
def test_int96_times_are_utc_unless_their_file_says_that_they_had_no_zone(tmp_path, zone, store_schema, mark):
    times = pa.array([12 * 3600 * 10**6], pa.timestamp("us", zone))
    table = pa.table({"a": times, "b": pa.StructArray.from_arrays([times], ["at"])})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=store_schema)
    values = read(tmp_path / "a.parquet", {"a": "datetime", "b.at": "datetime"}).values
    assert values["a"] == values["b.at"] == [f"1970-01-01 12:00:00.000000{mark}"]


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}], ids=str)
def test_an_arrow_stream_is_read_in_pieces_and_refused_where_it_is_cut_or_joined(tmp_path, coded, options):
    texts = [str(number) for number in range(100)]
    columns = (pa.array(texts[start : start + 10]) for start in range(0, 100, 10))
    batches = [pa.record_batch({"x": column.dictionary_encode() if coded else column}) for column in columns]
    with pa.ipc.new_stream(
        path := tmp_path / "a.arrow", batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
    table = read(path, {"x": "category"}, batch_bytes=150, in_spans=True)
    assert (table.values["x"], table.lines) == (texts, list(range(1, 101)))
    for content in (path.read_bytes()[:-20], path.read_bytes() * 2, b""):
        with pytest.raises(DataError, match=r"b\.arrow cannot be read"):
            read(write(tmp_path / "b.arrow", content), {"x": "category"})
