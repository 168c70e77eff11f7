"""`Split`: finds the rule that gives each staged row its split. No row moves."""

import dataclasses
import functools

import apache_beam as beam

from etl.read.inventory import Staged
from etl.staging import borders
from etl.staging.splitting import Splitter
from runners.steps import ScatterGather, step
from transforms.job.definition import Job


class Split(beam.PTransform):
    """`Staged` -> `Staged`, with its splitter."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        job, by_hash = self._job, Splitter.by_hash(self._job.shares())
        if job.order_by and by_hash.cuts:
            plan, gather = functools.partial(_plan_counts, by_hash), functools.partial(_by_time, by_hash)
            return staged | "FindBorders" >> ScatterGather(plan, borders.CountTask.count, gather)
        if job.order_by or (job.window and not job.split.by):
            return staged | "InOrder" >> step(_in_order, job.shares())
        return staged | "ByHash" >> step(_with_splitter, by_hash)


def _plan_counts(by_hash: Splitter, staged: Staged) -> list[borders.CountTask]:
    brackets = borders.brackets(staged.order_sketches, by_hash.cuts)
    return [borders.CountTask(file, brackets) for file in staged.training]


def _by_time(by_hash: Splitter, staged: Staged, counts: list[borders.Counts]) -> Staged:
    return _with_splitter(staged, Splitter(by_hash.splits, borders.borders(counts, by_hash.cuts), by_time=True))


def _in_order(staged: Staged, shares: dict[str, float]) -> Staged:
    return _with_splitter(staged, Splitter.by_count(shares, sum(file.rows for file in staged.training)))


def _with_splitter(staged: Staged, splitter: Splitter) -> Staged:
    return dataclasses.replace(staged, splitter=splitter, order_sketches=[])
