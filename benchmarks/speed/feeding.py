"""What follows `prepare`: reading shards, training on them, and predicting."""

import functools
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.arrays import prepare, prepare_frames
from benchmarks.measure import FULLPASS, Measurement, measure
from benchmarks.speed.bench import Bench, Result, require, run_side
from fullpass_common.files import storage


def reading_shards(bench: Bench) -> Iterator[Result]:
    out = _prepared_table(bench, rows := bench.scaled(4_000_000))
    expected = storage.read_json(f"{out}/data/manifest.json")["splits"]["train"]["examples"]

    def timed(side: str) -> Measurement:
        elapsed, found = run_side(side, out)
        require(found["rows"] == expected, f"{side} gave {found['rows']:,} rows of {expected:,}")
        require(abs(found["mean_square"] - 0.98) < 0.03, f"{side} gave values that are not standardized")
        return elapsed

    ours, theirs = bench.in_turns(lambda: timed("load_dataset"), lambda: timed("one_by_one"))
    shutil.rmtree(out)
    yield Result(f"load_dataset, the train split of {rows:,} rows", "parse_single_example", ours, theirs)


def epochs(bench: Bench) -> Iterator[Result]:
    def timed(side: str, out: Path) -> Measurement:
        found = run_side(side, out)[1]
        require(found["losses"][-1] < found["losses"][0], f"{side} did not learn: {found['losses']}")
        return Measurement(found["seconds"], 0)

    for kind, make in (("table", _table_to_train_on), ("windows", _windows), ("images", _images)):
        out = make(bench)
        ours, theirs = bench.in_turns(*(functools.partial(timed, side, out) for side in ("epoch", "cached_epoch")))
        yield Result(f"an epoch, {kind}", "batches cached in memory", ours, theirs, at_least=0.9)


def predicting(bench: Bench) -> Iterator[Result]:
    out, table = _prepared_table(bench, bench.scaled(400_000)), bench.table(rows := bench.scaled(1_000_000))
    measure([FULLPASS, "train", out, "--epochs", "1"])
    means = []

    def predict() -> Measurement:
        found = measure([FULLPASS, "predict", out, table / "table.csv", "--output", out / "p.parquet"])
        means.append(np.mean(answers := pq.read_table(out / "p.parquet")["spent"].to_numpy()))
        require(len(answers) == rows, f"predict wrote {len(answers):,} rows of {rows:,}")
        return found

    def call() -> Measurement:
        whole, found = run_side("call_the_export", out / "export/1", table / "table.csv")
        means.append(found["mean"])
        return Measurement(whole.seconds - found["seconds_to_get_the_batches"], 0)

    ours, theirs = bench.in_turns(predict, call)
    require(bool(np.allclose(means, means[0], 1e-6)), f"the mean answers differ: {means}")
    yield Result(f"predict, {rows:,} rows", "calling the export on batches in memory", ours, theirs, at_least=0.6)


def _prepared_table(bench: Bench, rows: int) -> Path:
    measure([FULLPASS, "prepare", bench.table(rows) / "table.yaml", "--out", out := bench.scratch / f"prepared-{rows}"])
    return out


def _table_to_train_on(bench: Bench) -> Path:
    return _prepared_table(bench, bench.scaled(400_000))


def _windows(bench: Bench) -> Path:
    (folder := bench.scratch / "windows").mkdir()
    prepare_frames(folder, max(bench.scaled(400_000), 50_000), window=100)
    return folder / "out"


def _images(bench: Bench) -> Path:
    (folder := bench.scratch / "images").mkdir()
    rng, count = np.random.default_rng(0), max(bench.scaled(4000), 400)
    light = rng.integers(0, 2, count)
    pixels = (rng.integers(0, 200, (count, 64, 64, 3)) + 50 * light[:, None, None, None]).astype(np.uint8)
    pq.write_table(pa.table({"photo": [each.tobytes() for each in pixels], "light": light}), folder / "images.parquet")
    photo = {"type": "image", "raw": {"shape": [64, 64, 3]}}
    job = {"source": {"path": "images.parquet"}, "features": {"photo": photo}, "heads": {"light": "binary"}}
    prepare(folder, job, count)
    return folder / "out"
