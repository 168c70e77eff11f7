"""Joins and history at scale, beside a plain `prepare` and the same query in DuckDB alone; and one request to `serve`.

usage: python -m benchmarks.joins FOLDER [--events N] [--only prepare|serve]

The events are in random order, and one user has a third of them. The table of items has a quarter as many rows.
"""

import argparse
import http.client
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import psutil

from benchmarks.measure import FULLPASS, machine, measure

_TRAINED_EVENTS = 20_000
_REQUESTS, _TURNS = 200, 5

_OWN = {"amount": "number", "channel": "category"}
_COMPUTED = dict.fromkeys(("item.price", "visits", "usual", "largest", "sold"), "number") | {"item.kind": "category"}
_PLAIN = {"version": 1, "time": "at", "features": _OWN, "heads": {"bought": "binary"}}
_TABLES = {
    "join": {"item": {"path": "items.csv", "by": "item"}},
    "history": {
        "visits": {"count": "amount", "by": "user"},
        "usual": {"mean": "amount", "by": "user", "over": "1d"},
        "largest": {"max": "amount", "by": "user", "over": 10},
        "sold": {"sum": "amount", "by": "item", "over": "7d"},
    },
    "features": _OWN | _COMPUTED,
}
# No two events have the same time, so the rows before one are those that are strictly earlier.
_QUERY = """
    copy (
        select "at", amount, channel, bought, price as "item.price", kind as "item.kind",
            count(amount) over (by_user rows between unbounded preceding and 1 preceding) as visits,
            avg(amount) over (by_user range between interval 1 day preceding and to_microseconds(1) preceding) as usual,
            max(amount) over (by_user rows between 10 preceding and 1 preceding) as largest,
            coalesce(sum(amount) over (by_item range between to_days(7) preceding and to_microseconds(1) preceding), 0)
                as sold
        from 'events.csv' left join 'items.csv' using (item)
        window by_user as (partition by "user" order by "at"), by_item as (partition by item order by "at")
    ) to 'joined.parquet'
"""


def make_tables(folder: Path, events: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    jobs = {
        "plain": ("events.csv", {}),
        "tables": ("events.csv", _TABLES),
        "joined": ("joined.parquet", {"features": _TABLES["features"]}),
    }
    for name, (path, more) in jobs.items():
        (folder / f"{name}.yaml").write_text(json.dumps(_PLAIN | {"source": {"path": path}} | more))
    if (folder / "items.csv").exists():
        return
    rows = f"""
        select timestamp '2024-01-01' + to_milliseconds(n * 1000003 % {events} * 200) as "at",
            'u' || if(n % 3 = 0, 0, hash(n, 1) % {events // 20}) as "user",
            hash(n, 2) % {events // 4 * 11 // 10} as item,
            hash(n, 3) % 10000 / 100 as amount, 'c' || hash(n, 4) % 5 as channel, hash(n, 5) % 2 as bought
        from range({events}) as rows(n)
    """
    items = f"""
        select n as item, hash(n) % 5000 / 10 as price, 'k' || hash(n, 1) % 50 as kind
        from range({events // 4}) as rows(n)
    """
    for name, query in (("events", rows), ("items", items)):
        duckdb.execute(f"copy ({query}) to $path", {"path": str(folder / f"{name}.csv")})


def duckdb_alone(folder: Path) -> list[str]:
    return [sys.executable, "-c", f"import duckdb, os; os.chdir({str(folder)!r}); duckdb.execute({_QUERY!r})"]


def compare_prepare(folder: Path) -> None:
    runs = {
        name: measure([FULLPASS, "prepare", folder / f"{name}.yaml", "--out", folder / name, "--force"])
        for name in ("plain", "tables")
    }
    runs["DuckDB alone"] = measure(duckdb_alone(folder))
    manifest = json.loads((folder / "tables/data/manifest.json").read_text())
    joined = duckdb.read_parquet(str(folder / "joined.parquet"))
    training = joined.filter(
        duckdb.ColumnExpression("at") < duckdb.ConstantExpression(manifest["borders"]["from"]["validation"])
    )
    for name in (name for name, kind in _COMPUTED.items() if kind == "number"):
        (expected,) = training.aggregate(f'avg("{name}"), stddev_pop("{name}"), count(*) - count("{name}")').fetchall()
        np.testing.assert_allclose(
            [manifest["features"][name][key] for key in ("mean", "std", "missing")], expected, rtol=1e-9
        )
    for name, run in runs.items():
        print(f"{name}: {run.seconds:.0f} s, {run.gigabytes:.2f} GB")
    ratio = runs["tables"].seconds / (runs["plain"].seconds + runs["DuckDB alone"].seconds)
    print(f"With tables it takes {ratio:.2f} times as long as the other two together, and has DuckDB's statistics.")


def compare_requests(folder: Path) -> None:
    """Both models have the same features, and are trained on a few events. One is served with the large tables."""
    make_tables(small := folder / "small", _TRAINED_EVENTS)
    measure(duckdb_alone(small))
    for name in ("joined", "tables"):
        measure([FULLPASS, "run", small / f"{name}.yaml", "--out", small / name, "--epochs", "1"])
    tables = ["--table", f"source={folder}/events.csv", "--table", f"item={folder}/items.csv"]
    rows: dict[str, list[dict[str, Any]]] = {
        name: json.loads(relation.limit(_REQUESTS).df().to_json(orient="records", date_format="iso"))
        for name, relation in (
            ("joined", duckdb.read_parquet(str(small / "joined.parquet"))),
            ("tables", duckdb.read_csv(str(folder / "events.csv"))),
        )
    }
    with _Server(small / "joined") as without, _Server(small / "tables", *tables) as with_tables:
        turns = [(without.latency(rows["joined"]), with_tables.latency(rows["tables"])) for _ in range(_TURNS)]
        memory = psutil.Process(with_tables.process.pid).memory_info().rss / 1e9
    print(f"Serving with tables began after {with_tables.seconds:.0f} s, and holds {memory:.2f} GB.")
    plain, looked_up = (1000 * statistics.median(each) for each in zip(*turns, strict=True))
    print(
        f"One row: {plain:.1f} ms without tables, {looked_up:.1f} ms with them, {looked_up / plain:.2f} times as long."
    )


class _Server:
    def __init__(self, out: Path, *flags: str) -> None:
        start = time.perf_counter()
        self.process = subprocess.Popen(
            [FULLPASS, "serve", out, "--port", "0", *flags], stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdout
        ((address, self._route),) = re.findall(r"http://([^/]+)(\S+)", self.process.stdout.readline())
        self._address, self.seconds = address, time.perf_counter() - start

    def __enter__(self) -> "_Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def latency(self, rows: list[dict[str, Any]]) -> float:
        """The median, over one connection."""
        connection, seconds = http.client.HTTPConnection(self._address), []
        for body in [json.dumps({"instances": [row]}).encode() for row in rows]:
            start = time.perf_counter()
            connection.request("POST", self._route, body)
            reply = connection.getresponse().read()
            seconds.append(time.perf_counter() - start)
            assert b"predictions" in reply, reply
        return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--events", type=int, default=40_000_000)
    parser.add_argument("--only", choices=("prepare", "serve"))
    arguments = parser.parse_args()
    make_tables(folder := arguments.folder / f"{arguments.events}-events", arguments.events)
    print(f"{machine()}; {arguments.events:,} events")
    if arguments.only != "serve":
        compare_prepare(folder)
    if arguments.only != "prepare":
        compare_requests(folder)


if __name__ == "__main__":
    main()
