"""Where the processor time of `prepare` goes on the benchmark table, for each step beside its floor.

usage: python -m benchmarks.steps [ROWS] [--table FOLDER]

One worker prepares the table in this process, with a clock around each step. A floor is the least that the libraries
need for that step's bare work on the same rows, with no check.
"""

import argparse
import collections
import contextlib
import functools
import importlib
import inspect
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import fullpass
from benchmarks.table import make_table
from fullpass_common.patching import replaced
from fullpass_common.terminal.quiet import quiet
from fullpass_common.terminal.text import table
from runners.beam_options import beam_options

_STEPS = {
    "find where the file can be cut": "etl.formats.csv:CsvReader.spans",
    "read, and find the rows": "etl.formats.csv:CsvReader.read",
    "parse the cells": "etl.formats.csv:CsvReader._parse",
    "convert and check the fields": "etl.parsing.converter:Converter.convert",
    "hash the rows for their splits": "etl.staging.row_keys:RowKeys.with_keys",
    "shuffle for staging": "etl.stages.stage:stage_chunk",
    "write the staged files": "etl.read.inventory:write_staged",
    "load the training rows": "etl.analyze.training_rows:TrainingRows.load",
    "run the graph for the analysis": "etl.analyze.tft_patches:_RunGraph._handle_batch",
    "summarize the numbers": "etl.analyze.analyzer:_summaries",
    "count the texts": "etl.analyze.token_counts:TokenTask.summaries",
    "merge the summaries": "etl.analyze.analyzer:_Merge.add_input",
    "load the blocks": "etl.write.blocks:RowBlock.__init__",
    "look up the texts": "etl.write.by_text:GraphByText.of_texts",
    "shuffle the blocks": "etl.write.blocks:RowBlock.stored",
    "apply the graph to the numbers": "etl.write.by_text:GraphByText.of_others",
    "count for the report": "etl.write.writing:ShardWriter._profile",
    "lay out the records": "etl.write.records:Records.between",
    "encode and checksum": "etl.write.records:Records.__init__",
    "write the shards": "etl.write.writing:ShardWriter.write",
}
_FLOOR_BYTES, _CACHED_BYTES, _WRITTEN_BYTES = 12 * 2**20, 2**18, 2**28
_RECORD_BYTES, _STAGED_BYTES = 450, 220


class _Clocks:
    """Each second counts for the innermost step that is running."""

    def __init__(self) -> None:
        self.seconds: dict[str | None, float] = collections.defaultdict(float)
        self._running: list[str | None] = [None]
        self._since = time.process_time()

    @contextlib.contextmanager
    def running(self, step: str) -> Iterator[None]:
        self.read()
        self._running.append(step)
        try:
            yield
        finally:
            self.read()
            self._running.pop()

    def read(self) -> None:
        self.seconds[self._running[-1]] += (now := time.process_time()) - self._since
        self._since = now

    def around(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def each_item(*arguments: Any) -> Iterator[Any]:
            items = function(*arguments)
            while True:
                with self.running(step):
                    found = [*zip(range(1), items, strict=False)]
                if not found:
                    return
                yield found[0][1]

        is_lazy = inspect.isgeneratorfunction(function)
        return functools.wraps(function)(each_item if is_lazy else self.running(step)(function))


def measured(folder: Path, out: str) -> dict[str | None, float]:
    owners = {}
    for step, place in _STEPS.items():
        module, _, names = place.partition(":")
        *classes, name = names.split(".")
        owners[step] = functools.reduce(getattr, classes, importlib.import_module(module)), name
    with contextlib.ExitStack() as stack:
        clocks = _Clocks()
        for step, (owner, name) in owners.items():
            stack.enter_context(replaced(owner, **{name: clocks.around(step, getattr(owner, name))}))
        fullpass.prepare(folder / "table.yaml", out, beam_options(None, 1, []))
        clocks.read()
    return clocks.seconds


def floors(folder: Path, scratch: str) -> dict[str, float]:
    """In seconds for each row."""
    with (folder / "table.csv").open("rb") as file:
        text = file.read(_FLOOR_BYTES).rpartition(b"\n")[0]
    names = text.partition(b"\n")[0].decode().split(",")
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), strings_can_be_null=True)
    reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=_CACHED_BYTES)

    def parse() -> pa.Table:
        return pyarrow.csv.read_csv(pa.py_buffer(text), reading, convert_options=as_text)

    def line_ends() -> np.ndarray:
        with (folder / "table.csv").open("rb") as file:
            return np.frombuffer(file.read(len(text)), np.uint8) == 10

    def write(size: int) -> float:
        with tempfile.TemporaryFile(dir=scratch) as file:
            seconds = _seconds(lambda: file.write(bytes(_CACHED_BYTES * 8)), _WRITTEN_BYTES // _CACHED_BYTES // 8)
        return seconds * size / _CACHED_BYTES / 8

    cells = parse().combine_chunks().to_batches()[0]
    texts = [cells[name] for name in names if name.startswith("c")]
    written = [cells[name] for name in names if not name.startswith("c")]
    numbers = [np.nan_to_num(column.cast(pa.float64()).to_numpy(zero_copy_only=False)) for column in written]
    order, records = np.random.default_rng(0).permutation(rows := len(cells)), bytes(rows * _RECORD_BYTES)
    works: dict[str, Callable[[], object]] = {
        "find where the file can be cut": lambda: np.count_nonzero(line_ends()),
        "read, and find the rows": lambda: np.flatnonzero(line_ends()),
        "parse the cells": parse,
        "convert and check the fields": lambda: [column.cast(pa.float64()) for column in written],
        "hash the rows for their splits": lambda: [column.dictionary_encode() for column in texts],
        "shuffle for staging": lambda: [pc.take(column, order) for column in (*texts, *numbers)],
        "summarize the numbers": lambda: [np.sort(column[: rows * 4 // 5]) for column in numbers],
        "count the texts": lambda: [column[: rows * 4 // 5].value_counts() for column in texts],
        "look up the texts": lambda: [column.dictionary_encode() for column in texts],
        "shuffle the blocks": lambda: [column.take(order) for column in numbers],
        "count for the report": lambda: [np.sort(column) for column in numbers],
        "lay out the records": lambda: np.frombuffer(records, np.uint8).copy(),
        "encode and checksum": lambda: google_crc32c.value(records),
    }
    found = {step: _seconds(work, 3) / rows for step, work in works.items()}
    return found | {"write the staged files": write(_STAGED_BYTES), "write the shards": write(_RECORD_BYTES)}


def _seconds(work: Callable[[], object], times: int) -> float:
    start = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - start) / times


def main(rows: int, folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, quiet():
        folder = folder or make_table(rows, Path(scratch, "table"))
        seconds, least = measured(folder, f"{scratch}/out"), floors(folder, scratch)
    lines = [[step, f"{seconds[step] / rows * 1e6:.2f}", f"{least.get(step, 0) * 1e6:.2f}"] for step in _STEPS]
    totals = (sum(seconds[step] for step in _STEPS) / rows, sum(least.values()))
    lines.append(["all steps", *(f"{total * 1e6:.2f}" for total in totals)])
    print(table([["processor seconds for a million rows", "fullpass", "floor"], *lines], left=1))
    print(f"Tracing, Beam and the report took {seconds[None]:.1f} s more. Imports are not counted.", flush=True)
    os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int, nargs="?", default=4_000_000)
    parser.add_argument("--table", type=Path, dest="folder", help="one of so many rows that `benchmarks.table` wrote")
    main(**vars(parser.parse_args()))
