"""A column that a file lacks is an error, unless it is a label and the file is one of the test split."""

import io
import json
import struct

import fastavro
import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from etl.formats.tfrecord import masked_crc
from tests.support import read, write
from transforms import DataError

X, Y = {"x": "number"}, {"y": "regression"}


def message(tag, content):
    return bytes([tag << 3 | 2, len(content)]) + content


def tfrecord(rows):
    def framed(data):
        return data + struct.pack("<I", masked_crc(data))

    def entry(key, value):
        return message(1, message(1, key.encode()) + message(2, message(2, message(1, struct.pack("<f", value)))))

    records = (message(1, b"".join(entry(*item) for item in row.items())) for row in rows)
    return b"".join(framed(struct.pack("<Q", len(record))) + framed(record) for record in records)


def saved(path, rows):
    frame = pd.DataFrame(rows)
    match path.suffix:
        case ".jsonl":
            write(path, "".join(json.dumps(row) + "\n" for row in rows))
        case ".tfrecord":
            write(path, tfrecord(rows))
        case ".avro":
            fields = [{"name": name, "type": "double"} for name in frame]
            fastavro.writer(content := io.BytesIO(), {"type": "record", "name": "Row", "fields": fields}, rows)
            write(path, content.getvalue())
        case ".npz":
            np.savez(path, **frame)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update(frame)
        case ".csv" | ".xlsx":
            (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False)
        case _:
            getattr(frame, f"to_{path.suffix[1:]}")(path)
    return str(path)


def by_split(train, test, features=X, heads=Y, **source):
    return read({"train": str(train), "test": str(test)}, features, heads=heads, **source).values


@pytest.mark.parametrize("format_", ["csv", "xlsx", "jsonl", "parquet", "feather", "avro", "tfrecord", "npz", "h5"])
def test_only_a_test_file_may_lack_a_column_and_only_a_label(tmp_path, format_):
    whole, no_label, no_feature = (
        saved(tmp_path / f"{name}.{format_}", [row])
        for name, row in {"a": {"x": 1, "y": 2}, "b": {"x": 3}, "c": {"xx": 4, "y": 5}}.items()
    )
    assert by_split(whole, no_label) == {"x": [1, 3], "y": [2, None]}
    for paths, name in (
        ([whole, no_label], "y"),
        ({"train": whole, "validation": no_label}, "y"),
        ({"train": no_label, "test": whole}, "y"),
        ({"train": whole, "test": no_feature}, "x"),
        ([whole, no_feature], "x"),
    ):
        with pytest.raises(DataError, match=f"has no (column|array) '{name}'"):
            read(paths, X, heads=Y)


def test_no_labels_are_made_up_for_a_test_file(tmp_path):
    train, test = write(tmp_path / "a.csv", "x,y\n1,2\n"), write(tmp_path / "b.csv", "x\n3\n")
    with pytest.raises(DataError, match=r"b\.csv has no column 'y'"):
        by_split(train, test, heads={"y": {"type": "regression", "default": 0}})


def test_test_files_without_labels_where_no_header_would_name_them(tmp_path):
    train, test = write(tmp_path / "a.csv", "2,1,5\n"), write(tmp_path / "b.csv", "3,5\n")
    assert by_split(train, test, columns=["y", "x", "z"]) == {"x": [1, 3], "y": [2, None]}

    for name in ("train/cat/1.png", "test/2.png", "dog_3.png", "4.png"):
        Image.new("RGB", (2, 2)).save(write(tmp_path / name, ""))
    image, kind = {"content": "image"}, {"kind": "multiclass"}
    assert by_split(tmp_path / "train", tmp_path / "test", image, kind, pattern="{kind}/*")["kind"] == ["cat", ""]
    assert by_split(tmp_path / "dog_3.png", tmp_path / "4.png", image, kind, pattern="{kind}_*")["kind"] == ["dog", ""]


@pytest.mark.parametrize("format_", ["jsonl", "tfrecord"])
def test_a_key_may_first_show_late_in_a_file_and_in_another_spelling(tmp_path, format_):
    path = saved(tmp_path / f"a.{format_}", [{"x": 1}] * 30_000 + [{"Größe": 2, "Late-key": 3}])
    table = read(path, X | {"größe": "number", "late_key": "number"})
    assert [values[-2:] for values in table.values.values()] == [[1, None], [None, 2], [None, 3]]
    with pytest.raises(DataError, match="has no column 'x'"):
        read([path, saved(tmp_path / f"b.{format_}", [{}])], X)
