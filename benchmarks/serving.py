"""`fullpass serve` under concurrent load on loopback, beside calling the same export directly.

usage: python -m benchmarks.serving [--seconds N] [--connections N]

It trains a model on a generated table of 13 numbers and 8 categories. Then, for a minute, each connection sends one
instance at a time, and in the middle a new export arrives. Every answer is compared with stock TensorFlow's.
"""

import argparse
import asyncio
import dataclasses
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from benchmarks.measure import FULLPASS, machine, measure

_ROWS = 4096
_LARGE = 256
_SHORT_SECONDS = 5
_FLAT = 1.1

Table = dict[str, np.ndarray]


@dataclasses.dataclass
class Load:
    """What the clients of one run have seen."""

    latencies: list[float] = dataclasses.field(default_factory=list)
    failures: int = 0
    by_export: list[int] = dataclasses.field(default_factory=lambda: [0, 0])
    seconds: float = 0


def train_twice(folder: Path) -> Table:
    """Leaves one export in `out`, and one with other weights in `later`. Returns the rows without their label."""
    rng = np.random.default_rng(0)
    table: Table = {f"n{index}": rng.lognormal(size=_ROWS).round(3) for index in range(13)}
    table |= {f"c{index}": np.char.add("v", rng.integers(0, 2 ** (index + 2), _ROWS).astype(str)) for index in range(8)}
    labelled = table | {"clicked": (table["n0"] > table["n1"]).astype(int)}
    lines = [labelled, *zip(*labelled.values(), strict=True)]
    (folder / "table.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    features = {name: "number" if name.startswith("n") else "category" for name in table}
    job = {"version": 1, "source": {"path": "table.csv"}, "features": features, "heads": {"clicked": "binary"}}
    (folder / "job.yaml").write_text(json.dumps(job))
    measure([FULLPASS, "run", folder / "job.yaml", "--out", folder / "out", "--epochs", "1"])
    measure([FULLPASS, "train", folder / "out", "--job-dir", folder / "later", "--epochs", "3"])
    return table


def direct_caller(export: Path, table: Table) -> Callable[[slice], np.ndarray]:
    loaded = tf.saved_model.load(export)

    def call(rows: slice) -> np.ndarray:
        outputs = loaded.signatures["serving_default"](**{name: tf.constant(table[name][rows]) for name in table})
        return {name: values.numpy() for name, values in outputs.items()}["clicked_probability"]

    return call


def slices(size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, _ROWS, size)]


def direct_rate(call: Callable[[slice], np.ndarray], size: int) -> float:
    start, calls = time.perf_counter(), 0
    for rows in itertools.cycle(slices(size)):
        if time.perf_counter() - start > _SHORT_SECONDS:
            break
        call(rows)
        calls += 1
    return calls * size / (time.perf_counter() - start)


def messages(url: Any, table: Table, size: int) -> Iterator[tuple[slice, bytes]]:
    """Written out beforehand, so that the clients take little of the cores from the server."""
    for rows in slices(size):
        values = zip(*(column[rows].tolist() for column in table.values()), strict=True)
        body = json.dumps({"instances": [dict(zip(table, row, strict=True)) for row in values]})
        yield (
            rows,
            f"POST {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode(),
        )


async def run_load(
    url: Any, sent: list[tuple[slice, bytes]], expected: np.ndarray, connections: int, seconds: float
) -> Load:
    """`expected` has each export's probabilities. A connection that breaks ends the benchmark."""
    load, turns, start = Load(), itertools.cycle(sent), time.perf_counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        while (began := time.perf_counter()) < start + seconds:
            rows, message = next(turns)
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
            load.latencies.append(time.perf_counter() - began)
            found = [row["clicked_probability"] for row in json.loads(body).get("predictions", ())]
            gaps = np.abs(expected[:, rows] - found).max(axis=1) if found else np.ones(2)
            load.by_export[gaps.argmin()] += 1
            load.failures += bool(gaps.min() > 1e-4)
        writer.close()

    await asyncio.gather(*(client() for _ in range(connections)))
    load.seconds = time.perf_counter() - start
    return load


async def follow_memory(server: psutil.Process, folder: Path, seconds: int) -> list[float]:
    """In gigabytes, once a second. Half way through, the new export arrives."""
    sizes = []
    for second in range(seconds):
        if second == seconds // 2:
            shutil.move(folder / "later/export/1", folder / "out/export/2")
        await asyncio.sleep(1)
        sizes.append(server.memory_info().rss / 1e9)
    return sizes


async def compare(folder: Path, table: Table, server: psutil.Process, url: Any, connections: int, seconds: int) -> None:
    callers = [direct_caller(folder / name / "export/1", table) for name in ("out", "later")]
    expected = np.stack([call(slice(None)) for call in callers])
    direct = {size: direct_rate(callers[0], size) for size in (1, _LARGE)}
    single, large = (list(messages(url, table, size)) for size in (1, _LARGE))

    loads = {(1, 1): await run_load(url, single, expected, 1, _SHORT_SECONDS)}
    loads[_LARGE, 4] = await run_load(url, large, expected, 4, _SHORT_SECONDS)
    long, memory = await asyncio.gather(
        run_load(url, single, expected, connections, seconds), follow_memory(server, folder, seconds)
    )
    loads[1, connections] = long

    print(machine())
    print("instances connections    rows/s   direct ratio  median     99%   longest")
    for (size, clients), load in loads.items():
        rate, waits = len(load.latencies) * size / load.seconds, np.percentile(load.latencies, [50, 99, 100]) * 1000
        figures = f"{rate:9,.0f} {direct[size]:8,.0f} {rate / direct[size]:5.2f}"
        print(f"{size:9} {clients:11} {figures}", *(f"{wait:5.0f} ms" for wait in waits))
    failures, early = sum(load.failures for load in loads.values()), memory[seconds // 6]
    print(f"In {seconds} s, {long.by_export[0]:,} answers of the first export and {long.by_export[1]:,} of the second.")
    print(
        f"Failed or wrong: {failures}. Memory: {early:.2f} GB early, {max(memory):.2f} at most, {memory[-1]:.2f} last."
    )
    if failures or not all(long.by_export) or memory[-1] > _FLAT * early:
        sys.exit("A request failed, the new export was not taken up, or the memory grew.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--connections", type=int, default=64)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        table = train_twice(folder := Path(scratch))
        with psutil.Popen([FULLPASS, "serve", f"{folder}/out", "--port", "0"], stdout=subprocess.PIPE) as server:
            try:
                url = urllib.parse.urlsplit(server.stdout.readline().decode().split()[-1])
                asyncio.run(compare(folder, table, server, url, arguments.connections, arguments.seconds))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
