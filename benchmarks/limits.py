"""Tries each limit under a cap on time and memory, and the largest inputs that must still be prepared.

usage: python -m benchmarks.limits [--only NAME...]
"""

import argparse
import dataclasses
import gzip
import io
import json
import struct
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import soundfile
from PIL import Image

from benchmarks.measure import FULLPASS, Measurement, machine, measure
from etl.formats.tfrecord import masked_crc

_REFUSAL_CAP, _LARGE_CAP = Measurement(60, 3), Measurement(900, 3)
_MB = 2**20
_X, _TEXT, _TENSOR = {"x": "number"}, {"x": "category"}, {"data": "tensor"}


@dataclasses.dataclass(frozen=True)
class Case:
    file: str
    write: Callable[[Path], object]
    refusal: str | None
    """What the error must say. None for an input that must be prepared."""
    features: dict[str, Any] = dataclasses.field(default_factory=lambda: _X)
    sections: dict[str, Any] = dataclasses.field(default_factory=dict)


def repeated(head: bytes, piece: bytes, megabytes: int, tail: bytes = b"") -> Callable[[Path], None]:
    def write(path: Path) -> None:
        with gzip.open(path, "wb", 6) if path.suffix == ".gz" else open(path, "wb") as file:
            file.writelines([head, *[piece * (_MB // len(piece))] * megabytes, tail])

    return write


def listing(name: str, write: Callable[[Path], object]) -> Callable[[Path], None]:
    def write_both(path: Path) -> None:
        write(path.with_name(name))
        path.write_text(f"x\n{name}\n")

    return write_both


def npy_claiming(shape: tuple[int, ...]) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})

    return write


def unwritten_hdf5(path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("data", (10**12, 4), "f4", chunks=(1024, 4))


def long_tfrecord(path: Path) -> None:
    path.write_bytes((length := struct.pack("<Q", 2**40)) + struct.pack("<I", masked_crc(length)))


def xlsx_bomb(path: Path) -> None:
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as book, book.open("xl/sharedStrings.xml", "w") as part:
        for _ in range(512):
            part.write(b"a" * _MB)


def xlsx_of_many_texts(path: Path) -> None:
    openpyxl.Workbook().save(path)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", b"a" * 1100 * _MB)


def sparse_file(path: Path) -> None:
    with open(path, "wb") as file:
        file.truncate(2048 * _MB)


def long_values(path: Path) -> None:
    with open(path, "w") as file:
        file.writelines(["x\n", *(f"{number:010000}\n" for number in range(60_000))])


def aliases(path: Path) -> None:
    lines = [f"k{level}: &k{level} [{', '.join([f'*k{level - 1}'] * 10)}]" for level in range(1, 12)]
    path.write_text("\n".join(["version: 1", "k0: &k0 [a]", *lines]))


def distinct_values(rows: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        ids = pa.array(np.random.default_rng(0).permutation(rows) + 10**11)
        pyarrow.csv.write_csv(pa.table({"x": ids}), path)

    return write


def one_entity(rows: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        times = np.random.default_rng(0).permutation(rows)
        pq.write_table(pa.table({"who": np.zeros(rows, np.int8), "t": times, "x": np.sin(times)}), path, 2**18)

    return write


def tiny_pngs(rows: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        Image.new("RGB", (2000, 2000), "red").save(buffer := io.BytesIO(), "PNG")
        pq.write_table(pa.table({"x": [buffer.getvalue()] * rows}), path)

    return write


_WINDOWS = {"window": {"length": 64, "stride": 16, "by": "who", "order_by": "t"}}
_IMAGE, _SMALL_IMAGE = {"x": {"type": "image", "size": 512}}, {"x": {"type": "image", "size": 64}}
CASES = {
    "a line of 1 GB": Case("a.csv", repeated(b"x\n1\n", b"7", 1024), "longer than 64 MB"),
    "an open quote": Case("a.csv", repeated(b'x,y\n1,"', b"2,3\n", 512), "longer than 64 MB"),
    "a cell of 20 MB": Case("a.csv", repeated(b"x\n", b"a", 20), "longer than 16 MB", _TEXT),
    "30M columns": Case("a.csv", repeated(b"x", b",c", 60, b"\n1\n"), "more than 1,000,000 columns"),
    "blank lines alone": Case("a.csv", repeated(b"", b"\n", 512), "hold no row"),
    "JSON nested 10M deep": Case("a.jsonl", repeated(b'{"x": 1}\n{"x": ', b"[", 10), "nested more than 32"),
    "an array nested 10M deep": Case("a.json", repeated(b"", b"[", 10), "nested more than 32"),
    "an endless JSON element": Case("a.json", repeated(b'[{"x": [', b"0,", 512), "over 64 MB"),
    "YAML aliases": Case("job.yaml", aliases, "expands past"),
    "YAML nested 1M deep": Case("job.yaml", repeated(b"version: 1\na: ", b"[", 1), "expands past"),
    "a table as the job": Case("job.yaml", repeated(b"", b"1,2\n", 512), "larger than 16 MB"),
    "a gzip bomb of rows": Case("a.csv.gz", repeated(b"x\n", b"1\n", 2048), "unpacks to more"),
    "an xlsx bomb": Case("a.xlsx", xlsx_bomb, "unpacks to more"),
    "a Parquet bomb": Case(
        "a.parquet",
        lambda path: pq.write_table(pa.table({"x": ["a" * 512 * _MB]}), path, compression="zstd"),
        "unpacks to more",
        _TEXT,
    ),
    "16 TB of unwritten HDF5": Case("a.h5", unwritten_hdf5, "unpacks to more", _TENSOR),
    "a row of 4 TB": Case("a.npy", npy_claiming((2, 10**12)), "larger than 1 GB", _TENSOR),
    "a listed array of 4 TB": Case("a.csv", listing("a.npy", npy_claiming((10**12,))), "not a whole", {"x": "tensor"}),
    "a record of 1 TB": Case("a.tfrecord", long_tfrecord, "larger than 1 GB"),
    "900M pixels": Case("a.csv", listing("a.png", lambda p: Image.new("1", (30_000,) * 2).save(p)), "pixels", _IMAGE),
    "a day of sound at 1 Hz": Case(
        "a.csv",
        listing("a.wav", lambda path: soundfile.write(path, np.zeros(86_400), 1)),
        "more than 134,217,728 samples",
        {"x": "audio"},
    ),
    "a rate of 1 GHz": Case(
        "a.csv", listing("a.wav", lambda path: soundfile.write(path, np.zeros(9), 10**9)), "rate", {"x": "audio"}
    ),
    "a listed file of 2 GB": Case("a.csv", listing("a.png", sparse_file), "larger than 1 GB", _IMAGE),
    "1.1 GB of a workbook's texts": Case("a.xlsx", xlsx_of_many_texts, "larger than 1 GB"),
    "200,000 classes": Case(
        "a.csv",
        distinct_values(200_000),
        "100,000",
        _X,
        {"heads": {"y": {"type": "multiclass", "from": "x", "reconstruct": True}}},
    ),
    "a vocabulary of 600 MB": Case("a.csv", long_values, "more than 256 MB", _TEXT),
    "a vocabulary of 20M": Case(
        "a.csv",
        distinct_values(10),
        "less than or equal to 10000000",
        {"x": {"type": "category", "max_size": 20_000_000}},
    ),
    "1M columns": Case("a.csv", lambda p: p.write_text("x" + ",c" * 999_999 + ("\n1" + ",2" * 999_999) * 20), None),
    "170M pixels": Case(
        "a.csv", listing("a.png", lambda p: Image.new("RGB", (13_000,) * 2).save(p)), None, _SMALL_IMAGE
    ),
    "2M distinct values": Case("a.csv", distinct_values(2_000_000), None, _TEXT),
    "20M distinct values": Case("a.csv", distinct_values(20_000_000), None, _TEXT),
    "an entity of 1M rows": Case("a.parquet", one_entity(1_000_000), None, _X, _WINDOWS),
    "an entity of 10M rows": Case("a.parquet", one_entity(10_000_000), None, _X, _WINDOWS),
    "100 tiny PNGs of 4M pixels": Case("a.parquet", tiny_pngs(100), None, _IMAGE),
    "1,000 tiny PNGs of 4M pixels": Case("a.parquet", tiny_pngs(1000), None, _IMAGE),
}


def run(case: Case, folder: Path) -> Measurement:
    job = {"version": 1, "source": {"path": case.file}, "features": case.features, "split": {"train": 1}}
    (folder / "job.yaml").write_text(json.dumps(job | case.sections))
    case.write(folder / case.file)
    command = [FULLPASS, "prepare", f"{folder}/job.yaml", "--out", f"{folder}/out"]
    if case.refusal is None:
        return measure([*command, "--workers", "2"], 0, _LARGE_CAP)
    is_the_jobs = case.file == "job.yaml" or "max_size" in str(case.features)
    found = measure([*command, "--workers", "2"], 2 if is_the_jobs else 1, _REFUSAL_CAP)
    if case.refusal not in found.printed or "Traceback" in found.printed:
        raise RuntimeError(f"it did not say {case.refusal!r}:\n{found.printed}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    print(machine())
    failed = False
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = run(CASES[name], Path(folder))
            except RuntimeError as error:
                print(f"{name:<29} FAILED: {error}", flush=True)
                failed = True
                continue
        said = found.printed.replace(folder, "").splitlines()[0]
        print(f"{name:<29} {found.seconds:6.1f} s {found.gigabytes:5.2f} GB  {said}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
