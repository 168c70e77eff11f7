"""Folders that say something of their files: `key=value` names, a Delta log, and a saved data set's state."""

import datetime
import json
import sys
from pathlib import Path

import deltalake
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from PIL import Image

import transforms
from fullpass import cli
from fullpass_common.files import storage
from tests.support import read, write
from transforms import DataError

X = {"x": "number"}
SHOPS = ["a/b", "north side", "50%20=é+", None]


def rows_of(table):
    return sorted(zip(*table.values.values(), strict=True))


def drafted(*arguments):
    assert cli.run(["init", *map(str, arguments), "--output", "job.yaml", "--force"]) == 0
    return transforms.load_job("job.yaml")


@pytest.mark.parametrize("format_", ["parquet", "csv", "arrow", "jsonl"])
def test_folders_give_the_columns_that_a_writer_has_put_into_their_names(tmp_path, format_):
    table = pa.table({"x": [1, 2, 3, 4], "the shop": SHOPS, "year": [2023, None, 9, 10]})
    parts = {"partitioning": ["year", "the shop"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, tmp_path, format="csv" if format_ == "jsonl" else format_, **parts)
    for path in list(tmp_path.rglob("*.csv")) if format_ == "jsonl" else ():
        pd.read_csv(path).to_json(path.with_suffix(".jsonl"), orient="records", lines=True)
        path.unlink()
    features = X | {"the_shop": "category", "year": "number"}
    expected = [(1, "a/b", 2023), (2, "north side", None), (3, "50%20=é+", 9), (4, "", 10)]
    assert rows_of(read(tmp_path, features)) == expected
    assert rows_of(read(next(tmp_path.glob("year=2023/*/*")), features)) == expected[:1]
    with pytest.raises(DataError, match=r"no column 'yaer'.*Did you mean 'year'"):
        read(tmp_path, {"yaer": "number"})


def test_a_files_own_column_comes_before_its_folders_and_a_folder_has_a_decimal_point(tmp_path):
    write(tmp_path / "x=7/rate=9/rate=1.125/a.csv", "x;c\n1,5;a\n2,25;b\n")
    assert read(tmp_path, X | {"rate": "number"}).values == {"x": [1.5, 2.25], "rate": [1.125] * 2}


def test_folders_label_images_and_init_finds_their_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        path = write(tmp_path / f"images/kind={'ab'[number % 2]}%2F/year={number // 4}/{number}.png", "")
        Image.new("RGB", (2, 2), (number, 0, 0)).save(path)
    job = drafted("images", "--predict", "kind")
    assert read(job.source.path, {"content": "image"}, heads={"kind": "binary"}).values["kind"][3:5] == ["a/", "b/"]
    assert (job.source.pattern, list(job.heads)) == (None, ["kind"])

    frame = pd.DataFrame({"x": [n * 7 % 11 / 3 for n in range(60)], "shop": list("abc") * 20, "y": [0, 1] * 30})
    frame.to_parquet("sales", partition_cols=["shop", "y"])
    assert list(drafted("sales", "--predict", "y").features) == ["x", "shop"]


@pytest.fixture
def sales(tmp_path):
    """Overwritten, with a checkpoint, a delete and a column that was added later."""
    folder = str(tmp_path / "my sales 100%")
    deltalake.write_deltalake(folder, pa.table({"x": [-1], "shop": ["old"]}), partition_by=["shop"])
    deltalake.write_deltalake(folder, pa.table({"x": [1, 2, 3, 4, -2], "shop": [*SHOPS, "a/b"]}), mode="overwrite")
    deltalake.DeltaTable(folder).create_checkpoint()
    deltalake.DeltaTable(folder).delete("x = -2")
    later = pa.table({"x": [5], "shop": ["a/b"], "buyer": [{"age": 20}]})
    deltalake.write_deltalake(folder, later, mode="append", schema_mode="merge")
    return Path(folder)


SALES = X | {"shop": "category", "buyer.age": "number"}
SOLD = [(1, "a/b", None), (2, "north side", None), (3, "50%20=é+", None), (4, "", None), (5, "a/b", 20)]


def test_a_delta_table_has_only_the_rows_that_its_log_keeps(sales):
    assert sorted(deltalake.DeltaTable(sales).to_pyarrow_table()["x"].to_pylist()) == [row[0] for row in SOLD]
    for pattern in ("", "**/*.parquet", "../*/*/*.parquet"):
        assert rows_of(read(sales / pattern, SALES)) == SOLD
    assert rows_of(read(sales / "shop=a%2Fb", SALES)) == [SOLD[0], SOLD[4]]
    with pytest.raises(DataError, match="not among the current files of the Delta table"):
        read(next(sales.glob("shop=old/*")), X)
    next(sales.glob("shop=north*/*")).unlink()
    with pytest.raises(DataError, match=r"shop=north.* is a part of the Delta table .* and is not there"):
        read(sales, X)


@pytest.mark.large
def test_a_delta_table_on_a_store(sales, bucket):
    storage.copy_folder(str(sales), f"{bucket}/sales")
    assert rows_of(read(f"{bucket}/sales", SALES)) == SOLD


def test_a_delta_partition_keeps_its_type_and_init_names_the_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noon = datetime.datetime(2024, 7, 1, 12, tzinfo=datetime.UTC)
    table = pa.table({"x": [n * 7 % 11 / 3 for n in range(40)], "y": [0, 1] * 20, "at": [noon] * 40})
    deltalake.write_deltalake("t", table, partition_by=["at"], configuration={"delta.enableDeletionVectors": "true"})
    assert datetime.datetime.fromisoformat(read("t", {"at": "datetime"}).values["at"][0]) == noon
    assert drafted("t", "--predict", "y").source.path == str(tmp_path / "t")


def with_deletion_vector(actions):
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "sizeInBytes": 40, "cardinality": 1}
    actions["add"]["deletionVector"] = vector | {"offset": 4}
    with_feature("deletionVectors")(actions)


