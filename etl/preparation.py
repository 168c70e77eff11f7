"""`prepare`: the passes, in order."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from etl.cells.conventions import require_agreement
from etl.derivation import first_look_with_preprocess
from etl.engines import check_submission, dry_run_folder, is_dry_run, open_engine
from etl.fetching import fetch_rows
from etl.in_memory import write_table
from etl.inputs import Inputs
from etl.ledger import Rejections
from etl.listing import InputFile
from etl.manifest import Findings, make_manifest
from etl.placing import POSITION, Placer, placing_fields
from etl.publishing import new_run
from etl.read_tasks import Divider
from etl.reading import Reading, first_look
from etl.rejection_watch import RejectionWatch
from etl.reuse import Origin, origin_of, reused
from etl.shuffling import ShardTask, all_parts, plan_shards
from etl.sorting import SortTask, plan_sort, sorted_files
from etl.sources.base import Request
from etl.splitting import Splitter
from etl.staged import StagedFile
from etl.staging import Report, Stager, staged_files
from etl.windows import Cutter, OutlineTask, window_parts
from etl.writing import ShardWriter
from transforms import storage
from transforms.errors import DataError, JobError, quoted
from transforms.interruptions import exhaustion_explained
from transforms.job import Job
from transforms.job_file import store_job
from transforms.prepared import Manifest
from transforms.progress import progress_bar

if TYPE_CHECKING:
    from etl.engines.base import Engine


def prepare(
    job: Job, out: str | os.PathLike[str], options: Any = None, *, limit: int | None = None, force: bool = False
) -> Manifest:
    """Read the job's source, and write shards, the transform graph and the manifest under `out`.

    `options` are Beam's `PipelineOptions`. `limit` reads only that many rows: of each split's files, where the
    source gives files by split. Unless `force`, data in `out` is reused if nothing that shaped it has changed.
    Returns the manifest, which is empty after a dry run.
    """
    if limit is not None and limit < 1:
        raise JobError(f"the limit is {limit}. Give a number of rows above 0.")
    out = storage.absolute(out)
    check_submission(options, [("--out", out), *(("source.path", path) for path in job.source.all_paths())])
    with exhaustion_explained(out):
        inputs = Inputs.of(job.source, out)
        if is_dry_run(options):
            with dry_run_folder() as folder:
                _prepare(job, inputs, folder, options, limit, None)
            return {}
        origin = origin_of(job, inputs, limit)
        return (None if force else reused(job, out, origin)) or _prepare(job, inputs, out, options, limit, origin)


def _prepare(job: Job, inputs: Inputs, out: str, options: Any, limit: int | None, origin: Origin | None) -> Manifest:
    with new_run(out) as (folder, publish):
        store_job(job, folder)
        scratch = storage.make_folder(f"{folder}/scratch")
        with contextlib.ExitStack() as stack:
            # Beam and then TensorFlow are imported only once the cheaper checks have passed.
            engine = functools.cache(lambda: stack.enter_context(open_engine(options, scratch)))
            job, files = _source_files(job, inputs, scratch, engine)
            reading = _look_at_source(job, files)
            reports, staged = _stage(job, files, reading, engine(), folder, limit)
            inputs.require_unchanged()
            manifest = make_manifest(_analyze_and_write(job, reading, reports, staged, engine(), folder), folder)
        storage.remove_folder(scratch)
        publish(manifest := manifest | {"origin": origin})
    return manifest


def _source_files(
    job: Job, inputs: Inputs, scratch: str, engine: Callable[[], "Engine"]
) -> tuple[Job, list[InputFile]]:
    """The job that the workers get, which holds neither data nor long lists of paths, and its files."""
    if inputs.table is not None:
        files = [write_table(inputs.table, scratch)]
        source = job.source.model_copy(update={"data": None, "format": "arrow"})
    elif job.source.read:
        files, source = fetch_rows(job.source, engine())
    else:
        files, source = inputs.files, job.source.without_lists()
    return job.model_copy(update={"source": source}), files


def _look_at_source(job: Job, files: list[InputFile]) -> Reading:
    fields = job.needed_fields()
    request = Request(job.source, fields | placing_fields(job, fields), compact=job.preprocess is None)
    return first_look_with_preprocess(job, files, request) if job.preprocess else first_look(files, request)


def _stage(
    job: Job, files: list[InputFile], reading: Reading, engine: "Engine", folder: str, limit: int | None
) -> tuple[list[Report], list[StagedFile]]:
    placer = Placer(reading.request.fields, is_windowed=job.window is not None)
    watch = None if limit else RejectionWatch.of(files, reading, f"{folder}/scratch/tallies")
    stager = Stager(reading, placer, storage.make_folder(f"{folder}/scratch/staged"), folder, limit, watch)
    groups = (divider := Divider(reading, has_limit=limit is not None)).group(files)
    with progress_bar("Reading", None if limit else sum(file.size for file in files), "B"):
        reports = engine.run_tasks("read", groups, stager.stage, divider.cut, divider.most_tasks(groups))
    require_agreement([use for report in reports for use in report.conventions])
    rejections = Rejections.merge([report.rejections for report in reports])
    rejections.refuse_if_too_many(sum(report.rows_read for report in reports), job.source.max_rejected)
    filled = {name for report in reports for name in report.filled_fields}
    if not any(report.rows_kept and report.staged[0].split == "train" for report in reports):
        raise DataError("source.path: the train files have no rows that can be used. Check them.")
    for column in job.columns if job.preprocess is None else ():
        if column.default is None and "" not in column.replace:
            column.require_values(len(filled.intersection(column.sources)))

    staged = staged_files(reports, placer)
    if placer.needs_sorting:
        keys = {path: keys for report in reports for path, keys in report.part_keys.items()}
        tasks = plan_sort(staged, keys, storage.make_folder(f"{folder}/scratch/sorted"))
        with progress_bar("Sorting", sum(file.rows for file in staged), " rows"):
            staged = sorted_files(engine.run_tasks("sort", tasks, SortTask.merge))
        storage.remove_folder(stager.staging_folder)
    return reports, staged


def _analyze_and_write(
    job: Job, reading: Reading, reports: list[Report], staged: list[StagedFile], engine: "Engine", folder: str
) -> Findings:
    splitter = _splitter(job, reports, [file for file in staged if file.split == "train"])
    tasks = _shard_tasks(job, staged, splitter, engine)

    from etl.analysis import analyze, describe_windows

    fields, graph = reading.fields, f"{folder}/transform_graph"
    stats = analyze(job, fields, staged, splitter, engine, graph)
    writer = ShardWriter(job, fields, splitter, graph, folder, engine.scratch.folder)
    with progress_bar("Writing", sum(len(block) for task in tasks for block in task.blocks), " parts"):
        written = engine.run_tasks("write", tasks, writer.write)
    if job.window:
        describe_windows(graph, writer.layout())
    return Findings(job, reading, reports, stats, writer.layout(), written)


def _splitter(job: Job, reports: list[Report], training: list[StagedFile]) -> Splitter:
    rows = sum(file.rows for file in training)
    if job.order_by:
        splitter = Splitter.by_order(job.shares(), [sketch for report in reports for sketch in report.order_sketches])
    elif job.window and not job.split.by:
        splitter = Splitter.by_count(job.shares(), rows)
    else:
        splitter = Splitter.by_hash(job.shares())
    if all(file.splits(file.load(columns=[POSITION]), splitter).all() for file in training):
        groups = f", and more values of {quoted(job.split.by)}" if job.split.by else ""
        cause = f"none of the {rows:,} rows falls in the train split"
        raise DataError(f"split: {cause}. It needs more rows{groups}, or a larger share.")
    return splitter


def _shard_tasks(job: Job, staged: list[StagedFile], splitter: Splitter, engine: "Engine") -> list[ShardTask]:
    if (cutter := Cutter.of(job)) is None:
        return plan_shards(all_parts(staged), job.output.shards)
    tasks = [OutlineTask(f"{number:06}", file, splitter) for number, file in enumerate(staged)]
    outlines = engine.run_tasks("outline", tasks, OutlineTask.outline)
    return plan_shards(window_parts(staged, outlines, cutter), job.output.shards, cutter.length / cutter.stride)
