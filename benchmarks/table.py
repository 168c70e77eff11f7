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


def count_and_spread(shards: list[str]) -> tuple[int, float]:
    """How many records there are, and the spread of one standardized column, as stock TensorFlow reads them."""
    spec = {"n3": tf.io.FixedLenFeature([], tf.float32)}
    batches = tf.data.TFRecordDataset(shards).batch(_CHECKED_BATCH)
    values = np.concatenate([tf.io.parse_example(batch, spec)["n3"] for batch in batches])
    return len(values), float(values[values != 0].std())


def check(side: str, shards: list[str], rows: int) -> None:
    count, spread = count_and_spread(shards)
    if count != rows or abs(spread - 1) > 0.05:
        sys.exit(f"{side} wrote {count} records of {rows}, in which n3 has a spread of {spread}")


def make_table(tools: Path, rows: int, folder: Path) -> Path:
    subprocess.run([sys.executable, tools / "make_table.py", str(rows), folder], check=True)
    return folder


def run_fullpass(table: Path, rows: int, workers: int) -> Measurement:
    out = table / "fullpass"
    command = ["prepare", str(table / "table.yaml"), "--out", str(out), "--workers", str(workers)]
    found = measure([Path(sys.executable).with_name("fullpass"), *command])
    splits = storage.read_json(f"{out}/data/manifest.json")["splits"].values()
    check("fullpass", [f"{out}/data/{file}" for split in splits for file in split["files"]], rows)
    shutil.rmtree(out)
    return found


def run_stock(tools: Path, table: Path, rows: int, workers: int) -> Measurement:
    out = table / "stock"
    found = measure([sys.executable, tools / "stock_recipe.py", table / "table.csv", out, str(workers)])
    check("the stock recipe", [str(shard) for shard in out.glob("part-*")], rows)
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
