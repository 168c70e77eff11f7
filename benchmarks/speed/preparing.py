"""`prepare` on tables."""

import functools
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Measurement, measure
from benchmarks.speed.bench import WORKERS, Bench, Result, require
from benchmarks.table import CATEGORIES, NUMBERS, checked_count, make_table, run_fullpass
from runners.flink_cluster import flink_cluster

_ROWS, _MANY_ROWS = 4_000_000, 16_000_000
_PEERS = {"Polars": "polars_recipe", "DuckDB": "duckdb_recipe"}


def against_peers(bench: Bench) -> Iterator[Result]:
    return _against_peers(bench, bench.scaled(_ROWS), 1.75)


def against_peers_at_scale(bench: Bench) -> Iterator[Result]:
    return _against_peers(bench, bench.scaled(_MANY_ROWS), 1)


def two_workers(bench: Bench) -> Iterator[Result]:
    table = bench.table(rows := bench.scaled(_MANY_ROWS))
    runs = bench.in_turns(lambda: run_fullpass(table, rows, WORKERS), lambda: run_fullpass(table, rows, 1))
    yield Result(f"prepare, {rows:,} rows", "one worker", runs[0], runs[1], at_least=1.85)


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


def _against_peers(bench: Bench, rows: int, target: float) -> Iterator[Result]:
    table = bench.table(rows)
    peers = (functools.partial(_run_peer, module, table, rows) for module in _PEERS.values())
    ours, *others = bench.in_turns(lambda: run_fullpass(table, rows, WORKERS), *peers)
    for name, theirs in zip(_PEERS, others, strict=True):
        yield Result(f"prepare, {rows:,} rows", name, ours, theirs, at_most=target if name == "Polars" else None)


def _run_peer(module: str, table: Path, rows: int) -> Measurement:
    out = table / "other"
    found = measure([sys.executable, "-m", f"benchmarks.baselines.{module}", table / "table.csv", out, str(WORKERS)])
    count = checked_count([str(part) for part in out.glob("part-*")])
    require(count == rows, f"{module} wrote {count:,} rows of {rows:,}")
    shutil.rmtree(out)
    return found
