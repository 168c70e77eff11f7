"""What is settled on the first rows must not misread later ones, nor the other way round."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.reading import probe_source
from tests.support import cut_small, read, write
from transforms import DataError

WHEN = {"when": "datetime"}


def days(table):
    return sorted({text[:10] for text in table.values["when"]})


@pytest.mark.parametrize("first", ["", "when\n12/25/2023\n"])
def test_a_value_far_down_a_file_settles_its_first_rows(tmp_path, first):
    write(tmp_path / "1.csv", first)
    write(tmp_path / "2.csv", "when\n" + "01/02/2024\n" * 200 + "13/02/2024\n" * 10)
    assert days(read(tmp_path / "*.csv", WHEN, batch_bytes=256))[-2:] == ["2024-02-01", "2024-02-13"]


def test_a_point_is_a_thousands_separator_where_a_comma_comes_much_later(tmp_path):
    path = write(tmp_path / "a.tsv", "x\ty\n" + "1.234\t0\n" * 3000 + "2,5\t0\n" * 60)
    for size in (512, 2**24):
        assert set(read(path, {"x": "number"}, batch_bytes=size).values["x"]) == {1234, 2.5}


def test_daily_files_settle_each_other(tmp_path):
    for day in range(2, 20):
        write(tmp_path / f"{day:02}.csv", f"when\n{day:02}/01/2024\n")
    assert days(read(tmp_path / "*.csv", WHEN)) == [f"2024-01-{day:02}" for day in range(2, 20)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            ["13/01/2024\n" * 2, "01/13/2024\n" * 2, "01/02/2024\n"],
            r"2\.csv: some values could have the day first .*1\.csv",
        ),
        (["2024-01-01\n" * 100 + "13/01/2024\n" * 100 + "01/13/2024\n" * 100], "one part of it has the day first"),
        (
            ["13/01/2024\n" * 2, "2024-01-01\n" * 100 + "01/02/2024\n" * 100 + "01/13/2024\n" * 50],
            "as a later part of it has",
        ),
    ],
)
def test_files_or_parts_that_disagree_stop_the_run(tmp_path, monkeypatch, files, message):
    cut_small(monkeypatch, 400)
    for number, rows in enumerate(files):
        write(tmp_path / f"{number}.csv", "when\n" + rows)
    job = transforms.Job(source={"path": tmp_path / "*.csv", "max_rejected": 1}, features=WHEN)
    with pytest.raises(DataError, match=f"{message}.*`format"):
        etl.prepare(job, tmp_path / "out")


def test_a_stored_number_never_follows_the_decimal_mark_of_the_texts_beside_it(tmp_path):
    path = write(tmp_path / "a.jsonl", "".join(json.dumps({"x": x}) + "\n" for x in (1.234, "2,5", 3, "1.000,5", 0.5)))
    assert read(path, {"x": "number"}).values["x"] == [1.234, 2.5, 3, 1000.5, 0.5]
    both = read(path, {"x": "number", "c": {"type": "category", "from": "x"}})
    assert both.values["x"] == ["1.234", "2.5", "3", "1000.5", "0.5"]
    source = {"data": pd.DataFrame({"x": [1.234, "2,5"]}), "decimal": ","}
    job = transforms.Job(source=source, features={"x": "number"}, split={"train": 1})
    assert etl.prepare(job, tmp_path / "out")["features"]["x"]["min"] == 1.234


def test_a_shape_comes_from_the_first_rows_that_have_one(tmp_path):
    pq.write_table(pa.table({"v": pa.array([None] * 50, pa.list_(pa.float32()))}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"v": [[], [1.0, 2.0]]}), tmp_path / "2.parquet")
    table = read(tmp_path / "*.parquet", {"v": "tensor"})
    assert (table.values["v"][-1], table.faults) == ([1, 2], {})


def test_a_label_is_a_list_of_classes_or_a_vector_in_every_file_alike(tmp_path):
    def labels(first, later):
        for name, rows in (("1", first), ("2", later)):
            write(tmp_path / f"{name}.jsonl", "".join(json.dumps({"x": 1, "y": row}) + "\n" for row in rows))
        table = read(tmp_path / "*.jsonl", {"x": "number"}, heads={"y": "multilabel"})
        return table.values["y"], len(table.faults)

    assert labels([[2, 5], [3]], [[0, 1]]) == (["2,5", "3", "0,1"], 0)
    assert labels([[0, 1, 1]], [[1, 0, 0], [0, 2, 0]]) == (["1,2", "0"], 1)


def test_joined_files_may_not_differ_in_the_order_of_columns(tmp_path):
    features = {"a": "category", "b": "category"}
    path = write(tmp_path / "a.csv", "a,b\né,1\nè,2\nàà,3\n\ufeffa,b\n")
    table = read(path, features)
    assert (table.values["a"], list(table.faults)) == (["é", "è", "àà"], [5])
    with pytest.raises(DataError, match="line 3: the header comes again, with its columns in another order"):
        read(write(path, "a,b\np,1\nb,a\n2,q\n"), features)


def test_single_letters_are_yes_and_no_only_in_a_column_of_those(tmp_path):
    table = read(write(tmp_path / "a.csv", "x,y\nY,5\nn,n\nt,7\n1,8\n"), {"x": "number", "y": "number"})
    assert (table.values["x"], list(table.faults)) == ([1, 1, 1], [3])


def test_a_bad_json_line_changes_no_other_rows_shape(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"v": [[1, 2], [3, 4]], "w": [5]}\nbroken\n')
    job = transforms.Job(source={"path": path}, features={"v": "tensor", "w": "tensor"})
    fields = probe_source(list_files(job.source), Request(job.source, job.needed_fields())).fields
    assert (fields["v"].shape, fields["w"].shape) == ((2, 2), (1,))
