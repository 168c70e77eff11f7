"""Runs job files as written, and prints each head's metrics on the test split beside the baseline.

usage: python -m benchmarks.quality JOB...
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import machine, measure
from transforms import storage


def report(job: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        seconds = measure([Path(sys.executable).with_name("fullpass"), "run", job, "--out", out]).seconds
        metrics = storage.read_json(f"{out}/model/metrics.json")["test"]
    print(f"{job.stem}: {seconds:.0f} s")
    for head, scores in metrics.items():
        figures = (
            f"{name} {scores[name]:.3f} ({base:.3f})" for name, base in scores["baseline"].items() if base is not None
        )
        print(f"  {head}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    print(machine())
    for path in sys.argv[1:]:
        report(Path(path))
