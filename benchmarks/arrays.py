"""Memory and speed beyond tables: frames in windows, many small files, an analyzer in `preprocess`, and images.

usage: python -m benchmarks.arrays [frames] [files] [analyzer] [images] [--scale SHARE]

The inputs are generated in a temporary folder, which needs 35 GB at full scale, and are deleted afterwards.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image

from benchmarks import by_hand
from benchmarks.measure import FULLPASS, Measurement, machine, measure
from fullpass_common.files import storage

WORKERS = 2
PILLOW_SECONDS = 130  # at least two minutes, by a short trial
FRAME_WIDTH, WINDOW = 87, 2000
ANALYZER = """
import tensorflow_transform as tft

def centre(fields):
    return {"centred": fields["n0"] - tft.mean(fields["n0"])}
"""


def prepare(folder: Path, job: dict[str, Any], rows: int, workers: int = WORKERS) -> Measurement:
    (folder / "job.yaml").write_text(yaml.safe_dump({"version": 1} | job))
    arguments = ["prepare", str(folder / "job.yaml"), "--out", str(folder / "out"), "--workers", str(workers)]
    found = measure([FULLPASS, *arguments])
    if (kept := storage.read_json(f"{folder}/out/data/manifest.json")["rows"]["kept"]) != rows:
        sys.exit(f"fullpass kept {kept:,} rows of {rows:,}")
    return found


def compare_memory(title: str, run: Callable[[Path, int], Measurement], rows: int, folder: Path) -> Measurement:
    """Run on a tenth of the rows and then on all, whose results stay in the folder."""
    found = []
    for count in (rows // 10, rows):
        shutil.rmtree(folder)
        folder.mkdir()
        found.append(run(folder, count))
    tenth, whole = found
    ratio = f"{whole.gigabytes / tenth.gigabytes:.2f} times that for a tenth"
    print(f"{rows:,} {title}: {whole.seconds:.0f} s, {whole.gigabytes:.2f} GB, {ratio}", flush=True)
    return whole


def write_frames(folder: Path, rows: int) -> None:
    block = np.random.default_rng(0).random((100_000, FRAME_WIDTH), np.float32)
    block[:, -1] = block[:, -1].round()
    with h5py.File(folder / "frames.h5", "w") as file:
        matrix = file.create_dataset("data", (rows, FRAME_WIDTH), np.float32)
        for start in range(0, rows, len(block)):
            matrix[start : start + len(block)] = block[: rows - start]


def frames_job(window: int) -> dict[str, Any]:
    return {
        "source": {
            "path": "frames.h5",
            "fields": {"x": "data[:, 0:42]", "y": "data[:, 42:64]", "voice": "data[:, 86]"},
        },
        "window": {"length": window},
        "features": {"x": "tensor"},
        "heads": {"y": "regression", "voice": "binary"},
    }


def prepare_frames(folder: Path, rows: int, window: int = WINDOW) -> Measurement:
    write_frames(folder, rows)
    return prepare(folder, frames_job(window), rows)


def frames(folder: Path, scale: float) -> None:
    rows = round(10e9 * scale / (4 * FRAME_WIDTH))
    ours = compare_memory("frames in one HDF5 matrix", prepare_frames, rows, folder)
    written = by_hand.write_frames(folder / "frames.h5", folder / "frames.tfrecord", min(rows, 500_000))
    read, ours_read = by_hand.read_frames(folder / "frames.tfrecord"), by_hand.read_windows(folder / "out")
    for work, rate, theirs in (("written", rows / ours.seconds, written), ("read", ours_read, read)):
        print(f"Frames {work} a second: {rate:,.0f}, against {theirs:,.0f} one by one: {rate / theirs:.1f} times")


def write_small_files(folder: Path, rows: int) -> dict[str, Any]:
    """Returns their job."""
    rng = np.random.default_rng(0)
    for number in range(rows):
        with h5py.File(folder / f"{number % 10}_{number}.h5", "w") as file:
            file["features"] = rng.random((41, 48, 1), np.float32)
    source = {"path": "*.h5", "example": "file", "pattern": "{digit}_{take}.h5"}
    features = {"features": {"type": "tensor", "axis": None}}
    return {"source": source, "features": features, "heads": {"digit": "multiclass"}}


def prepare_files(folder: Path, rows: int) -> Measurement:
    return prepare(folder, write_small_files(folder, rows), rows)


def prepare_with_analyzer(folder: Path, rows: int) -> Measurement:
    rng = np.random.default_rng(0)
    names = [f"n{index}" for index in range(20)]
    pq.write_table(pa.table({name: rng.random(rows) for name in names}), folder / "table.parquet", row_group_size=10**5)
    (folder / "derive.py").write_text(ANALYZER)
    features = dict.fromkeys([*names, "centred"], "number")
    return prepare(
        folder, {"source": {"path": "table.parquet"}, "preprocess": "derive.py:centre", "features": features}, rows
    )


def images(folder: Path, scale: float) -> None:
    """A list that names the same few hundred photographs over and over, each of which is decoded every time."""
    rng = np.random.default_rng(0)
    for number in range(200):
        smooth = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8)).resize(
            (500, 375), Image.Resampling.BICUBIC
        )
        grainy = np.clip(np.asarray(smooth) + rng.normal(0, 6, (375, 500, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(grainy).save(folder / f"{number}.jpg", quality=90)
    paths = [folder / f"{number}.jpg" for number in range(200)]
    count = round(PILLOW_SECONDS * scale * by_hand.resize_images(paths * 25, WORKERS))
    paths = [paths[index % len(paths)] for index in range(count)]
    (folder / "list.csv").write_text("photo\n" + "".join(f"{path.name}\n" for path in paths))
    theirs = by_hand.resize_images(paths, WORKERS)
    ours = prepare(
        folder, {"source": {"path": "list.csv"}, "features": {"photo": {"type": "image", "size": 64}}}, count
    )
    rate = count / ours.seconds
    print(f"{count:,} images: {rate:,.0f} a second, against Pillow's {theirs:,.0f}: {rate / theirs:.2f} of its rate")


PARTS: dict[str, Callable[[Path, float], Any]] = {
    "frames": frames,
    "files": lambda folder, scale: compare_memory("HDF5 files", prepare_files, round(20_000 * scale), folder),
    "analyzer": lambda folder, scale: compare_memory(
        "rows with an analyzer", prepare_with_analyzer, round(8e6 * scale), folder
    ),
    "images": images,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="the share of the full size to run")
    arguments = parser.parse_args()
    print(f"{machine()}; {WORKERS} workers", flush=True)
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Path(scratch), arguments.scale)


if __name__ == "__main__":
    main()
