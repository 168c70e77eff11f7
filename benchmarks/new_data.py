"""What the analysis costs when one file is added to ten, beside what it costs for all eleven.

usage: python -m benchmarks.new_data [--rows N] [--workers N]

The benchmark table is cut into eleven files. The statistics must come out equal.
"""

import argparse
import itertools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import machine, measure
from benchmarks.table import make_table
from fullpass_common.files import storage

_FILES = 11
# The analysis is a stage of one Beam job. Its time is that of building the stage, and from its plan to its saved graph.
_TIMING_THE_ANALYSIS = """
import time
from etl.increments import Summaries
from etl.stages.analyze import Analyze
from etl.write.manifest import Analysis
from fullpass.__main__ import main

def timed(name, function):
    def call(*arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        print("timed", name, start, time.perf_counter(), flush=True)
        return result
    return call

Analyze.expand = timed("build", Analyze.expand)
Summaries.plan = timed("plan", Summaries.plan)
Analysis.saved = staticmethod(timed("save", Analysis.saved))
main()
"""


def cut_into_files(table: Path, rows: int) -> list[Path]:
    paths = [table.with_name(f"day-{number:02}.csv") for number in range(_FILES)]
    with table.open("rb") as lines:
        header = next(lines)
        for path in paths:
            with path.open("wb") as file:
                file.writelines([header, *itertools.islice(lines, rows)])
    table.unlink()
    return paths


def prepare(folder: Path, workers: int, *flags: str) -> tuple[float, float, dict]:
    """The seconds of the analysis and of the whole command, and the manifest."""
    command = ["prepare", folder / "table.yaml", "--out", folder / "out", "--set", "source.path=day-*.csv", *flags]
    found = measure([sys.executable, "-c", _TIMING_THE_ANALYSIS, *map(str, command), "--workers", str(workers)])
    times = re.findall(r"timed (\w+) (\S+) (\S+)", found.printed)
    start, end = ({each[0]: float(each[column]) for each in times} for column in (1, 2))
    seconds = end["build"] - start["build"] + end["save"] - start["plan"]
    return seconds, found.seconds, storage.read_json(f"{folder}/out/data/manifest.json")


def require_equal(grown: dict, full: dict) -> None:
    if grown["analyzed_files"] != {"new": 1, "known": _FILES - 1}:
        sys.exit(f"the run analyzed {grown['analyzed_files']}")
    for section in ("features", "heads"):
        for name, stats in full[section].items():
            for key, value in stats.items():
                own = grown[section][name][key]
                if own != value and not (key.endswith(("mean", "std")) and np.allclose(own, value, 1e-12, 1e-12)):
                    sys.exit(f"{section}.{name}.{key} is {own}, and {value} in a full pass")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="in each file")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = make_table(_FILES * arguments.rows, Path(scratch))
        last = cut_into_files(folder / "table.csv", arguments.rows)[-1]
        waiting = last.rename(folder / "waiting")
        prepare(folder, arguments.workers)
        waiting.rename(last)
        grown, full = prepare(folder, arguments.workers), prepare(folder, arguments.workers, "--force")
    require_equal(grown[2], full[2])

    print(f"{machine()}; {arguments.workers} workers; {arguments.rows:,} rows in each file")
    for name, (analysis, whole, _) in (("one added to ten", grown), ("all eleven", full)):
        print(f"{name:<17} analysis {analysis:6.1f} s   whole command {whole:6.1f} s")
    print(f"The analysis takes {grown[0] / full[0]:.2f} of the time, and the command {grown[1] / full[1]:.2f}.")


if __name__ == "__main__":
    main()
