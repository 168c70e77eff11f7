"""One row through an export and through `serve`, and a small job that is run again."""

import functools
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.measure import FULLPASS, Measurement, measure
from benchmarks.speed.bench import EARLIER, Bench, Result, require, run_side
from fullpass_common.files import storage

_SMALL_ROWS = 2000


def one_row(bench: Bench) -> Iterator[Result]:
    table = bench.table(_SMALL_ROWS)
    out, earlier = _trained(bench, [FULLPASS], "now"), _trained(bench, bench.earlier_command(), "then")
    answers = []

    def timed(side: str, place: Path | str, is_compared: bool = True) -> Measurement:
        found = run_side(side, place, table / "table.csv")[1]
        answers.extend([found["mean"]] * is_compared)
        return Measurement(found["seconds"], 0)

    with subprocess.Popen([FULLPASS, "serve", out, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            served, called, called_earlier, empty = bench.in_turns(
                functools.partial(timed, "request_rows", server.stdout.readline().split()[-1]),
                functools.partial(timed, "call_on_rows", out / "export/1"),
                functools.partial(timed, "call_on_rows", earlier / "export/1", False),
                functools.partial(timed, "call_an_empty_model", out / "export/1", False),
            )
        finally:
            server.terminate()
    require(bool(np.allclose(answers, answers[0], 1e-5)), f"the mean answers differ: {answers}")
    yield Result("one row through serve", "calling the export", served, called, at_least=0.6)
    yield Result("one row through the export", f"that of {EARLIER}", called, called_earlier, at_most=1 / 3)
    yield Result("one row through the export", "a model that does nothing", called, empty)


def running_again(bench: Bench) -> Iterator[Result]:
    def again(command: list[str], out: Path) -> Measurement:
        before = storage.read_json(f"{out}/data/manifest.json")["id"]
        found = measure([*command, "run", table / "table.yaml", "--out", out, "--set", "train.epochs=1"])
        require(storage.read_json(f"{out}/data/manifest.json")["id"] == before, "the data was prepared again")
        shutil.rmtree(out / "export/2", ignore_errors=True)  # unless the gate has held it back
        return found

    table, commands = bench.table(_SMALL_ROWS), {"now": [FULLPASS], "then": bench.earlier_command()}
    sides = (functools.partial(again, command, _trained(bench, command, name)) for name, command in commands.items())
    ours, theirs = bench.in_turns(*sides)
    yield Result(f"run again for one epoch, {_SMALL_ROWS:,} rows", EARLIER, ours, theirs, at_most=0.5)


def _trained(bench: Bench, command: list[str], name: str) -> Path:
    if not (out := bench.scratch / name).exists():
        measure([*command, "run", bench.table(_SMALL_ROWS) / "table.yaml", "--out", out, "--set", "train.epochs=2"])
    return out
