"""The benchmark table: a click log of 13 numbers, 8 categories and 2 labels."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import Measurement, measure
from fullpass_common.files import storage
from fullpass_common.terminal.console import quiet
from transforms.lazy import tf

_CHECKED_BATCH = 65_536


def checked_count(shards: list[str]) -> int:
    """How many records stock TensorFlow reads, after checking that a standardized column has a spread of 1."""
    with quiet():
        values = _column(shards)
    if abs((spread := values[values != 0].std()) - 1) > 0.05:
        sys.exit(f"in {shards[0]} and the shards beside it, n3 has a spread of {spread}")
    return len(values)


def _column(shards: list[str]) -> np.ndarray:
    spec = {"n3": tf.io.FixedLenFeature([], tf.float32)}
    batches = tf.data.TFRecordDataset(shards).batch(_CHECKED_BATCH)
    return np.concatenate([tf.io.parse_example(batch, spec)["n3"] for batch in batches])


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
