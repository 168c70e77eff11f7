"""Feeds damaged files to the readers and the job file's parser.

usage: python -m benchmarks.fuzz [--minutes N] [--seed N] [--only NAME] [--keep FOLDER]

A file may be read or refused. It may not raise anything but our own errors, take long, or give other rows when it is
cut between workers. A JSON array must give the rows that Python's own parser sees, and a CSV that Python's strict
parser takes must give its cells.
"""

import argparse
import collections
import csv
import gzip
import io
import json
import random
import struct
import tempfile
import time
import traceback
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.formats.tfrecord import masked_crc
from etl.read.reading import probe_source

_SLOW_SECONDS = 10
_PIECES = [
    *(bytes([byte]) for byte in b'""",,;\t|\n\n\r #[]{}:-.019eE\\&*!<>\'%\0\xff\xc3\xe9\x1a'),
    *(b"\r\n", b'""', b"\xef\xbb\xbf", b"\xff\xfe", b"sep=;\n", b"null", b"NaN", b"1e999", b"9" * 30, b"\\ud800"),
    *(b"[[[[", b'{"a":', b"\xe2\x80\xa8", b"\xc2\xa0", b"<<: *a\n", b"&a ", b"!!python/name:os.getcwd ", b"? ", b"  "),
    *("٣".encode(), b" PM", b" CST", b"+25:00", b"/", b"T", b" Europe/Oslo", b"0000", b"\xef\xb7\x90"),
]
_TABLE = {"a": "category", "b": "number", "t": "datetime"}
_JOB = """version: 1
source: {path: a.csv, delimiter: ";", encoding: utf-8, missing: [x], fields: {v: "data[:, 0:2]"}, pattern: "{p}.csv"}
features:
  x: &a {type: number, buckets: 3, replace: {a: 1}, default: 2}
  y: *a
  t: {type: datetime, format: "%Y", timezone: UTC, default: 2020}
  v: {type: tensor, shape: [null, 2], dtype: "<i2", axis: -1}
  i: {type: image, size: [2, 2], scale: [0, 1], raw: {shape: [2, 2, h], layout: hwc}}
heads:
  z: {type: multiclass, bins: [1, 2], loss: sparse_categorical_crossentropy}
split: {train: 0.5, test: 0.5}
train: {epochs: 1, optimizer: {class_name: SGD, config: {momentum: 0.9, nesterov: true}}}
"""


def samples() -> dict[str, tuple[bytes, dict[str, Any]]]:
    """By file name: a sound file, and the features that are read from it."""
    rows = [
        {"a": "x, y", "b": 1.5, "t": "2024-03-25 09:05:07 +01:00", "v": [[1, 2], [3, 4]]},
        {"a": 'é "q"\nz', "b": 1234, "t": "Mon, 25 Mar 2024 9:05 PM", "v": [[5, 6]]},
        {"a": "7", "b": -2, "t": "25/03/2024", "v": []},
    ] * 2
    text, book, table, archive = io.StringIO(), openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    cells: list[list[Any]] = [list(_TABLE), *([row[name] for name in _TABLE] for row in rows)]
    csv.writer(text).writerows(cells)
    for line in cells:
        book.worksheets[0].append(line)
    book.save(workbook := io.BytesIO())
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO(), compression="none")
    np.save(table, np.array([("x", 1.5)] * 3, [("a", "U3"), ("b", "f8")]))
    np.savez(archive, a=np.array(["x", "y"]), b=np.ones(2))
    with_lists, two = _TABLE | {"v": "tensor"}, {"a": "category", "b": "number"}
    return {
        "a.csv": (text.getvalue().encode(), _TABLE),
        "cells.csv": (text.getvalue().replace("é", "e").encode(), dict.fromkeys(_TABLE, "category")),
        "a.tsv": (text.getvalue().replace(",", "\t").encode("utf-16"), _TABLE),
        "a.csv.gz": (gzip.compress(text.getvalue().encode(), mtime=0), _TABLE),
        "a.jsonl": ("".join(json.dumps(row) + "\n" for row in rows).encode(), with_lists),
        "a.json": (json.dumps(rows, indent=1).encode(), with_lists),
        "a.txt": (text.getvalue().encode(), {"line": "text"}),
        "a.xlsx": (workbook.getvalue(), _TABLE),
        "a.parquet": (parquet.getvalue(), with_lists),
        "a.npy": (table.getvalue(), two),
        "a.npz": (archive.getvalue(), two),
        "a.tfrecord": (b"\n\x1d\n\x0c\n\x01a\x12\x07\n\x05\n\x03xyz\n\x0d\n\x01b\x12\x08\x12\x06\n\x04\0\0\x80?", two),
        "job.yaml": (_JOB.encode(), {}),
    }


