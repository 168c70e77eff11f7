"""`Sort`: for windows, the staged rows in the order of their entities and times."""

import dataclasses
import functools

import apache_beam as beam

from etl.publishing import RunFolder
from etl.read.inventory import Staged
from etl.staging.files import StagedFile
from etl.staging.sorting import SortTask, plan_sort, sorted_files
from fullpass_common.files import storage
from fullpass_common.terminal.progress import begin_phase
from runners.steps import ScatterGather
from transforms.job.definition import Job


class Sort(beam.PTransform):
    """`Staged` -> `Staged`. Each task merges one range of keys from all files."""

    def __init__(self, job: Job, run: RunFolder) -> None:
        super().__init__()
        self._window, self._run = job.window, run

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        if not (self._window and (self._window.by or self._window.order_by)):
            return staged
        plan, gather = functools.partial(_plan, self._run), functools.partial(_sorted, self._run)
        return staged | "MergeRanges" >> ScatterGather(plan, SortTask.merge, gather)


def _plan(run: RunFolder, staged: Staged) -> list[SortTask]:
    begin_phase("Sorting", sum(file.rows for file in staged.files), " rows")
    return plan_sort(staged.files, staged.part_keys, run.work("sorted"))


def _sorted(run: RunFolder, staged: Staged, merged: list[tuple[int, StagedFile | None]]) -> Staged:
    storage.remove_folder(run.work("staged"))
    return dataclasses.replace(staged, files=sorted_files(merged), part_keys={}, known=frozenset())
