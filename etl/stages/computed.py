"""`etl.Join` and `etl.History`: a job's joined and history fields, for the rows of a PCollection."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from etl.formats.base import Request
from etl.planning.job_fields import source_of_rows
from etl.planning.recipes import with_tables
from etl.planning.table_files import TableFiles
from etl.predict.inputs import ERROR, with_given_columns
from etl.read.read_tasks import ReadPlan, ReadTask
from etl.read.reading import Reading, probe_source
from etl.read.spooling import SpooledFile, as_source
from etl.stages.look_up import LookUp
from etl.stages.read import Divide, Spool
from etl.staging.row_keys import COPIED
from fullpass_common.errors import JobError
from runners.steps import flat_step, step, temporary_folder, then_removing
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.job.job_file import JobLike, as_job
from transforms.sql.expression import parse

Settle = Callable[[list[Any], Request], Reading]
"""How to read the columns that the files of some rows have."""


class Compute(beam.PTransform):
    """Dicts or record batches -> batches as `predict` reads them, with every given column under `COPIED`."""

    def __init__(self, tables: TableFiles, request: Request, settle: Settle, is_windowed: bool = False) -> None:
        super().__init__()
        self._tables, self._request, self._settle, self._is_windowed = tables, request, settle, is_windowed

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        folder = temporary_folder(rows.pipeline)
        tables = dataclasses.replace(self._tables.for_workers(), folder=folder)
        batches = (
            rows
            | "Spool" >> Spool(self._request.source, folder)
            | "Plan" >> flat_step(_planned, tables, self._request, self._settle, self._is_windowed, os.getcwd())
            | (LookUp.of(tables.job, folder) or Divide())
            | "Read" >> flat_step(_computed)
        )
        return then_removing(batches, folder)


class _AddFields(beam.PTransform):
    section: str

    def __init__(self, job: JobLike) -> None:
        super().__init__()
        self._job = as_job(job)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        job, lineage = self._job, self._job.lineage
        names = [name for name in _named_in(job) if lineage.lookup_of(name) in getattr(job, self.section)]
        if not names:
            raise JobError(f"{type(self).__name__}: the job uses no field from `{self.section}`. Add one to it.")
        fields = {f"\0{name}": Field(name, "raw", (self.section,)) for name in names}
        source = source_of_rows(job).model_copy(update={"path": []})
        return (
            rows
            | "Compute" >> Compute(TableFiles(job), Request(source, fields, keeps_every_row=True), probe_source)
            | "AddFields" >> step(_with_fields, names, f"{self.section}_error")
        )


class Join(_AddFields):
    """Gives dicts or Arrow record batches the joined columns that the job uses, as `NAME.column`.

    The result is record batches with every given row, and `join_error`, which says why a row could not be joined.
    """

    section = "join"


class History(_AddFields):
    """Gives dicts or Arrow record batches the job's history fields. The rows themselves stand for the job's source.

    The result is record batches with every given row, and `history_error`, which says why a row has no history.
    """

    section = "history"


def _named_in(job: Job) -> list[str]:
    filtering = parse(job.where).names if job.where else ()
    return sorted(job.lineage.named().union(job.needed_fields(), job.keep, job.history, filtering))


def _planned(
    spooled: list[SpooledFile], tables: TableFiles, request: Request, settle: Settle, is_windowed: bool, home: str
) -> Iterator[ReadPlan]:
    if spooled:
        files, source = as_source(spooled, request.source, home)
        request = dataclasses.replace(request, source=source)
        reading = with_tables(tables, files, request, lambda own: settle(files, own), filters=False)
        yield ReadPlan(reading, files.copy, is_windowed)


def _computed(task: ReadTask) -> Iterator[pa.RecordBatch]:
    for converter in task.converters():
        yield from with_given_columns(converter, task.plan.keys)


def _with_fields(rows: pa.RecordBatch, names: list[str], error: str) -> pa.RecordBatch:
    given = {name.removeprefix(COPIED): rows[name] for name in rows.column_names if name.startswith(COPIED)}
    return pa.record_batch(given | {name: rows[f"\0{name}"] for name in names} | {error: rows[ERROR]})
