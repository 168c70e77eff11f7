"""`WriteShards`: applies the graph to all rows, and writes the records and their manifest."""

import dataclasses
from typing import Any

import apache_beam as beam

from etl.publishing import RunFolder
from etl.read.inventory import Staged
from etl.staging.shuffling import ShardTask
from etl.write.examples import ExampleMaker, forget_graph
from etl.write.manifest import Analysis, Findings, make_manifest, window_entry
from etl.write.room import check_room
from etl.write.spreads import SpreadTask, Sums, series_of
from etl.write.writing import ShardWriter, Written
from fullpass_common.files import storage
from fullpass_common.memory import release_freed_memory
from fullpass_common.terminal.progress import begin_phase
from runners.steps import ScatterGather, flat_step, incomplete, step
from transforms.artifacts.packing import Packer
from transforms.artifacts.prepared import Manifest
from transforms.artifacts.series import SERIES_FILE, Series
from transforms.job.definition import Job
from transforms.statistics.profiles import Profiler
from transforms.statistics.row_samples import RowSample

AsSingleton = beam.pvalue.AsSingleton


class WriteShards(beam.PTransform):
    """`Staged`, its `ShardTask`s and the `Analysis` -> the manifest, once the shards are in the run's folder."""

    def __init__(self, job: Job, run: RunFolder) -> None:
        super().__init__()
        self._job, self._run = job, run

    def expand(self, inputs: Any) -> beam.PCollection:
        staged, tasks, analysis = inputs
        given = (AsSingleton(staged), AsSingleton(tasks))
        findings = analysis | "LoadGraph" >> step(_findings, self._job, self._run, *given)
        if any(head.has_series for head in self._job.heads.values()):
            findings = findings | "MeasureSeries" >> ScatterGather(_plan_spreads, SpreadTask.sums, _with_series)
        findings = findings | "Describe" >> step(_described)
        return (
            findings
            | "ListShards" >> flat_step(lambda _, listed: listed, AsSingleton(tasks))
            | "Distribute" >> beam.Reshuffle()
            | "Write" >> step(_write, AsSingleton(findings | "Writer" >> step(lambda found: found.writer)))
            | "MergeCounts" >> beam.CombineGlobally(Written.merge).without_defaults()
            | "WriteManifest" >> step(_manifest, AsSingleton(findings))
        )


def _findings(analysis: Analysis, job: Job, run: RunFolder, staged: Staged, tasks: list[ShardTask]) -> Findings:
    flagged = [feature.name for feature in job.flagged(analysis.stats)]
    window = window_entry(job, staged, analysis.stats)
    series = Series.load(path) if storage.exists(path := f"{run.path}/{SERIES_FILE}") else None
    maker = ExampleMaker(job, staged.reading.fields, staged.splitter, run.graph, window, flagged, series)
    packer = Packer.of(job, analysis.stats, maker.layout(), staged.byte_fields)
    maker = dataclasses.replace(maker, packer=packer)
    if job.window:
        windows = sum(part.windows for task in tasks for block in task.blocks for part in block)
        check_room(job, maker.records(), analysis.stats, windows, run.path)
    profiler = Profiler.of(job, analysis.stats, staged.reading.derived)
    sample_limit = RowSample.limit_for(sum(file.rows for file in staged.files))
    writer = ShardWriter(maker, profiler, run.path, run.work("checks"), sample_limit)
    parts = sum(len(block) for task in tasks for block in task.blocks)
    return Findings(job, run, staged, analysis, writer, len(tasks), parts)


def _plan_spreads(found: Findings) -> list[SpreadTask]:
    """An earlier run's transform comes with its series."""
    files = [] if found.analysis.transform_from else found.staged.training
    stats = {name: found.analysis.stats[head.job_key] for name, head in found.job.heads.items() if head.has_series}
    season = next(iter(found.staged.every.seasons()), 1)
    pairs = zip(files, [None, *files], strict=False)
    return [SpreadTask(file, earlier, found.writer.maker, stats, season) for file, earlier in pairs]


def _with_series(found: Findings, sums: list[list[Sums]]) -> Findings:
    if not (parts := [part for of_file in sums for part in of_file]):
        return found
    (series := series_of(parts)).save(found.run.path)
    writer = dataclasses.replace(found.writer, maker=dataclasses.replace(found.writer.maker, series=series))
    return dataclasses.replace(found, writer=writer)


def _described(found: Findings) -> Findings:
    """The graph's folder gets the feature spec of the shards, where that is not the graph's own."""
    if found.job.window or found.job.keep or found.analysis.transform_from or found.writer.maker.packer:
        from etl.analyze.graph_files import describe_records

        describe_records(found.run.graph, found.writer.maker.records())
    release_freed_memory()
    begin_phase("Writing", found.parts, " parts")
    return found


def _write(task: ShardTask, writer: ShardWriter) -> Written:
    return writer.write(task)


def _manifest(written: Written, found: Findings) -> Manifest:
    if written.tasks != found.tasks:
        raise incomplete(written.tasks, found.tasks)
    manifest = make_manifest(found, written)
    forget_graph()
    release_freed_memory()
    return manifest
