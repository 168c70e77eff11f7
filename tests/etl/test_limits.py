"""Most limits are lowered here. benchmarks/limits.py tries them at their real size."""

import bz2
import io
import os
import pickle

import fastavro
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from PIL import Image

import etl
import transforms
from benchmarks import limits as full_size
from tests.support import read, write
from transforms import DataError, JobError, limits

X = {"x": "number"}


def zstd_arrow(column):
    return lambda path: pyarrow.feather.write_feather(pa.table({"x": column}), path, "zstd")


def zstd_stream(path):
    table = pa.table({"x": ["1" * 2**22]})
    with pa.ipc.new_stream(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)


def xz_avro(path):
    with path.open("wb") as file:
        schema = {"type": "record", "name": "Row", "fields": [{"name": "x", "type": "string"}]}
        fastavro.writer(file, schema, [{"x": "1" * 2**22}], codec="xz")


@pytest.fixture(autouse=True)
def lowered(monkeypatch):
    for name, value in {"LINE_BYTES": 2**20, "CELL_BYTES": 1000, "COLUMNS": 50, "UNPACKED_FREELY": 2**20}.items():
        monkeypatch.setattr(limits, name, value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"x\n1\n" + b"7" * 2**21 + b"\n2\n", "line 3: one record is longer than 1 MB"),
        ("a.jsonl", b'{"x": 1}\n{"x": "' + b"a" * 2**21 + b'"}', "line 2: one record is longer than 1 MB"),
        ("a.json", b'[{"x": 1},\n{"x": "' + b"a" * 2**21 + b'"}]', "line 2: .* 1 MB"),
        ("a.json", b"[" * 10**5, "nested more than 32 levels"),
        ("a.csv", b"x" + b",c" * 50 + b"\n", "more than 50 columns"),
        ("a.csv.bz2", bz2.compress(b"x\n" + b"1\n" * 2**20), "unpacks to more than 1,000 times"),
        ("a.parquet", lambda p: pq.write_table(pa.table({"x": ["1" * 2**24]}), p, compression="zstd"), "unpacks to"),
        ("a.arrow", zstd_arrow(pa.array(["1" * 2**22])), "unpacks to"),
        ("a.arrow", zstd_arrow(pa.array(["1" * 2**22]).dictionary_encode()), "unpacks to"),
        ("a.arrows", zstd_stream, "unpacks to"),
        ("a.avro", xz_avro, "unpacks to"),
        ("a.xlsx", None, "unpacks to"),
        ("a.tfrecord", full_size.long_tfrecord, "record 1 is larger than 1 GB"),
        ("a.npy", full_size.npy_claiming((2, 10**12)), "one example is larger than 1 GB"),
        ("a.h5", full_size.unwritten_hdf5, "unpacks to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused_by_name(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(full_size, "_MB", 2**16)
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 1000 if content else 100)
    write(tmp_path / name, content) if isinstance(content, bytes) else (content or full_size.xlsx_bomb)(tmp_path / name)
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(tmp_path / name, {"data": "tensor"} if name in ("a.npy", "a.h5") else X)


def test_a_value_past_a_limit_rejects_its_row(tmp_path, monkeypatch):
    def reasons(name, content, features):
        table = read(write(tmp_path / name, content), features)
        return table.lines, [fault.reason for fault in table.faults.values()]

    assert reasons("a.csv", "x\na\n" + "b" * 1001, {"x": "category"})[0] == [2]
    for depth in (33, 10**5):
        nested = '{"x": [1]}\n{"x": ' + "[" * depth + "1" + "]" * depth + "}"
        assert reasons("a.jsonl", nested, {"x": "tensor"}) == ([1], ["it is nested more than 32 levels deep"])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    Image.new("RGB", (20, 20)).save(tmp_path / "a.png")
    assert reasons("a.csv", "x\na.png", {"x": "image"}) == ([], ["it has more than 200 pixels"])


def test_a_vocabulary_past_its_limit_names_its_feature(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "VOCABULARY_BYTES", 500)
    path = write(tmp_path / "a.csv", "x\n" + "".join(f"{number:0100}\n" for number in range(20)))
    with pytest.raises(DataError, match=r"features\.x: with its values, the vocabularies take more.*`max_size`"):
        etl.prepare(transforms.Job(source={"path": path}, features={"x": "category"}), tmp_path / "out")


def test_job_files_past_their_limits(tmp_path):
    full_size.aliases(path := tmp_path / "job.yaml")
    for content in (path.read_text(), "version: 1\na: " + "[" * 10**4):
        with pytest.raises(JobError, match="expands past 200,000 values or 32 levels"):
            transforms.load_job(write(path, content))
    with pytest.raises(JobError, match="larger than 16 MB"):
        transforms.load_job(write(path, "1,2\n" * 2**23))


class RunsCode:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_pickle_in_a_numpy_file_is_never_loaded(tmp_path):
    objects = np.array([RunsCode(str(tmp_path / "ran"))])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", data=objects)
    write(tmp_path / "b.npy", pickle.dumps(objects))
    for name, message in (("a.npy", "pickled"), ("a.npz", "pickled"), ("b.npy", "not a whole NumPy file")):
        with pytest.raises(DataError, match=message):
            read(tmp_path / name, {"data": "tensor"})
    assert len(read(write(tmp_path / "a.csv", "x\na.npy\nb.npy\n"), {"x": "tensor"}).faults) == 2
    assert not (tmp_path / "ran").exists()


def test_no_link_in_an_hdf5_file_is_followed_to_another_file(tmp_path):
    os.mkfifo(other := tmp_path / "other.h5")  # which would block whoever opened it
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file["own/x"] = [1.0, 2.0]
        file["alias"], file["loop"] = h5py.SoftLink("/own/x"), h5py.SoftLink("/loop")
        file["outside"] = h5py.ExternalLink(str(other), "/")
        file["detour"] = h5py.SoftLink("/outside/x")
        file.create_dataset("raw", (2,), "f8", external=[(str(other), 0, 16)])
        layout = h5py.VirtualLayout((2,), "f8")
        layout[:] = h5py.VirtualSource(str(other), "x", (2,))
        file.create_virtual_dataset("virtual", layout)
    path = write(tmp_path / "a.h5", buffer.getvalue())
    assert read(path, {"alias": "number"}).values == {"alias": [1, 2]}
    for name in ("outside/x", "detour", "raw", "virtual", "loop"):
        with pytest.raises(DataError, match=f"has no array '{name}'"):
            read(path, {name: "number"})
