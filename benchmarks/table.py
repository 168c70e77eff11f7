"""`fullpass prepare` beside the stock tf.Transform recipe, on a click log of 13 numbers, 8 categories and 2 labels.

usage: python -m benchmarks.table TOOLS [--rows N] [--workers N]

TOOLS is the folder with make_table.py and stock_recipe.py. Both sides' results are checked before they are compared.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.measure import Measurement, machine, measure
from transforms import storage

_CHECKED_BATCH = 65_536


def checked_count(shards: list[str]) -> int:
    """How many records stock TensorFlow reads, after checking that a standardized column has a spread of 1."""
    spec = {"n3": tf.io.FixedLenFeature([], tf.float32)}
    batches = tf.data.TFRecordDataset(shards).batch(_CHECKED_BATCH)
    values = np.concatenate([tf.io.parse_example(batch, spec)["n3"] for batch in batches])
    if abs((spread := values[values != 0].std()) - 1) > 0.05:
        sys.exit(f"in {shards[0]} and the shards beside it, n3 has a spread of {spread}")
    return len(values)


def make_table(tools: Path, rows: int, folder: Path) -> Path:
    subprocess.run([sys.executable, tools / "make_table.py", str(rows), folder], check=True)
    return folder


def run_fullpass(table: Path, rows: int, workers: int, *flags: str) -> Measurement:
    out = table / "fullpass"
    command = ["prepare", str(table / "table.yaml"), "--out", str(out), "--workers", str(workers), *flags]
    found = measure([Path(sys.executable).with_name("fullpass"), *command])
    splits = storage.read_json(f"{out}/data/manifest.json")["splits"].values()
    if (count := checked_count([f"{out}/data/{file}" for split in splits for file in split["files"]])) != rows:
        sys.exit(f"fullpass wrote {count:,} records of {rows:,}")
    shutil.rmtree(out)
    return found


def run_stock(tools: Path, table: Path, rows: int, workers: int) -> Measurement:
    out = table / "stock"
    found = measure([sys.executable, tools / "stock_recipe.py", table / "table.csv", out, str(workers)])
    if (count := checked_count([str(shard) for shard in out.glob("part-*")])) != rows:
        print(f"The stock recipe wrote only {count:,} records of {rows:,}, so its time is a lower bound.")
    shutil.rmtree(out)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", type=Path)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    tools, rows, workers = arguments.tools, arguments.rows, arguments.workers

    with tempfile.TemporaryDirectory() as scratch:
        tenth = run_fullpass(make_table(tools, rows // 10, Path(scratch, "tenth")), rows // 10, workers)
        table = make_table(tools, rows, Path(scratch, "whole"))
        ours, stock = run_fullpass(table, rows, workers), run_stock(tools, table, rows, workers)

    print(f"{machine()}; {workers} workers")
    for name, count, found in (
        ("stock recipe", rows, stock),
        ("fullpass", rows, ours),
        ("fullpass", rows // 10, tenth),
    ):
        print(f"{name:<13} {count:>11,} rows {found.seconds:8.1f} s {found.gigabytes:6.2f} GB")
    print(f"Speed: {stock.seconds / ours.seconds:.1f} times the stock recipe's.")
    print(f"Memory: {ours.gigabytes / tenth.gigabytes:.2f} times that for a tenth of the rows.")


if __name__ == "__main__":
    main()