def with_feature(name):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return lambda actions: actions.update(protocol=versions | {"readerFeatures": [name], "writerFeatures": [name]})


def with_column_mapping(actions):
    schema = json.loads(actions["metaData"]["schemaString"])
    schema["fields"][0]["metadata"] = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    actions["metaData"] |= {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    actions["protocol"] = {"minReaderVersion": 2, "minWriterVersion": 5}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_deletion_vector, "with deletion vectors.*PURGE"),
        (with_column_mapping, "columnMapping"),
        (with_feature("inventedLater"), "inventedLater"),
        (lambda actions: actions["add"].update(path="file:///other/a.parquet"), "shallow clone"),
        (lambda actions: actions.pop("metaData"), "log cannot be read"),
    ],
)
def test_a_delta_table_with_what_is_not_applied_is_refused(tmp_path, change, message):
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1, 2]}))
    (log,) = tmp_path.glob("_delta_log/*.json")
    actions = {key: value for line in log.read_text().splitlines() for key, value in json.loads(line).items()}
    change(actions)
    write(log, "\n".join(json.dumps({key: value}) for key, value in actions.items()))
    with pytest.raises(DataError, match=f"is a Delta table.*{message}"):
        read(tmp_path, X)


def test_a_delta_table_is_refused_without_its_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match=r"is a Delta table.*fullpass\[delta\]"):
        read(Path(__file__).parents[1] / "cases/delta_table/sales/*.parquet", X)


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/00001-a.metadata.json", "an Iceberg"), (".hoodie/hoodie.properties", "a Hudi")]
)
def test_iceberg_and_hudi_tables_are_refused(tmp_path, marker, kind):
    pq.write_table(pa.table({"x": [1]}), write(tmp_path / "data/2024/a.parquet", ""))
    write(tmp_path / "metadata/notes.json", "{}")
    assert read(tmp_path / "data", X).values == {"x": [1]}
    write(tmp_path / marker, "{}")
    for pattern in ("", "data/*/*.parquet"):
        with pytest.raises(DataError, match=f"is {kind} table"):
            read(tmp_path / pattern, X)


def test_a_folder_that_hugging_face_has_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = {"x": {"dtype": "float64", "_type": "Value"}, "label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    described = {"huggingface": json.dumps({"info": {"features": features}})}
    write(tmp_path / "saved/dataset_dict.json", '{"splits": ["train", "test"]}')
    for split, labels in {"train": [0, 1] * 20, "test": [-1] * 3}.items():
        folder, name = tmp_path / "saved" / split, "data-00000-of-00001.arrow"
        write(folder / "state.json", json.dumps({"_data_files": [{"filename": name}]}))
        write(folder / "dataset_info.json", json.dumps({"features": features}))
        table = pa.table({"x": [n * 7 % 11 / 3 for n in range(len(labels))], "label": labels}, metadata=described)
        for file in (name, "cache-0123.arrow"):
            with pa.ipc.new_stream(folder / file, table.schema) as writer:
                writer.write_table(table)
    assert read("saved", {"label": "number"}).values == {"label": [None] * 3 + [0, 1] * 20}
    assert list(drafted("saved", "--predict", "label").source.paths_by_split()) == ["train", "test"]
