"""What all parts of the speed benchmark share."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement, measure
from benchmarks.table import make_table

WORKERS = 2
EARLIER = "0.1.0"
_EARLIER_COMMIT = "c1547e2"

Runs = list[Measurement]
HEADER = ["work", "against", "fullpass", "", "the other", "", "ratio", "target", ""]


@dataclasses.dataclass(frozen=True)
class Result:
    work: str
    against: str
    ours: Runs
    theirs: Runs
    at_most: float | None = None
    """The target for our time over theirs. Without one, that is the ratio too."""
    at_least: float | None = None
    """The target for their time over ours."""

    def cells(self, is_judged: bool) -> list[str]:
        costs = [ours.seconds / theirs.seconds for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        ratio = statistics.median(1 / cost if self.at_least else cost for cost in costs)
        target, verdict = "", ""
        if bound := self.at_least or self.at_most:
            target = f"{'at least' if self.at_least else 'at most'} {bound:.3g}"
            verdict = ("met" if (ratio >= bound if self.at_least else ratio <= bound) else "MISSED") * is_judged
        return [self.work, self.against, *_figures(self.ours), *_figures(self.theirs), f"{ratio:.2f}", target, verdict]


def _figures(runs: Runs) -> tuple[str, str]:
    seconds, peak = statistics.median(run.seconds for run in runs), max(run.gigabytes for run in runs)
    return f"{seconds:,.1f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms", f"{peak:.2f} GB" if peak else ""


@dataclasses.dataclass(frozen=True)
class Bench:
    scratch: Path
    tables: Path
    scale: float
    rounds: int

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def table(self, rows: int) -> Path:
        """The folder of the benchmark table, which is made once."""
        folder = self.tables / f"table-{rows}"
        return folder if folder.exists() else make_table(rows, folder)

    def in_turns(self, *sides: Callable[[], Measurement]) -> list[Runs]:
        """Each side's runs. They go in the given order and in the opposite one by turns."""
        runs: list[Runs] = [[] for _ in sides]
        for number in range(self.rounds):
            for own, side in list(zip(runs, sides, strict=True))[:: -1 if number % 2 else 1]:
                os.sync()  # or a side would wait for the disk to finish with the one before
                own.append(side())
        return runs

    def earlier_command(self) -> list[str]:
        """What runs `fullpass` as the earlier release had it, from the clone's history."""
        if not (folder := self.scratch / "earlier").exists():
            folder.mkdir()
            packages = ["etl", "runners", "trainer", "transforms"]
            archive = subprocess.check_output(["git", "archive", _EARLIER_COMMIT, *packages])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        return ["env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "runners"]


def require(holds: bool, fault: str) -> None:
    if not holds:
        sys.exit(fault)


def run_side(name: str, *arguments: Path | str) -> tuple[Measurement, dict[str, Any]]:
    """One of the programs in `sides.py`, and what it found."""
    found = measure([sys.executable, Path(__file__).with_name("sides.py"), name, *arguments])
    return found, json.loads(found.printed.rpartition("result: ")[2].splitlines()[0])