def damaged(content: bytes, draws: random.Random) -> bytes:
    for _ in range(draws.choice([1, 1, 2, 3, 8])):
        start = draws.randrange(len(content) + 1)
        copied = content[(other := draws.randrange(len(content) + 1)) : other + draws.randrange(40)]
        new = draws.choice([b"", draws.randbytes(1), copied, *draws.sample(_PIECES, 4)])
        content = content[:start] + new + content[start + draws.choice([0, 0, 1, len(new), 5]) :]
    return content[: draws.randrange(len(content) + 1)] if draws.random() < 0.05 else content


def variant(name: str, content: bytes, draws: random.Random) -> bytes:
    """Where a checksum would stop nearly every change at once, the change is made below it."""
    if name.endswith(".tfrecord"):
        records = b"".join(framed(damaged(content, draws) if draws.random() < 0.5 else content) for _ in range(4))
        return damaged(records, draws) if draws.random() < 0.2 else records
    if name.endswith(".xlsx") and draws.random() < 0.9:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
            chosen = draws.choice([*old.namelist(), *["xl/worksheets/sheet1.xml"] * 20])
            for part in old.namelist():
                new.writestr(part, damaged(old.read(part), draws) if part == chosen else old.read(part))
        return buffer.getvalue()
    return damaged(content, draws)


def framed(record: bytes) -> bytes:
    return b"".join(part + struct.pack("<I", masked_crc(part)) for part in (struct.pack("<Q", len(record)), record))


def rows_of(path: Path, features: dict[str, Any], batch_bytes: int) -> dict[int, Any] | None:
    """By line, with None for one that is rejected. None if the file is refused."""
    job = transforms.Job(source={"path": path}, features=features)
    found: dict[int, Any] = {}
    try:
        (file,) = list_files(job.source)
        converter = probe_source([file], Request(job.source, job.needed_fields(), batch_bytes=batch_bytes)).open(file)
        for span in list(converter.reader.spans()):
            for rows in map(converter.convert, converter.batches(span)):
                for index, cells in enumerate(zip(*(each.to_pylist() for each in rows.columns.values()), strict=True)):
                    found[len(found)] = rows.row_numbers[index], None if index in rows.faults else cells
    except transforms.FullpassError:
        return None
    return found


def check(path: Path, features: dict[str, Any], cut: int) -> str:
    """Raises on a fault, and otherwise says what became of the file."""
    if not features:
        try:
            transforms.load_job(path)
        except transforms.JobError:
            return "refused"
        return "read"
    if (whole := rows_of(path, features, 2**24)) is None:
        return "refused"
    content = path.read_bytes()
    if (pieces := rows_of(path, features, cut)) is not None:
        for (line, cells), (other_line, others) in zip(whole.values(), pieces.values(), strict=True):
            assert line == other_line and (None in (cells, others) or repr(cells) == repr(others)), f"cut at {cut}"
    if path.name == "a.json" and isinstance(elements := _parsed(json.loads, content), list):
        assert len(elements) == len(whole), "other elements than Python's"
    if path.name == "cells.csv" and content.startswith(b"a,b,t\r\n") and b' "' not in content.replace(b' ""', b""):
        lines = _parsed(lambda data: list(csv.reader(io.StringIO(data.decode("ascii"), ""), strict=True)), content)
        for _, cells in whole.values() if lines and b"\0" not in content else ():
            assert cells is None or list(cells) in [line[:3] for line in lines], "other cells than Python's"
    return "read"


def _parsed(parse: Callable[[bytes], Any], content: bytes) -> Any:
    try:
        return parse(content)
    except (ValueError, csv.Error, RecursionError):
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--keep", type=Path, default=Path("out/fuzz"), help="where a file with a new fault is kept")
    arguments = parser.parse_args()
    sound, draws, end = samples(), random.Random(arguments.seed), time.monotonic() + 60 * arguments.minutes
    outcomes, faults = collections.Counter[str](), set[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder:
        while (start := time.monotonic()) < end:
            name = draws.choice(arguments.only or list(sound))
            (path := Path(folder, name)).write_bytes(content := variant(name, sound[name][0], draws))
            try:
                outcomes[check(path, sound[name][1], draws.randrange(20, 200))] += 1
                assert time.monotonic() - start < _SLOW_SECONDS, "slow"
            except Exception as error:
                outcomes["faults"] += 1
                frame = traceback.extract_tb(error.__traceback__)[-1]
                if (fault := (name, f"{type(error).__name__} at {frame.filename}:{frame.lineno}")) not in faults:
                    faults.add(fault)
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    (kept := arguments.keep / f"{len(faults)}-{name}").write_bytes(content)
                    print(f"{kept}: {fault[1]}: {str(error)[:100]!r}", flush=True)
    print(", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items()))
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
