"""The benchmark table: a made-up click log of 13 numbers, 8 categories and 2 labels.

usage: python -m benchmarks.table ROWS FOLDER [--numbers N] [--categories N]

It writes table.csv, of about 150 MB for a million rows, and its job, table.yaml.
"""

import argparse
import concurrent.futures
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from benchmarks.measure import FULLPASS, Measurement, measure
from fullpass_common.files import storage
from fullpass_common.terminal.quiet import quiet
from transforms.lazy import tf

NUMBERS, CATEGORIES = 13, 8
_SPREADS = (1, 10, 100, 1000)
_VOCABULARY_SIZES = (3, 10, 30, 100, 1000, 5000, 20_000, 50_000)
_MISSING_SHARE = 0.02
_CELLS_AT_A_TIME = 4_000_000
_CHECKED_BATCH = 8192


def make_table(rows: int, folder: Path, numbers: int = NUMBERS, categories: int = CATEGORIES) -> Path:
    """Writes table.csv and table.yaml into the folder, and returns it. The same arguments give the same table."""
    if rows < 1 or numbers < 4 or categories < 2:
        raise ValueError("the table needs at least 1 row, 4 numbers and 2 categories")
    folder.mkdir(parents=True, exist_ok=True)
    features = {f"n{index}": "number" for index in range(numbers)}
    features |= {f"c{index}": "category" for index in range(categories)}
    heads = {"clicked": "binary", "spent": "regression"}
    job = {"version": 1, "source": {"path": "table.csv"}, "features": features, "heads": heads}
    (folder / "table.yaml").write_text(yaml.safe_dump(job, sort_keys=False))

    rng, step = np.random.default_rng(0), max(_CELLS_AT_A_TIME // len(features), 1)
    vocabularies = [_vocabulary(index) for index in range(categories)]
    unquoted = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with (folder / "table.csv").open("wb") as file:
        file.write(f"{','.join(features | heads)}\n".encode())
        for done in range(0, rows, step):
            columns = _random_columns(rng, min(step, rows - done), numbers, vocabularies)
            pyarrow.csv.write_csv(pa.table(columns, names=list(features | heads)), file, unquoted)
    return folder


def _vocabulary(index: int) -> pa.Array:
    size = _VOCABULARY_SIZES[index % len(_VOCABULARY_SIZES)]
    return pa.array(np.char.mod(f"c{index}_%x", np.arange(size)))


def _random_columns(rng: np.random.Generator, rows: int, numbers: int, vocabularies: list[pa.Array]) -> list[pa.Array]:
    """The numbers, the categories, and two labels that a model can learn from some of them."""
    scores = [rng.normal(size=rows) for _ in range(numbers)]
    # A power law: the commonest eighth of a category's values fills half of the rows.
    codes = [(rng.power(1 / 3, rows) * len(values)).astype(int) for values in vocabularies]
    columns = []
    for index, score in enumerate(scores):
        amounts = 5 * index + _SPREADS[index % len(_SPREADS)] * score
        columns.append(pa.array(amounts.round(3), mask=rng.uniform(size=rows) < _MISSING_SHARE))
    columns += [values.take(code) for values, code in zip(vocabularies, codes, strict=True)]
    interest = scores[0] + scores[1] * scores[2] + (codes[1] & 1)
    clicked = rng.binomial(1, 1 / (1 + np.exp(1 - interest)))
    return [*columns, pa.array(clicked), pa.array(rng.normal(20 + 5 * interest).round(2))]


def checked_count(shards: list[str]) -> int:
    """How many rows stock TensorFlow or Arrow reads, after checking that a standardized column has a spread of 1."""
    with quiet():
        values = _column(shards)
    if abs((spread := values[values != 0].std()) - 1) > 0.05:
        sys.exit(f"in {shards[0]} and the shards beside it, n3 has a spread of {spread}")
    return len(values)


def _column(shards: list[str]) -> np.ndarray:
    if shards[0].endswith(".parquet"):
        return pq.read_table(shards, columns=["n3"])["n3"].to_numpy()
    spec = {"n3": tf.io.FixedLenFeature([], tf.float32)}

    def read(shard: str) -> np.ndarray:
        batches = tf.data.TFRecordDataset(shard).batch(_CHECKED_BATCH)
        return np.concatenate([tf.io.parse_example(batch, spec)["n3"] for batch in batches])

    with concurrent.futures.ThreadPoolExecutor(2) as threads:
        return np.concatenate(list(threads.map(read, shards)))


def run_fullpass(table: Path, rows: int, workers: int, *flags: str) -> Measurement:
    out = table / "fullpass"
    command = ["prepare", str(table / "table.yaml"), "--out", str(out), "--workers", str(workers), *flags]
    found = measure([FULLPASS, *command])
    splits = storage.read_json(f"{out}/data/manifest.json")["splits"].values()
    if (count := checked_count([f"{out}/data/{file}" for split in splits for file in split["files"]])) != rows:
        sys.exit(f"fullpass wrote {count:,} records of {rows:,}")
    shutil.rmtree(out)
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--numbers", type=int, default=NUMBERS)
    parser.add_argument("--categories", type=int, default=CATEGORIES)
    try:
        make_table(**vars(parser.parse_args()))
    except ValueError as error:
        parser.error(str(error))
