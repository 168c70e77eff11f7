"""`prepare`: reuses the data in a folder, or runs the pipeline as one Beam job and publishes its result."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

from etl import earlier_transform
from etl.files.listing import InputFile
from etl.increments import Summaries, SummaryCache
from etl.planning.job_fields import NOT_STATED, graph_fields, is_unstated, probe_for_job, request_for, stated_reading
from etl.planning.table_files import TableFiles
from etl.publishing import RunFolder, new_run
from etl.read import in_memory
from etl.read.inputs import Inputs, source_files
from etl.read.read_tasks import ReadPlan, for_a_graph, most_tasks
from etl.read.reading import Reading
from etl.read.spooling import as_source
from etl.reuse import Origin, origin_of, reused, with_files_of_code
from fullpass_common.errors import DataError, FullpassError, JobError
from fullpass_common.files import storage
from fullpass_common.files.locks import no_writer
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import log
from runners.launch import check_submission, dry_run_folder, is_dry_run, run_pipeline
from transforms.artifacts.prepared import Manifest, Prepared
from transforms.job.definition import Job
from transforms.job.sections import Source
from transforms.user_code.modules import unload_if_outdated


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
        request = _Request(job, Inputs.of(job.source, out), options, limit, force, earlier_run)
        if is_dry_run(options):
            with dry_run_folder() as folder:
                request.write(folder, None)
            return {}
        origin = origin_of(job, request.inputs, TableFiles(job, out=out), limit, earlier_run)
        return (None if force else reused(job, out, origin)) or request.write(out, origin)


def check_request(job: Job, out: str, options: Any) -> None:
    """Refuse what the runner cannot do, before any file or store is touched."""
    job.require_source()
    check_submission(options, [("--out", out), *job.paths()])


@dataclasses.dataclass(frozen=True)
class _Request:
    job: Job
    inputs: Inputs
    options: Any
    limit: int | None
    force: bool
    earlier_run: Prepared | None

    def write(self, out: str, origin: Origin | None) -> Manifest:
        source = self.job.for_workers().source
        with new_run(out, self.job) as (run, publish):
            if source.read:
                manifest = self._of_connector(run, source)
            elif self.inputs.table is not None:
                manifest = self._of_files(run, *in_memory.as_files(self.inputs.table, source, run.scratch))
            else:
                manifest = self._of_files(run, self.inputs.files, source)
            if self.earlier_run:
                earlier_transform.require_whole_history(self.job, self.earlier_run, manifest)
            publish(manifest := with_files_of_code(manifest, self.job, run.path) | {"origin": origin})
        return manifest

    def _of_files(self, run: RunFolder, files: list[InputFile], source: Source) -> Manifest:
        job, reading = self.job, self._probed(self._tables(run), files, source)
        in_memory.refuse_leaks(job.source, reading.request)
        cache = SummaryCache(job, self.inputs, reading, self.limit)
        summaries = Summaries() if self.earlier_run else cache.summaries_for(run, from_scratch=self.force)
        list_again = functools.partial(source_files, job.source, run.out) if self.inputs.files else files.copy
        plan = ReadPlan(reading, for_a_graph(files, list_again), bool(job.window), self.limit, summaries.known_paths)
        # Beam and then TensorFlow are imported only now that the cheaper checks have passed.
        from etl.stages.look_up import LookUp
        from etl.stages.read import ReadFiles

        tasks = None if job.window else max(most_tasks(files, reading), job.output.shards or 1)

        def read(pipeline: Any) -> Any:
            return pipeline | "ReadSource" >> ReadFiles(plan, LookUp.of(job, run.lookups, run.path))

        manifest = self._run(run, read, reading, summaries, tasks)
        cache.complete(run)
        return manifest

    def _of_connector(self, run: RunFolder, source: Source) -> Manifest:
        """Where the job leaves open what the graph needs, the rows are spooled first, and prepared by a second job."""
        from etl.stages.read import CONNECTOR, ReadRows, Spool, connector_of, spooled_in
        from runners.following import cause_in

        folder = storage.make_folder(f"{run.scratch}/rows")
        try:
            if self.earlier_run or not any(map(is_unstated, self.job.needed_fields().values())):
                plan = ReadPlan(reading := self._stated(source), list, bool(self.job.window), self.limit)
                read = functools.partial(ReadRows, plan, self._tables(run), folder, run.path)
                return self._run(run, lambda p: p | connector_of(source) | "ReadSource" >> read(), reading, Summaries())
            run_pipeline(self.options, "read", lambda pipeline: pipeline | connector_of(source) | Spool(source, folder))
        except FullpassError as error:
            if NOT_STATED not in str(error):
                raise
            log.warning(f"{str(error).partition(NOT_STATED)[0]}so the rows are prepared by a second job")
        except Exception as error:
            if f"[while running '{CONNECTOR}" not in str(error) and spooled_in(folder) is not None:
                raise
            cause = f"{type(error).__name__}: {cause_in(str(error))}"
            raise DataError(f"source.read ({source.read}) failed: {cause}") from error
        return self._of_files(run, *as_source(spooled_in(folder) or [], source, os.getcwd()))

    def _tables(self, run: RunFolder) -> TableFiles:
        stored = self.earlier_run.manifest.get("tables", {}) if self.earlier_run else None
        return TableFiles(self.job, run.scratch, stored, out=run.out)

    def _probed(self, tables: TableFiles, files: list[InputFile], source: Source) -> Reading:
        if self.earlier_run:
            request = request_for(self.job, source, earlier_transform.fields_as_prepared(self.earlier_run))
            return earlier_transform.probe_as_prepared(self.earlier_run, tables, files, request)[0]
        reading, lacking = probe_for_job(tables, source, files)
        if lacking:
            raise lacking
        return reading

    def _stated(self, source: Source) -> Reading:
        if self.earlier_run:
            return earlier_transform.reading_as_prepared(self.earlier_run, self.job, source)
        return stated_reading(self.job, source, {})

    def _run(
        self,
        run: RunFolder,
        read: Callable[[Any], Any],
        reading: Reading,
        summaries: Summaries,
        tasks: int | None = None,
    ) -> Manifest:
        from etl.pipeline import StageRows, WriteRun
        from runners.steps import incomplete, step

        job, draft = self.job.for_workers(), f"{run.scratch}/manifest.json"
        job = job.with_every(self.earlier_run.every) if self.earlier_run else job

        def stage(pipeline: Any) -> Any:
            run.clear()
            return read(pipeline) | StageRows(job, run)

        def write(staged: Any) -> None:
            if self.earlier_run:
                analysis = earlier_transform.copy_transform(self.earlier_run, run)
                analyze = step(lambda _: analysis)
            else:
                from etl.stages.analyze import Analyze

                analyze = Analyze(job, graph_fields(reading), run, summaries)
            manifest = staged | "Prepare" >> WriteRun(job, run, analyze)
            manifest | "SaveManifest" >> step(lambda content: storage.write_json(draft, content, None, synced=False))

        run_pipeline(self.options, "prepare", stage, tasks, then=write)
        if not storage.exists(draft):
            raise incomplete(0, 1, "manifests")
        return storage.read_json(draft)
