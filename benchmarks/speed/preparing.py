"""`prepare` on tables."""

import functools
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import Measurement, measure
from benchmarks.speed.bench import WORKERS, Bench, Result, Runs, require
from benchmarks.table import CATEGORIES, NUMBERS, checked_count, make_table, run_fullpass
from runners.flink_cluster import flink_cluster

_ROWS, _MANY_ROWS = 4_000_000, 16_000_000
_PEERS = {"Polars": "polars_recipe", "DuckDB": "duckdb_recipe"}


def against_peers(bench: Bench) -> Iterator[Result]:
    table = bench.table(rows := bench.scaled(_ROWS))
    ours, *peers = bench.in_turns(lambda: run_fullpass(table, rows, WORKERS), *_peers(table, rows))
    return _beside_peers(rows, ours, peers, 1.75)


def against_peers_at_scale(bench: Bench) -> Iterator[Result]:
    table = bench.table(rows := bench.scaled(_MANY_ROWS))
    with_one, with_two = (functools.partial(run_fullpass, table, rows, workers) for workers in (1, WORKERS))
    alone, ours, *peers = bench.in_turns(with_one, with_two, *_peers(table, rows))
    yield from _beside_peers(rows, ours, peers, 1)
    yield Result(f"prepare, {rows:,} rows", "one worker", ours, alone, at_least=1.85)


def wide_table(bench: Bench) -> Iterator[Result]:
    (numbers, categories), rows = (306, 192) if bench.scale == 1 else (26, 16), bench.scaled(100_000)
    columns = numbers + categories + 2
    narrow = bench.table(as_many := rows * columns // (NUMBERS + CATEGORIES + 2))
    wide = make_table(rows, bench.scratch / "wide", numbers, categories)
    runs = bench.in_turns(lambda: run_fullpass(wide, rows, WORKERS), lambda: run_fullpass(narrow, as_many, WORKERS))
    yield Result(f"prepare, {columns} columns by {rows:,} rows", "a narrow table", runs[0], runs[1], at_most=1.5)


def on_flink(bench: Bench) -> Iterator[Result]:
    def with_a_cluster() -> Measurement:
        with flink_cluster() as cluster:
            return Measurement(local("--runner", "flink", "--flink_master", cluster.master).seconds, 0)

    local = functools.partial(run_fullpass, bench.table(rows := bench.scaled(_ROWS)), rows, WORKERS)
    ours, theirs = bench.in_turns(with_a_cluster, local)
    yield Result(f"prepare on Flink, {rows:,} rows", "the local runner", ours, theirs, at_most=2)


def _peers(table: Path, rows: int) -> list[Callable[[], Measurement]]:
    return [functools.partial(_run_peer, module, table, rows) for module in _PEERS.values()]


def _beside_peers(rows: int, ours: Runs, peers: list[Runs], target: float) -> Iterator[Result]:
    for name, theirs in zip(_PEERS, peers, strict=True):
        yield Result(f"prepare, {rows:,} rows", name, ours, theirs, at_most=target if name == "Polars" else None)


def _run_peer(module: str, table: Path, rows: int) -> Measurement:
    out = table / "other"
    found = measure([sys.executable, "-m", f"benchmarks.baselines.{module}", table / "table.csv", out, str(WORKERS)])
    count = checked_count([str(part) for part in out.glob("part-*")])
    require(count == rows, f"{module} wrote {count:,} rows of {rows:,}")
    shutil.rmtree(out)
    return found
