"""From files, or from the rows of any PTransform, to chunks of checked fields."""

import dataclasses
import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from etl.lookups.matches import require_matches, warn_of_no_matches
from etl.planning.job_fields import probe_stated
from etl.planning.table_files import TableFiles
from etl.read.chunks import Chunk, ChunkHeader, ReadReport, read_chunks, watched_chunks
from etl.read.read_tasks import ReadPlan, ReadTask, begin_reading, cut_file, expected_tasks, group_files
from etl.read.reading import Reading
from etl.read.spooling import SpooledFile, Spooler, as_source
from etl.stages.look_up import LookUp
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance
from runners.processes import in_a_process, pool_being_built
from runners.steps import flat_step, incomplete, require_visible, step
from transforms.job.sections import Source
from transforms.user_code import watching

CONNECTOR = "Connector"
"""The label of the PTransform that `source.read` returns."""


class ReadFiles(beam.PTransform):
    """The pipeline -> `Chunk`s."""

    def __init__(self, plan: ReadPlan, look_up: LookUp | None = None) -> None:
        super().__init__()
        self._plan, self._look_up = plan, look_up

    def expand(self, pipeline: Any) -> beam.PCollection:
        return pipeline | "Plan" >> Start(self._plan) | (self._look_up or Divide()) | "Read" >> _read()


class ReadRows(beam.PTransform):
    """Dicts or record batches -> `Chunk`s. The rows go by way of files in the folder."""

    def __init__(self, plan: ReadPlan, tables: TableFiles, folder: str, record_folder: str | None = None) -> None:
        """The plan's reading is the stated one, and it has no files yet."""
        super().__init__()
        self._plan, self._tables, self._folder, self._record_folder = plan, tables, folder, record_folder

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        tables = dataclasses.replace(self._tables.for_workers(), folder=self._folder)
        return (
            rows
            | "Spool" >> Spool(self._plan.reading.request.source, self._folder)
            | "Probe" >> step(_probed, self._plan, tables, os.getcwd())
            | (LookUp.of(tables.job, self._folder, self._record_folder) or Divide())
            | "Read" >> _read()
        )


