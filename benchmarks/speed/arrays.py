"""`prepare` on one huge matrix, and on many small files."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.arrays import FRAME_WIDTH, WINDOW, frames_job, prepare, write_frames, write_small_files
from benchmarks.measure import Measurement
from benchmarks.speed.bench import WORKERS, Bench, Result, require, run_side
from fullpass_common.files import storage

_DECODE = """
def read(content):
    level, histogram = 0.0, [0.0] * 16
    for step in range(20 * len(content)):
        level = 0.9 * level + 0.1 * content[step % len(content)]
        histogram[int(level) // 16] += 1
    return {"histogram": histogram, "first": content[0] / 255}
"""


def matrix_to_windows(bench: Bench) -> Iterator[Result]:
    (folder := bench.scratch / "frames").mkdir()
    write_frames(folder, rows := bench.scaled(10**10 // (4 * FRAME_WIDTH)))

    def ours() -> Measurement:
        found, manifest = _prepared(folder, frames_job(WINDOW), rows, "x", WORKERS)
        windows = sum(split["examples"] for split in manifest["splits"].values())
        require(rows // WINDOW - 2 <= windows <= rows // WINDOW, f"{rows:,} frames became {windows:,} windows")
        return found

    def theirs() -> Measurement:
        found, copied = run_side("copy_a_matrix", folder / "frames.h5", folder / "copy")
        require(copied["bytes"] == copied["expected"], "the copy is not whole")
        (folder / "copy").unlink()
        return found

    runs = bench.in_turns(ours, theirs)
    shutil.rmtree(folder)
    work = f"prepare, {rows * 4 * FRAME_WIDTH / 1e9:.2g} GB of HDF5 to windows"
    yield Result(work, "two reads and a write", runs[0], runs[1], at_least=0.4)


def python_decode(bench: Bench) -> Iterator[Result]:
    (folder := bench.scratch / "decode").mkdir()
    rng, count = np.random.default_rng(0), max(bench.scaled(10_000), 2000)
    for number in range(count):
        (folder / f"{number}.dat").write_bytes(rng.bytes(1500))
    (folder / "mine.py").write_text(_DECODE)
    source = {"path": "*.dat", "decode": "mine.py:read"}
    job = {"source": source, "features": {"histogram": "tensor", "first": "number"}}
    yield _with_two_workers(bench, f"prepare, {count:,} files by a pure-Python decode", folder, job, count, "first")


def small_files(bench: Bench) -> Iterator[Result]:
    (folder := bench.scratch / "files").mkdir()
    job = write_small_files(folder, count := bench.scaled(20_000))
    yield _with_two_workers(bench, f"prepare, {count:,} small HDF5 files", folder, job, count, "features")


def _with_two_workers(bench: Bench, work: str, folder: Path, job: dict[str, Any], rows: int, uniform: str) -> Result:
    run = functools.partial(_prepared, folder, job, rows, uniform)
    ours, theirs = bench.in_turns(lambda: run(WORKERS)[0], lambda: run(1)[0])
    shutil.rmtree(folder)
    return Result(work, "one worker", ours, theirs, at_least=1.7)


def _prepared(folder: Path, job: dict[str, Any], rows: int, uniform: str, workers: int) -> tuple[Measurement, Any]:
    """With the manifest. `uniform` is a feature whose values were drawn evenly from 0 to 1."""
    found, manifest = prepare(folder, job, rows, workers), storage.read_json(f"{folder}/out/data/manifest.json")
    require(bool(np.allclose(manifest["features"][uniform]["mean"], 0.5, atol=0.03)), "the means are wrong")
    shutil.rmtree(folder / "out")
    return found, manifest
