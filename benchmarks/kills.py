"""Kills `prepare`, `train` and `predict` at random moments, and checks what each kill leaves.

usage: python -m benchmarks.kills [--kills N] [--signals NAME...] [--seed N]

After a kill, the folder must hold the earlier result or the new one, whole, and no process may be left. The same
command must then finish the work, leave nothing over, and spare the user's own files. Half of the kills come at a
random time, and half at a random change to the folder, since the moments that matter most are short.
"""

import argparse
import collections
import contextlib
import io
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import tensorflow as tf

import trainer
from benchmarks.measure import FULLPASS
from fullpass import cli

_ROWS = (20_000, 21_000)
_JOB = """version: 1
source: {path: table0.csv}
features: {id: {type: number, scale: none}, x: number, kind: category}
heads: {y: regression}
model: {build: "model.py:build"}
output: {shards: 3}
"""
_MODEL = """import keras
def build(inputs, heads):
    return {"y": keras.layers.Dense(1)(keras.layers.Dense(8, "relu")(inputs["x"][:, None]))}
"""
_OWN_FILES = ("data/notes.txt", "data/.partial-notes", "model/mine.keras", "export/notes.txt", "p.csv.bak")
_LEFTOVER = re.compile(r"\.partial-[0-9a-f]{32}|\.next-|\.fullpass-|/scratch|resume\.npz")
_SIGNALS = [signal.SIGKILL] * 3 + [signal.SIGINT, signal.SIGTERM]


def require(condition: object, failure: str) -> None:
    if not condition:
        raise AssertionError(failure)


