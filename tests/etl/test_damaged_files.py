"""What benchmarks/fuzz.py has found, and a short run of it."""

import io
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks import fuzz
from tests.support import read, write
from transforms import DataError


def test_utf16_that_ends_in_half_a_character_rejects_its_last_row(tmp_path):
    table = read(write(tmp_path / "a.csv", "x,y\r\n1,".encode("utf-16") + b"2"), {"x": "number", "y": "category"})
    assert (table.lines, list(table.faults)) == ([], [2])


def test_text_that_is_not_unicode_in_an_array_or_a_parquet_file_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([65, 0x7FFFFFFF], np.uint32).view("U1"))
    pq.write_table(pa.table({"data": pa.array([b"\xff\xfe"]).view(pa.string())}), tmp_path / "a.parquet")
    for name in ("a.npy", "a.parquet"):
        with pytest.raises(DataError, match=name):
            read(tmp_path / name, {"data": "category"})


def test_an_npz_with_an_unknown_compression_is_refused(tmp_path):
    np.savez(buffer := io.BytesIO(), x=[1])
    content = bytearray(buffer.getvalue())
    content[content.index(b"PK\x01\x02") + 10] = 99
    with pytest.raises(DataError, match=r"a\.npz cannot be opened"):
        read(write(tmp_path / "a.npz", bytes(content)), {"x": "number"})


def test_lists_of_uneven_length_give_no_tensor_its_shape(tmp_path):
    table = read(write(tmp_path / "a.jsonl", '{"v": [[1, 2], [3]]}\n' * 3 + '{"v": [[1], [2]]}\n'), {"v": "tensor"})
    assert (table.values["v"], list(table.faults)) == ([[1, 2]], [1, 2, 3])


@pytest.mark.parametrize("name", fuzz.samples())
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    (content, features), draws = fuzz.samples()[name], random.Random(0)
    outcomes = {fuzz.check(write(tmp_path / name, fuzz.variant(name, content, draws)), features, 64) for _ in range(10)}
    assert outcomes <= {"read", "refused"}
    sound = fuzz.framed(content) if name.endswith(".tfrecord") else content
    assert fuzz.check(write(tmp_path / name, sound), features, 64) == "read"
