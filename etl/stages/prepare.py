"""`etl.Prepare`: a prepared folder at the end of a pipeline of one's own."""

import dataclasses
import os
from typing import Any

import apache_beam as beam

from etl.increments import Summaries
from etl.pipeline import StageRows, WriteRun
from etl.planning.job_fields import graph_fields, source_of_rows, stated_reading
from etl.planning.table_files import TableFiles
from etl.publishing import RunFolder, publish_from_a_worker, writing_data
from etl.read.chunks import Chunk
from etl.read.read_tasks import ReadPlan
from etl.read.reading import Reading
from etl.reuse import settings_digest
from etl.stages.read import ReadRows
from etl.stages.read_source import SourceRead, reads_before
from fullpass_common.errors import JobError, listed
from fullpass_common.files import storage
from runners.steps import step
from transforms.job.definition import Job
from transforms.job.job_file import JobLike, as_job


class Prepare(beam.PTransform):
    """Makes dicts or Arrow record batches, which have the job's fields by name, into a prepared folder.

    The folder is whole once the pipeline has run. The result is a PCollection with the manifest.
    """

    def __init__(self, job: JobLike, out: str | os.PathLike[str]) -> None:
        super().__init__()
        self._job, self._out = as_job(job), storage.absolute(out)

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        from etl.stages.analyze import Analyze  # which imports TensorFlow

        if self._out in (taken := vars(rows.pipeline).setdefault("fullpass_outs", set())):
            raise JobError(f"two Prepare stages write {storage.shown(self._out)}. Give each a folder of its own.")
        job, reads = self._job, reads_before(rows)
        is_as_read = hasattr(rows, "source_read") and _reads_alike(job, reads[0].job)
        if is_as_read and reads[0].lacking:
            raise reads[0].lacking
        # A `ReadSource` has filtered its rows, and given them their computed fields.
        to_read = job.model_copy(update={"where": None, "derive": {}, "join": {}, "history": {}}) if reads else job
        reading = reads[0].reading if is_as_read else _reading_by_name(job, reads)
        fields = graph_fields(reading)
        with writing_data(self._out):
            run = RunFolder.create(self._out, job)
        taken.add(self._out)
        parse = ReadRows(ReadPlan(reading, list, bool(job.window)), TableFiles(to_read), run.work("rows"), run.path)
        chunks = reads[0].chunks if is_as_read else _chunks_of(rows, parse)
        write = WriteRun(job, run, Analyze(job.for_workers(), fields, run, Summaries()))
        return chunks | StageRows(job, run) | "Write" >> write | "Publish" >> step(publish_from_a_worker, run)


def _reads_alike(job: Job, other: Job) -> bool:
    has_files = job.source.data is None and other.source.data is None
    return job is other or (has_files and (settings_digest(job) or False) == settings_digest(other))


def _reading_by_name(job: Job, reads: list[SourceRead]) -> Reading:
    """What a `ReadSource` has found out about a field, such as its shape, holds after the user's steps too."""
    if job.window and not job.window.order_by:
        raise JobError("window: the rows of a PCollection come in no order. Name a field in `order_by`.")
    needed, own = job.needed_fields(), job.for_workers().source
    known = {
        name: field
        for read in reads
        for name, field in read.reading.fields.items()
        if needed.get(name) == read.job.needed_fields()[name]
    }
    for read in reads:
        if not (splits := read.job.source.paths_by_split().keys()) - {"train"} <= own.paths_by_split().keys():
            cause = f"ReadSource reads files for {listed(splits)}, which Prepare's job does not keep apart"
            raise JobError(f"source.path: {cause}. Give Prepare's job the same `source`.")
    return stated_reading(job, source_of_rows(job, are_parsed=bool(reads)), known)


def _chunks_of(rows: beam.PCollection, parse: ReadRows) -> Any:
    """With the rows that any `ReadSource` has rejected, so that they are on record too."""
    rejected = [
        read.chunks | f"RejectedBySource{number}" >> step(_without_rows, number)
        for number, read in enumerate(reads_before(rows), 1)
    ]
    chunks = rows | "Parse" >> parse
    return (chunks, *rejected) if rejected else chunks


def _without_rows(chunk: Chunk, source: int) -> Chunk:
    return dataclasses.replace(chunk, header=dataclasses.replace(chunk.header, source=source), rows=None, listed=[])