class Command:
    """It has two versions, 0 and 1, whose results can be told apart."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.out, self.version = folder, folder / "out", 0

    def arguments(self) -> list[str]:
        raise NotImplementedError

    def whole_version(self) -> int:
        """That of the result in the folder. Fails unless the result is whole."""
        raise NotImplementedError

    def run(self) -> None:
        with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
            code = cli.run(self.arguments())
        require(code == 0, f"{self.arguments()} failed:\n{printed.getvalue()}")


class Prepare(Command):
    def arguments(self) -> list[str]:
        source = f"source.path=table{self.version}.csv"
        return ["prepare", f"{self.folder}/job.yaml", "--out", str(self.out), "--set", source]

    def whole_version(self) -> int:
        manifest = json.loads((self.out / "data/manifest.json").read_text())
        version = _ROWS.index(manifest["rows"]["kept"])
        shards = [f"{self.out}/data/{name}" for split in manifest["splits"].values() for name in split["files"]]
        (records,) = tf.data.TFRecordDataset(shards).batch(10**6)
        ids = tf.io.parse_example(records, {"id": tf.io.FixedLenFeature([], tf.float32)})["id"]
        require(np.array_equal(np.sort(ids), np.arange(_ROWS[version])), "the shards do not hold each row once")
        tf.saved_model.load(f"{self.out}/data/{manifest['transform_graph']}/transform_fn")
        return version


class Train(Command):
    def arguments(self) -> list[str]:
        return [
            "train",
            str(self.out),
            "--epochs",
            str(5 + self.version),
            "--set",
            f"train.seed={self.version}",
            "--publish",
        ]

    def whole_version(self) -> int:
        training, metrics = (json.loads((self.out / f"model/{n}.json").read_text()) for n in ("training", "metrics"))
        # A kill between the renames at the end leaves the newer files under other names, from which they are read.
        waiting = {path.name.removeprefix(".next-"): path for path in self.out.glob("model/.next-*.json")}
        if "training.json" in waiting:
            training = json.loads(waiting["training.json"].read_text())
            metrics = json.loads(waiting["metrics.json"].read_text()) if "metrics.json" in waiting else metrics
        inputs, labels, _ = next(iter(trainer.load_dataset(self.out, "test", 10**6)))
        error = np.abs(trainer.load_model(self.out)({"x": inputs["x"]})["y"] - labels["y"]).mean()
        error *= json.loads((self.out / "data/manifest.json").read_text())["heads"]["y"]["std"]
        require(np.isclose(error, metrics["test"]["y"]["mae"], rtol=1e-4), "the metrics are of another model")
        newest = max(self.out.glob("export/[0-9]*"), key=lambda path: int(path.name))
        export = tf.saved_model.load(str(newest))
        fields = {"id": np.zeros(1), "x": np.ones(1), "kind": ["a"]}
        answer = export.signatures["serving_default"](**{name: tf.constant(value) for name, value in fields.items()})
        require(abs(answer["y"][0] - 3) < 2, f"{newest} answers {answer['y'][0]}")
        return (5, 6).index(len(training["history"]["loss"]))


class Predict(Command):
    flags: tuple[str, ...] = ()
    written = "p.csv"

    def arguments(self) -> list[str]:
        files = [f"{self.folder}/table{self.version}.csv", "--output", f"{self.out}/p.csv"]
        return ["predict", str(self.out), *files, "--keep", "id", *self.flags]

    def whole_version(self) -> int:
        answers = pd.concat(map(pd.read_csv, sorted(self.out.glob(self.written))))
        require(np.array_equal(answers["id"], range(len(answers))) and answers["y"].notna().all(), "rows are lost")
        return _ROWS.index(len(answers))


class PredictInShards(Predict):
    flags = ("--runner", "direct")
    written = "p-*-of-*.csv"


def set_up(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for version, rows in enumerate(_ROWS):
        x = rng.normal(size=rows)
        table = {"id": range(rows), "x": x, "kind": rng.choice(list("abc"), rows), "y": 3 * x + rng.normal(size=rows)}
        pd.DataFrame(table).to_csv(folder / f"table{version}.csv", index=False)
    (folder / "job.yaml").write_text(_JOB)
    (folder / "model.py").write_text(_MODEL)
    for name in _OWN_FILES:
        (folder / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "out" / name).write_text("mine")


def run_until(command: Command, seconds: float, changes: float, sent: signal.Signals) -> tuple[int, float, int]:
    """Start it, and signal it after this time or this many changes. Returns its exit code, time and changes."""
    start, seen, listing = time.monotonic(), 0, _listing(command.out)
    arguments = [FULLPASS, *command.arguments()]
    (temporary := command.folder / "tmp").mkdir(exist_ok=True)
    environment = os.environ | {"TMPDIR": str(temporary)}
    with (
        tempfile.TemporaryFile() as printed,
        subprocess.Popen(arguments, stdout=printed, stderr=printed, env=environment) as process,
    ):
        while process.poll() is None and time.monotonic() - start < seconds and seen < changes:
            time.sleep(0.002)
            seen, listing = seen + (listing != (now := _listing(command.out))), now
        workers = []
        with contextlib.suppress(psutil.NoSuchProcess):
            workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(sent)
        code = process.wait(60)
        require(not psutil.wait_procs(workers, timeout=5)[1], "a worker is still running")
        printed.seek(0)
        require(code in (0, 130, -sent), f"it ended with {code}:\n{printed.read().decode()}")
    require(len(os.listdir(temporary)) <= (code < 0), f"temporary files pile up: {os.listdir(temporary)}")
    return code, time.monotonic() - start, seen


def _listing(folder: Path) -> list[str]:
    return [f"{parent}/{name}" for parent, folders, files in os.walk(folder) for name in folders + files]


def kill_and_check(command: Command, seconds: float, changes: float, sent: signal.Signals) -> str:
    """What came of it, in words."""
    command.version = 1 - command.version
    code = run_until(command, seconds, changes, sent)[0]
    found = command.whole_version()
    if code == 130:
        require(_leftovers(command.out) <= {"resume.npz"}, f"an interrupt left {_leftovers(command.out)}")
    if code:
        command.run()
    require(command.whole_version() == command.version, "the same command did not finish the work")
    require(not _leftovers(command.out), f"the same command left {_leftovers(command.out)}")
    require(len(list(command.out.glob("data/run-*"))) == 1, "the data of another run is still there")
    require(all((command.out / name).read_text() == "mine" for name in _OWN_FILES), "a file of the user's has changed")
    return "missed" if not code else "the new result" if found == command.version else "the earlier result"


def _leftovers(folder: Path) -> set[str]:
    return {found[0] for path in _listing(folder) if (found := _LEFTOVER.search(path))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--signals", nargs="+", default=_SIGNALS, type=signal.Signals.__getitem__, metavar="NAME")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would pass on ignoring it
    draws, outcomes = random.Random(arguments.seed), collections.Counter[tuple[str, str, str]]()
    with tempfile.TemporaryDirectory() as scratch:
        set_up(folder := Path(scratch))
        for kind, share in ((Prepare, 0.35), (Train, 0.35), (Predict, 0.15), (PredictInShards, 0.15)):
            (command := kind(folder)).run()
            command.version = 1
            _, seconds, changes = run_until(command, np.inf, np.inf, signal.SIGKILL)
            left = round(share * arguments.kills)
            while left:
                moment = (draws.uniform(0, seconds), np.inf) if left % 2 else (np.inf, draws.randint(1, changes))
                outcome = kill_and_check(command, moment[0], moment[1], sent := draws.choice(arguments.signals))
                if outcome != "missed":
                    left -= 1
                    outcomes[kind.__name__, sent.name, outcome] += 1
                print(kind.__name__, sent.name, moment, outcome, file=sys.stderr, flush=True)
    for (name, sent_name, outcome), count in outcomes.items():
        print(f"{name:<16} {sent_name:<8} left {outcome:<19} {count:>3} times")
    print(f"{outcomes.total()} kills, and every check passed.")


if __name__ == "__main__":
    main()