class Start(beam.PTransform):
    """The pipeline -> one value. `beam.Create` would take a coder that cannot hold a function."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self._value = value

    def expand(self, pipeline: Any) -> beam.PCollection:
        return pipeline | beam.Impulse() | "Emit" >> step(lambda _, value: value, self._value)


class Divide(beam.PTransform):
    """A `ReadPlan` -> its `ReadTask`s, spread over the workers."""

    def expand(self, plan: beam.PCollection) -> beam.PCollection:
        return (
            plan
            | "GroupFiles" >> flat_step(_keyed_groups).with_output_types(tuple[int, Any])
            # By key, since Flink drops a Reshuffle that follows another, and one slot would read a whole file.
            | "DistributeFiles" >> beam.GroupByKey()
            | "CutFiles" >> flat_step(_cut)
            | "DistributeSpans" >> beam.Reshuffle()
        )


class Spool(beam.PTransform):
    """Dicts or record batches -> one list of the `SpooledFile`s that hold them, which the folder has as JSON too."""

    def __init__(self, source: Source, folder: str) -> None:
        super().__init__()
        self._source, self._folder = source, folder

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        if not rows.is_bounded:
            raise JobError("the rows are a stream, and statistics need all of them. Give a bounded PCollection.")
        return (
            rows
            | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "WriteFiles" >> beam.ParDo(_WriteSpool(self._source, self._folder))
            # A failed attempt leaves files too. The runner passes on the names from only one attempt at each row.
            | "ListFiles" >> beam.combiners.ToList()
            | "SaveList" >> step(_save_spooled, self._folder)
        )


class _WriteSpool(beam.DoFn):
    def __init__(self, source: Source, folder: str) -> None:
        super().__init__()
        self._source, self._folder = source, folder

    def start_bundle(self) -> None:
        self._spooler = Spooler(self._source, self._folder)

    def process(self, element: Any) -> list[SpooledFile]:
        return self._spooler.add(element)

    def finish_bundle(self) -> Iterator[Any]:
        return map(beam.window.GlobalWindows.windowed_value, self._spooler.flush())


class _ChunkCoder(beam.coders.Coder):
    """Beam pickles a sample of all elements only to learn their sizes, which would copy each chunk twice."""

    def encode(self, chunk: Chunk) -> bytes:
        return pickle.dumps(chunk)

    def decode(self, encoded: bytes) -> Chunk:
        return pickle.loads(encoded)

    def estimate_size(self, chunk: Chunk) -> int:
        return 0 if chunk.rows is None else chunk.rows.get_total_buffer_size()


beam.coders.registry.register_coder(Chunk, _ChunkCoder)


def _read() -> beam.PTransform:
    return flat_step(_counted_chunks, pool_being_built.get()).with_output_types(Chunk)


def connector_of(source: Source) -> beam.PTransform:
    if not isinstance(read := source.read and source.read(), beam.PTransform):
        raise JobError(f"source.read ({source.read}) returned a {type(read).__name__}. Return a Beam PTransform.")
    return CONNECTOR >> read


def spooled_in(folder: str) -> list[SpooledFile] | None:
    """Once `Spool` has ended."""
    path = f"{folder}/files.json"
    return [SpooledFile(**file) for file in storage.read_json(path)] if storage.exists(path) else None


def checked_report(headers: list[ChunkHeader]) -> tuple[Reading, ReadReport]:
    """From the headers of all chunks of one source, in its order."""
    ends = [header for header in headers if header.is_last]
    if len(ends) != (tasks := expected_tasks([header.task for header in ends])):
        raise incomplete(len(ends), tasks)
    if len(headers) != (chunks := sum(header.number + 1 for header in ends)):
        raise incomplete(len(headers), chunks, "chunks")
    reading = headers[0].reading
    assert reading
    (report := ReadReport.merge([header.report for header in headers])).check(reading.request.source.max_rejected)
    if reading.request.is_new:
        warn_of_no_matches(report.unmatched, report.rows_kept)
    else:
        require_matches(reading.recipe, report.unmatched, report.rows_kept)
    return reading, report


def in_source_order(header: ChunkHeader) -> tuple[Any, ...]:
    return -header.source, header.task, header.number


def _save_spooled(files: list[SpooledFile], folder: str) -> list[SpooledFile]:
    storage.write_json(f"{folder}/files.json", list(map(dataclasses.asdict, files)), None)
    return files


def _probed(spooled: list[SpooledFile], plan: ReadPlan, tables: TableFiles, home: str) -> ReadPlan:
    files, source = as_source(spooled, plan.reading.request.source, home)
    return dataclasses.replace(plan, reading=probe_stated(plan.reading, tables, source, files), files=files.copy)


def _keyed_groups(plan: ReadPlan) -> Iterator[tuple[int, ReadTask]]:
    if files := plan.files():
        require_visible(files[0].path)
    groups = group_files(dataclasses.replace(plan, files=files.copy))
    begin_reading(plan, files)
    return enumerate(groups)


def _cut(keyed: tuple[int, Iterable[ReadTask]]) -> Iterator[ReadTask]:
    return (span for task in keyed[1] for span in cut_file(task))


def _counted_chunks(task: ReadTask, pool: str) -> Iterator[Chunk]:
    for chunk in _chunks_from_a_process(task, pool) if pool and task.runs_python else read_chunks(task):
        report = chunk.header.report
        counts = {"read": report.rows_read, "kept": report.rows_kept, "rejected": len(chunk.rejected)}
        for name, count in counts.items():
            Metrics.counter("fullpass", f"rows_{name}").inc(count)
        yield chunk


def _chunks_from_a_process(task: ReadTask, pool: str) -> Iterator[Chunk]:
    for chunk, files_read in in_a_process(pool, watched_chunks, task):
        watching.add(files_read)
        yield chunk
    advance(task.span.size if task.span else sum(file.size for file in task.files))
