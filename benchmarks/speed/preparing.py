"""`prepare` on tables."""

import dataclasses
import importlib.util
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import CutShortError, Measurement, measure
from benchmarks.speed.bench import WORKERS, Bench, Result, require
from benchmarks.table import checked_count, make_table, run_fullpass

_ROWS = 4_000_000
_STOCK = "the stock recipe"
_WIDE_TARGET = 15
_MOST_GIGABYTES = 20


def against_the_stock_recipe(bench: Bench) -> Iterator[Result]:
    yield _beside_stock(bench, bench.scaled(_ROWS), 10)


def small_table(bench: Bench) -> Iterator[Result]:
    yield _beside_stock(bench, 2000, 2)


def against_a_careful_script(bench: Bench) -> Iterator[Result]:
    table, script = bench.table(rows := bench.scaled(_ROWS)), _Other("careful_script")
    pairs = bench.paired(lambda: run_fullpass(table, rows, WORKERS).seconds, lambda: script.seconds(table, rows))
    yield Result(f"prepare, {rows:,} rows", "a careful script, all in memory", pairs, 1, is_bound=script.fell_short)


def against_polars(bench: Bench) -> Iterator[Result]:
    """For comparison only, since that recipe does less work."""
    if not importlib.util.find_spec("polars"):
        print("polars: skipped, since Polars is not installed. `pip install polars` adds it.", flush=True)
        return
    table, recipe = bench.table(rows := bench.scaled(_ROWS)), _Other("polars_recipe", (str(WORKERS),))
    pairs = bench.paired(lambda: run_fullpass(table, rows, WORKERS).seconds, lambda: recipe.seconds(table, rows))
    yield Result(f"prepare, {rows:,} rows", "Polars, in memory, to Parquet", pairs, None, is_bound=recipe.fell_short)


def wide_table(bench: Bench) -> Iterator[Result]:
    """The stock recipe is stopped once it has taken longer than the target needs, or more memory than there is."""
    (numbers, categories), rows = (306, 192) if bench.scale == 1 else (26, 16), bench.scaled(100_000)
    table, recipe, pairs = make_table(rows, bench.scratch / "wide", numbers, categories), _stock_recipe(), []
    for _ in range(bench.pairs):
        ours = run_fullpass(table, rows, WORKERS).seconds
        pairs.append((ours, recipe.seconds(table, rows, Measurement(1.02 * _WIDE_TARGET * ours, _MOST_GIGABYTES))))
    work = f"prepare, {numbers + categories + 2} columns by {rows:,} rows"
    yield Result(work, f"{_STOCK}, widened", pairs, _WIDE_TARGET, is_bound=recipe.fell_short)


def large_table(bench: Bench) -> Iterator[Result]:
    rows = bench.scaled(_ROWS)
    tenth, whole = bench.table(rows), bench.table(10 * rows)
    runs = [
        (run_fullpass(whole, 10 * rows, WORKERS), run_fullpass(tenth, rows, WORKERS), run_fullpass(whole, 10 * rows, 1))
        for _ in range(bench.pairs)
    ]
    shutil.rmtree(whole)
    work, against = f"prepare, {10 * rows:,} rows", "itself on a tenth"
    yield Result(work, against, [(ours.seconds, small.seconds) for ours, small, _ in runs], 11, is_cost=True)
    yield Result(work, against, [(ours.gigabytes, small.gigabytes) for ours, small, _ in runs], 1.2, "GB", is_cost=True)
    yield Result(work, "3 GB", [(ours.gigabytes, 3) for ours, _, _ in runs], 1, "GB", is_cost=True)
    yield Result(work, "itself with one worker", [(ours.seconds, alone.seconds) for ours, _, alone in runs], 1.6)


def _beside_stock(bench: Bench, rows: int, target: float) -> Result:
    table, recipe = bench.table(rows), _stock_recipe()
    pairs = bench.paired(lambda: run_fullpass(table, rows, WORKERS).seconds, lambda: recipe.seconds(table, rows))
    return Result(f"prepare, {rows:,} rows", _STOCK, pairs, target, is_bound=recipe.fell_short)


@dataclasses.dataclass
class _Other:
    name: str
    """Of a module in `benchmarks.baselines`."""
    arguments: tuple[str, ...] = ()
    fell_short: bool = False
    """Whether a run was stopped or has lost rows, so that its time is only a lower bound."""

    def seconds(self, table: Path, rows: int, cap: Measurement | None = None) -> float:
        shutil.rmtree(out := table / "other", ignore_errors=True)
        program = [sys.executable, "-m", f"benchmarks.baselines.{self.name}"]
        try:
            seconds = measure([*program, table / "table.csv", out, *self.arguments], cap=cap).seconds
        except CutShortError as cut:
            self.fell_short = True
            return cut.found.seconds
        count = checked_count([str(shard) for shard in out.glob("part-*")])
        require(0 < count <= rows, f"{self.name} wrote {count:,} records of {rows:,}")
        if count < rows:
            self.fell_short = True
            print(f"{self.name} wrote only {count:,} records of {rows:,}, so its time is a lower bound.")
        shutil.rmtree(out)
        return seconds


def _stock_recipe() -> _Other:
    return _Other("stock_recipe", (str(WORKERS),))
