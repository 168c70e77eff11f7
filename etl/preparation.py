"""`prepare`: the three passes, in order."""

import math
import os
from typing import Any

from etl.ledger import Rejections
from etl.listing import InputFile, list_files
from etl.manifest import Findings, make_manifest
from etl.publishing import new_run, publish
from etl.reading import Reading, first_look
from etl.shuffling import plan_shards
from etl.sources.base import Request
from etl.splitting import POSITION, Splitter, split_field
from etl.staged import StagedFile
from etl.staging import Report, Stager, staged_files
from etl.writing import ShardWriter
from transforms import storage
from transforms.errors import DataError, JobError, quoted
from transforms.job import Job
from transforms.job_file import store_job
from transforms.prepared import Manifest
from transforms.progress import progress_bar


def prepare(job: Job, out: str | os.PathLike[str], options: Any = None, *, limit: int | None = None) -> Manifest:
    """Read the job's source, and write shards, the transform graph and the manifest under `out`.

    `options` are Beam's `PipelineOptions`. `limit` reads only that many rows: of each split's files, where the
    source gives files by split. Returns the manifest.
    """
    if limit is not None and limit < 1:
        raise JobError(f"the limit is {limit}. Give a number of rows above 0.")
    out = storage.absolute(out)
    fields = job.needed_fields()
    files = list_files(job.source)
    reading = first_look(files, Request(job.source, fields | split_field(job, fields)))
    with new_run(out) as folder:
        store_job(job, folder)
        manifest = make_manifest(_run_passes(job, files, reading, folder, options, limit), folder)
        storage.remove_folder(f"{folder}/scratch")
        publish(out, manifest)
    return manifest


def _run_passes(
    job: Job, files: list[InputFile], reading: Reading, folder: str, options: Any, limit: int | None
) -> Findings:
    # Beam and then TensorFlow are imported only once the cheaper checks have passed.
    from etl.engine import Engine, Scratch

    engine = Engine(options, Scratch(storage.make_folder(f"{folder}/scratch")))
    stager = Stager(reading, storage.make_folder(f"{folder}/scratch/staged"), folder, limit)
    groups, size = stager.group(files), sum(file.size for file in files)
    with progress_bar("Reading", None if limit else size, "B"):
        most_tasks = max(len(groups), math.ceil(size / reading.request.batch_bytes))
        reports = engine.run_tasks("read", groups, stager.stage, plan=stager.cut, tasks=most_tasks)
    staged = staged_files(reports, numbered=POSITION not in reading.request.fields)
    splitter = _check_and_split(job, reports, staged)

    from etl.analysis import analyze

    fields = {name: field for name, field in reading.request.fields.items() if name != POSITION}
    graph = f"{folder}/transform_graph"
    stats = analyze(job, fields, staged, splitter, engine, graph)

    status_keys = [head.status_key for head in job.heads.values()]
    writer = ShardWriter(graph, folder, splitter, job.output.compression, status_keys)
    with progress_bar("Writing", sum(file.rows for file in staged), " rows"):
        written = engine.run_tasks("write", plan_shards(staged, job.output.shards), writer.write)
    return Findings(job, reading, reports, stats, writer.layout(), written)


def _check_and_split(job: Job, reports: list[Report], staged: list[StagedFile]) -> Splitter:
    """Stop at what the first pass shows to be wrong, and settle how rows are split."""
    rejections = Rejections.merge([report.rejections for report in reports])
    rejections.refuse_if_too_many(sum(report.rows_read for report in reports), job.source.max_rejected)
    training = [file for file in staged if file.split == "train"]
    if not training:
        raise DataError("source.path: the train files have no rows that can be used. Check them.")

    filled = {name for report in reports for name in report.filled_fields}
    for column in job.columns:
        if column.default is None and "" not in column.replace:
            column.require_values(len(filled.intersection(column.sources)))

    splitter = Splitter.by_hash(job.shares())
    if job.split.order_by:
        splitter = Splitter.by_order(job.shares(), [sketch for report in reports for sketch in report.order_sketches])
    if all(file.load(splitter)[1].all() for file in training):
        cause = f"none of the {sum(file.rows for file in training):,} rows falls in the train split"
        groups = f", and more values of {quoted(job.split.by)}" if job.split.by else ""
        raise DataError(f"split: {cause}. It needs more rows{groups}, or a larger share.")
    return splitter
