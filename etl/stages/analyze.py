"""`Analyze`: tf.Transform runs over the training rows, and saves the transform graph."""

import functools

import apache_beam as beam
import pyarrow as pa

from etl.analyze.analyzer import Analyzer
from etl.analyze.graph_files import write_graph
from etl.analyze.row_check import require_independent_rows
from etl.analyze.tft_patches import tft_context
from etl.analyze.training_rows import TrainingRows, adapter_config, rows_at_a_time
from etl.increments import AnalysisPlan, Summaries
from etl.publishing import RunFolder
from etl.read.inventory import Staged
from etl.staging.files import fields_of
from etl.tft_import import tft_beam
from etl.write.manifest import Analysis
from etl.write.split_checks import require_training_values
from fullpass_common.terminal.progress import begin_phase
from runners.steps import flat_step, step
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.preprocessing import fields_of_only, preprocessing_fn, token_columns


class Analyze(beam.PTransform):
    """`Staged` -> one `Analysis`. The graph goes into the run's folder."""

    def __init__(self, job: Job, fields: dict[str, Field], run: RunFolder, summaries: Summaries) -> None:
        super().__init__()
        self._job, self._fields, self._run, self._summaries = job, fields, run, summaries

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        job, fields, run = self._job, self._fields, self._run
        plan = staged | "Plan" >> step(_plan, job, self._summaries)
        as_tokens = set(fields_of_only(job, token_columns(job, fields))) - {next(iter(fields))}  # which counts the rows
        columns = [name for name in fields if name not in as_tokens]
        rows = (
            plan
            | "ListFiles" >> flat_step(_training_rows, columns, rows_at_a_time(fields))
            | "Distribute" >> beam.Reshuffle()
            | "Refer" >> step(TrainingRows.reference).with_output_types(pa.RecordBatch)
        )

        analyzer = Analyzer(run.work("analysis"), plan)
        with tft_context(run.work("transform")):
            analyze = tft_beam.AnalyzeDataset(functools.partial(preprocessing_fn, job, fields, analyzer))
            saved_model, metadata = (rows, adapter_config(fields)) | analyze
        arguments = (metadata.asset_map, analyzer, job, fields, run, beam.pvalue.AsSingleton(plan))
        return saved_model | "SaveGraph" >> step(_save, *arguments)


def _plan(staged: Staged, job: Job, summaries: Summaries) -> AnalysisPlan:
    require_training_values(job, staged)
    plan = summaries.plan(staged)
    begin_phase("Analyzing", sum(file.rows for file in plan.files), " rows")
    return plan


def _training_rows(plan: AnalysisPlan, columns: list[str], at_a_time: int | None) -> list[TrainingRows]:
    return [TrainingRows(file, plan.splitter, columns, at_a_time) for file in plan.files]


def _save(
    saved_model: str,
    assets: dict[str, str],
    analyzer: Analyzer,
    job: Job,
    fields: dict[str, Field],
    run: RunFolder,
    plan: AnalysisPlan,
) -> Analysis:
    write_graph(saved_model, assets, run.graph)
    if job.preprocess and plan.files:
        require_independent_rows(job, fields, run.graph, fields_of([plan.files[0].load(range(1))]))
    known = plan.earlier.files if plan.earlier else 0
    analysis = Analysis.saved(job, analyzer.statistics(), run, new_files=plan.source_files - known, known_files=known)
    analyzer.forget()
    return analysis
