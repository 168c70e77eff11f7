"""How good the default model is: the mean of several seeds, beside boosted trees for tables.

usage: python -m benchmarks.quality [CASE ...] [--jobs FOLDER] [--seeds N] [--split validation]

scikit-learn's data sets come with it. Each other case needs its job file in --jobs, and is skipped without that.
Changes to the model are chosen on validation; the test split is for reporting.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import FULLPASS, machine, measure
from benchmarks.quality.cases import CASES, Case
from benchmarks.quality.trees import tree_score
from fullpass_common.files import storage
from fullpass_common.terminal.quiet import quiet
from fullpass_common.terminal.text import metric, table
from transforms.artifacts.prepared import Prepared
from transforms.heads.scores import error_in
from transforms.job.job_file import store_job


def measured(name: str, case: Case, jobs: Path, seeds: int, split: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        out, settings = f"{scratch}/out", [word for each in case.settings for word in ("--set", each)]
        measure([FULLPASS, "prepare", case.job_file(jobs, Path(scratch)), "--out", out, *settings])
        prepared = Prepared(out)
        runs = [_train(out, seed, split) for seed in range(seeds)]
        seconds = f"{min(seconds for seconds, _ in runs):.0f} s"
        for head, key, target in case.metrics:
            values, alone, trees = [scores[head][key] for _, scores in runs], "", ""
            if case.tries_heads_alone:
                store_job(
                    prepared.job.model_copy(update={"heads": {head: prepared.job.heads[head]}}), scratch, "a.yaml"
                )
                singles = [_train(out, seed, split, "--job", f"{scratch}/a.yaml")[1] for seed in range(seeds)]
                alone = metric(statistics.mean(scores[head][key] for scores in singles))
            if case.is_table:
                trees = metric(tree_score(prepared, head, key, split))
            mean, spread = statistics.mean(values), f"{min(values):.3f} to {max(values):.3f}"
            is_met = target is None or error_in(key, mean) <= error_in(key, target)
            yield [
                name,
                head,
                key,
                metric(mean),
                spread,
                alone,
                trees,
                f"{target or ''}",
                seconds,
                "MISSED" * (not is_met),
            ]


def _train(out: str, seed: int, split: str, *flags: str) -> tuple[float, dict[str, dict[str, float]]]:
    seconds = measure([sys.executable, "-m", "trainer.task", out, "--set", f"train.seed={seed}", *flags]).seconds
    return seconds, storage.read_json(f"{out}/model/metrics.json")[split]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=Path, default=Path("jobs"), metavar="FOLDER")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()!r}")

    print(machine(), flush=True)
    rows = [["job", "head", "metric", "mean", "seeds", "alone", "trees", "target", "training", ""]]
    with quiet():
        for name in arguments.cases or CASES:
            if lacking := CASES[name].lacking_file(arguments.jobs):
                print(f"{name}: skipped, since there is no {lacking}. --jobs names the folder of job files.")
                continue
            for row in measured(name, CASES[name], arguments.jobs, arguments.seeds, arguments.split):
                rows.append(row)
                print("  ".join(row), flush=True)
    print(f"\n{table(rows, left=3)}")


if __name__ == "__main__":
    main()
