"""`prepare`: the passes, in order."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from etl import earlier_transform, increments
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.increments import Basis, Increment
from etl.passes import Staged, shard_tasks, splitter_for, stage
from etl.read import in_memory
from etl.read.derivation import probe_with_preprocess
from etl.read.fetching import fetch_rows
from etl.read.inputs import Inputs
from etl.read.reading import Reading, probe_source
from etl.reuse import Origin, origin_of, reused, with_files_of_code
from etl.staging.row_keys import POSITION, key_fields
from etl.staging.splitting import Splitter
from etl.write.examples import ExampleMaker
from etl.write.manifest import Findings, Provenance, make_manifest
from etl.write.publishing import new_run
from etl.write.split_checks import refuse_copied_files
from etl.write.writing import ShardWriter
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage
from fullpass_common.files.locks import no_writer
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import progress_bar
from runners.choice import check_submission, dry_run_folder, is_dry_run, open_engine
from transforms.artifacts.prepared import Manifest, Prepared
from transforms.column import Stats
from transforms.job.definition import Job
from transforms.job.job_file import store_job
from transforms.lazy import import_meanwhile
from transforms.statistics.profiles import Profiler
from transforms.statistics.row_samples import RowSample
from transforms.user_code.modules import unload_if_outdated

if TYPE_CHECKING:
    from runners.base import Engine


def prepare(
    job: Job,
    out: str | os.PathLike[str],
    options: Any = None,
    *,
    limit: int | None = None,
    force: bool = False,
    transform_from: str | os.PathLike[str] | None = None,
) -> Manifest:
    """Read the job's source, and write shards, the transform graph and the manifest under `out`.

    `options` are Beam's `PipelineOptions`. `limit` reads only that many rows: of each split's files, where the
    source gives files by split. Unless `force`, data in `out` is reused if nothing that shaped it has changed, and
    where files were added, only those are analyzed. `transform_from` is an earlier run's folder, whose transform is
    applied in place of any analysis. Returns the manifest, which is empty after a dry run.
    """
    if limit is not None and limit < 1:
        raise JobError(f"the limit is {limit}. Give a number of rows above 0.")
    out = storage.absolute(out)
    check_request(job, out, options)
    with exhaustion_explained(out), contextlib.ExitStack() as stack:
        earlier_run = Prepared(transform_from) if transform_from else None
        if earlier_run:
            earlier_transform.require_same_transform(job, earlier_run)
            if os.path.realpath(earlier_run.out) != os.path.realpath(out):
                stack.enter_context(no_writer(f"{earlier_run.out}/data"))
        unload_if_outdated()
        run = _Run(job, Inputs.of(job.source, out), options, limit, force, earlier_run)
        if is_dry_run(options):
            with dry_run_folder() as folder:
                run.write(folder, None)
            return {}
        origin = origin_of(job, run.inputs, limit, earlier_run)
        return (None if force else reused(job, out, origin)) or run.write(out, origin)


def check_request(job: Job, out: str, options: Any) -> None:
    """Refuse what the runner cannot do, before any file or store is touched."""
    check_submission(options, [("--out", out), *(("source.path", path) for path in job.source.all_paths())])


@dataclasses.dataclass(frozen=True)
class _Run:
    job: Job
    inputs: Inputs
    options: Any
    limit: int | None
    force: bool
    earlier_run: Prepared | None

    def write(self, out: str, origin: Origin | None) -> Manifest:
        with new_run(out) as (folder, publish):
            store_job(self.job, folder)
            scratch = storage.make_folder(f"{folder}/scratch")
            with contextlib.ExitStack() as stack:
                # Beam and then TensorFlow are imported only once the cheaper checks have passed.
                engine = functools.cache(lambda: stack.enter_context(open_engine(self.options, scratch)))
                manifest = make_manifest(self._passes(engine, out, folder), folder)
            storage.remove_folder(scratch)
            publish(manifest := with_files_of_code(manifest, self.job, folder) | {"origin": origin})
        return manifest

    def _passes(self, engine: Callable[[], "Engine"], out: str, folder: str) -> Findings:
        job, files = _source_files(self.job, self.inputs, f"{folder}/scratch", engine)
        reading = _look_at_source(job, files, self.earlier_run)
        in_memory.refuse_leaks(self.job.source, reading.request)
        basis = Basis(job, self.inputs, reading, self.limit)
        increment = None if self.force or self.earlier_run else basis.increment_on(out)
        runner = engine()
        # Reading sounds imports SciPy, as TensorFlow does, and two threads that do so at once can deadlock.
        if all(field.form != "audio" for field in reading.fields.values()):
            import_meanwhile("tensorflow")
        staged = stage(job, files, reading, runner, folder, self.limit, increment.paths if increment else frozenset())
        self.inputs.require_unchanged()

        if not any(report.rows_kept and report.staged[0].split == "train" for report in staged.reports):
            raise DataError("source.path: the train files have no rows that can be used. Check them.")
        splitter, graph = splitter_for(job, staged, runner), f"{folder}/transform_graph"
        refuse_copied_files(staged, splitter)
        if not self.earlier_run:
            _require_training_values(job, staged, splitter)
        tasks = shard_tasks(job, staged.files, splitter, runner)
        if self.earlier_run:
            stats, provenance = (
                earlier_transform.copy_transform(self.earlier_run, graph),
                Provenance(earlier_run=self.earlier_run),
            )
        else:
            increment = _if_still_valid(increment, staged)
            stats = _analyze(basis, increment, staged, splitter, runner, folder)
            provenance = Provenance(len(self.inputs.files), len(increment.paths) if increment else 0)

        maker, profiler = ExampleMaker(job, reading.fields, splitter, graph), Profiler.of(job, stats, reading.derived)
        sample_limit = RowSample.limit_for(sum(file.rows for file in staged.files))
        writer = ShardWriter(maker, profiler, folder, runner.scratch.folder, sample_limit)
        with progress_bar("Writing", sum(len(block) for task in tasks for block in task.blocks), " parts"):
            written = runner.run_tasks("write", tasks, writer.write)
        if job.window:
            from etl.analyze.analysis import describe_windows

            describe_windows(graph, maker.layout())
        return Findings(job, reading, staged, splitter, stats, maker.layout(), written, profiler.axes, provenance)


def _source_files(
    job: Job, inputs: Inputs, scratch: str, engine: Callable[[], "Engine"]
) -> tuple[Job, list[InputFile]]:
    """The job that the workers get, which holds neither data nor long lists of paths, and its files."""
    if inputs.table is not None:
        files = [in_memory.write_table(inputs.table, scratch)]
        source = job.source.model_copy(update={"data": None, "format": "arrow"})
    elif job.source.read:
        files, source = fetch_rows(job.source, engine())
    else:
        files, source = inputs.files, job.source.without_lists()
    return job.model_copy(update={"source": source}), files


def _look_at_source(job: Job, files: list[InputFile], earlier_run: Prepared | None) -> Reading:
    needed = job.needed_fields()
    fields = earlier_transform.fields_as_prepared(earlier_run) if earlier_run else needed
    wanted = fields | key_fields(job, needed)
    request = Request(job.source, wanted, answers=job.answer_fields(), compact=job.preprocess is None)
    if earlier_run:
        return earlier_transform.probe_as_prepared(earlier_run, files, request)[0]
    return probe_with_preprocess(job, files, request) if job.preprocess else probe_source(files, request)


def _require_training_values(job: Job, staged: Staged, splitter: Splitter) -> None:
    filled = {name for report in staged.reports for name in report.filled_fields}
    for column in job.columns if job.preprocess is None else ():
        if column.default is None and "" not in column.replace:
            column.require_values(len(filled.intersection(column.sources)))
    if all(file.splits(file.load(columns=[POSITION]), splitter).all() for file in staged.training):
        groups = f", and more values of {quoted(job.split.by)}" if job.split.by else ""
        cause = f"none of the {sum(file.rows for file in staged.training):,} rows falls in the train split"
        raise DataError(f"split: {cause}. It needs more rows{groups}, or a larger share.")


def _if_still_valid(increment: Increment | None, staged: Staged) -> Increment | None:
    if increment and staged.spreads_repeats:
        increments.analyzing_all("rows repeat so often that their splits depend on their counts")
        return None
    rows = sum(file.rows for file in staged.training if file.path in staged.known)
    if increment and rows != increment.rows:
        increments.analyzing_all(f"the earlier ones now give {rows:,} rows, not {increment.rows:,}")
        return None
    return increment


def _analyze(
    basis: Basis, increment: Increment | None, staged: Staged, splitter: Splitter, engine: "Engine", folder: str
) -> dict[str, Stats]:
    from etl.analyze.analysis import SummaryFolders, analyze

    may_grow = basis.may_grow and not staged.spreads_repeats
    folders = SummaryFolders(
        increment.summaries if increment else None, basis.summaries_folder(folder) if may_grow else None
    )
    files = [file for file in staged.training if not (increment and file.path in staged.known)]
    stats = analyze(basis.job, basis.reading.fields, files, splitter, engine, f"{folder}/transform_graph", folders)
    if may_grow:
        basis.keep(folder, staged.files)
    return stats
