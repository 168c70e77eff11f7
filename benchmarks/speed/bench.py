"""What all parts of the speed benchmark share."""

import dataclasses
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import measure
from benchmarks.table import make_table

WORKERS = 2
FULLPASS = Path(sys.executable).with_name("fullpass")
Pairs = list[tuple[float, float]]
"""Figures of fullpass, each beside the other side's."""


@dataclasses.dataclass(frozen=True)
class Result:
    work: str
    against: str
    pairs: Pairs
    target: float | None
    unit: str = "s"
    is_cost: bool = False
    """Whether the ratio is ours over theirs and the target its most, as opposed to a speed-up and its least."""
    is_bound: bool = False
    """Whether the other side did not do all of its work, so that the true ratio is higher."""

    def cells(self, is_judged: bool) -> list[str]:
        ratio = statistics.median(ours / theirs if self.is_cost else theirs / ours for ours, theirs in self.pairs)
        ours, theirs = (f"{statistics.median(side):,.2f} {self.unit}" for side in zip(*self.pairs, strict=True))
        over, target, verdict = "over " * self.is_bound, "", ""
        if self.target is not None:
            is_met = ratio <= self.target if self.is_cost else ratio >= self.target
            target = f"{'at most' if self.is_cost else 'at least'} {self.target:g}"
            verdict = ("met" if is_met else "not shown" if self.is_bound else "MISSED") * is_judged
        return [self.work, self.against, ours, over + theirs, f"{over}{ratio:.2f}", target, verdict]


@dataclasses.dataclass(frozen=True)
class Bench:
    scratch: Path
    scale: float
    pairs: int

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), 1)

    def table(self, rows: int) -> Path:
        """The folder of the benchmark table, which is made once."""
        folder = self.scratch / f"table-{rows}"
        return folder if folder.exists() else make_table(rows, folder)

    def paired(self, ours: Callable[[], float], theirs: Callable[[], float]) -> Pairs:
        """The sides take turns at going first."""
        found = []
        for pair in range(self.pairs):
            first, second = (theirs, ours) if pair % 2 else (ours, theirs)
            figures = {first: first(), second: second()}
            found.append((figures[ours], figures[theirs]))
        return found


def require(holds: bool, fault: str) -> None:
    if not holds:
        sys.exit(fault)


def run_side(name: str, *arguments: Path) -> tuple[float, dict[str, Any]]:
    """The seconds of one of the programs in `sides.py`, and what it found."""
    found = measure([sys.executable, Path(__file__).with_name("sides.py"), name, *arguments])
    return found.seconds, json.loads(found.printed.rpartition("result: ")[2].splitlines()[0])
