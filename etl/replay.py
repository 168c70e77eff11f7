"""Makes files into the examples that `prepare` would store of them, with an earlier transform, and stores none."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from etl.earlier_transform import fields_as_prepared, probe_as_prepared
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.marking import example_ids, marking_fields, row_marks, taken_marks
from etl.parsing.conventions import DAY_FIRST, YEAR_LAST, trained_conventions
from etl.parsing.times import DateOrder
from etl.periods import PeriodSlicer
from etl.pipeline import StageRows
from etl.planning.table_files import TableFiles
from etl.publishing import RunFolder
from etl.read.inventory import Staged
from etl.read.ledger import Rejections
from etl.read.read_tasks import ReadPlan, most_tasks
from etl.slices import Slicer
from etl.stages.look_up import LookUp
from etl.stages.read import ReadFiles
from etl.stages.shuffle import Shuffle
from etl.staging.files import StagedFile
from etl.staging.row_keys import CONTENT, PLACE, SLICE, key_fields
from etl.staging.shuffling import ShardTask
from etl.write.blocks import Block
from etl.write.examples import ExampleMaker, Transformed, at_a_time, forget_graph
from runners.local import computed_here
from transforms.artifacts.prepared import Transform
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.job.sections import SPLITS
from transforms.lazy import Tensor, tf
from transforms.statistics.marks import Marks
from transforms.statistics.row_samples import RowSample


@dataclasses.dataclass(frozen=True)
class Rereading:
    job: Job
    """Says how the files are read and split."""
    tables: TableFiles
    files: list[InputFile]
    is_new: bool
    """New files may lack labels."""
    splits: Sequence[str] = SPLITS
    limit: int | None = None


@dataclasses.dataclass(frozen=True)
class SliceBy:
    field: str
    period: str | None = None


@dataclasses.dataclass(frozen=True)
class Replay:
    maker: ExampleMaker
    tasks: list[ShardTask]
    splits: Sequence[str]
    slicer: Slicer | PeriodSlicer | None
    rejections: Rejections
    unlabelled: list[str]
    """The heads whose labels rest, or may rest, on an absent column. The graph makes them up."""
    rows: RowSample

    @property
    def slice_names(self) -> list[str]:
        return self.slicer.names if self.slicer else []

    @property
    def period(self) -> str | None:
        return self.slicer.period if isinstance(self.slicer, PeriodSlicer) else None

    def batches(self) -> Iterator[dict[str, Tensor]]:
        """Stored values, and with a slicer `SLICE`: each row's index among the slices' names."""
        return map(_as_tensors, self._stored())

    def marked_batches(self, only: np.ndarray | None = None) -> Iterator[tuple[dict[str, Tensor], Marks]]:
        """Of all examples, or of those with these ids."""
        for stored in self._stored(only):
            marks = taken_marks(stored)
            yield _as_tensors(stored), marks

    def example_ids(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.uint64), *itertools.starmap(_ids, self._blocks())])

    def _stored(self, only: np.ndarray | None = None) -> Iterator[dict[str, Any]]:
        step = at_a_time(self.maker.layout())
        for block, examples in self._blocks():
            if only is not None:
                examples = examples[np.isin(_ids(block, examples), only)]
            for start in range(0, len(examples), step):
                yield block.stored(examples[start : start + step])

    def _blocks(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Each with those of its examples that are in the splits."""
        for task in self.tasks:
            for parts in task.blocks if task.split in ("train", *self.splits) else ():
                block = self.maker.block(parts, self._beside)
                yield block, np.flatnonzero(np.isin(block.splits, list(map(SPLITS.index, self.splits))))

    def _beside(self, batch: Transformed) -> dict[str, Any]:
        marks = row_marks(batch.rows) if PLACE in batch.rows.column_names else {}
        return marks | ({SLICE: self.slicer(batch.rows[SLICE])} if self.slicer else {})


def _ids(block: Block, examples: np.ndarray) -> np.ndarray:
    return example_ids(block.at_last_rows(PLACE)[examples])


def _as_tensors(stored: dict[str, Any]) -> dict[str, Tensor]:
    return {key: tf.constant(each) if isinstance(each, np.ndarray) else each for key, each in stored.items()}


@contextlib.contextmanager
def replayed(transform: Transform, source: Rereading, by: SliceBy | None, is_marked: bool = False) -> Iterator[Replay]:
    fields, job, manifest = fields_as_prepared(transform), source.job.with_every(transform.every), transform.manifest
    wanted = fields | key_fields(job, job.needed_fields()) | (marking_fields(transform.job) if is_marked else {})
    wanted |= {SLICE: Field(by.field, "text", ("--by",))} if by else {}
    request = Request(job.source.without_lists(), wanted, is_new=source.is_new, compact=job.preprocess is None)
    reading, absent = probe_as_prepared(
        transform, source.tables, source.files, request, lambda name: name in fields and not fields[name].is_input
    )
    doubtful = absent.keys() | (reading.derived if absent else ())
    unlabelled = [name for name, head in job.heads.items() if doubtful.intersection(head.sources)]
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        plan = ReadPlan(reading, source.files.copy, bool(job.window), source.limit, marks_rows=is_marked)
        staged, tasks = staged_here(job, plan, folder)
        slicer = _slicer(transform, source, staged, by, folder) if by and staged.files else None
        stored = manifest.get("window", {}), manifest["missing_flags"], transform.series
        maker = ExampleMaker(
            job.model_copy(update={"keep": []}), reading.fields, staged.splitter, transform.graph, *stored
        )
        rows = _row_sample(staged.files)
        try:
            yield Replay(maker, tasks, source.splits, slicer, staged.report.rejections, unlabelled, rows)
        finally:
            forget_graph()


def staged_here(job: Job, plan: ReadPlan, folder: str) -> tuple[Staged, list[ShardTask]]:
    """The stages of `prepare` that need no transform, on the local runner."""
    run = RunFolder.create(folder, None)

    def build(pipeline: beam.Pipeline) -> beam.PCollection:
        light = job.for_workers()
        chunks = pipeline | ReadFiles(plan, LookUp.of(job, run.lookups))
        staged = chunks | StageRows(job, run)
        return staged | "Pair" >> beam.Map(lambda *both: both, beam.pvalue.AsSingleton(staged | Shuffle(light)))

    return computed_here("read", build, most_tasks(plan.files(), plan.reading))


def _slicer(transform: Transform, source: Rereading, staged: Staged, by: SliceBy, folder: str) -> Slicer | PeriodSlicer:
    def columns() -> Iterator[tuple[pa.Array, np.ndarray]]:
        for file in staged.files:
            rows = file.load(columns=[SLICE, *staged.splitter.columns])
            is_scored = np.isin(file.splits(rows, staged.splitter), list(map(SPLITS.index, source.splits)))
            yield rows[SLICE].combine_chunks(), is_scored

    name, stated, trained = by.field, source.job.source.date_order, trained_conventions(transform.manifest)
    usual = DateOrder(trained.get(DAY_FIRST + name), bool(trained.get(YEAR_LAST + name)))
    order, no_value = DateOrder(stated == "dmy", True) if stated else usual, tuple(source.job.missing_in([name])[0])
    field = fields_as_prepared(transform).get(name, Field(name, "text", ("--by",)))
    return PeriodSlicer.of(columns, field, order, no_value, by.period) or Slicer.of(
        (column for column, _ in columns()), no_value, folder
    )


def _row_sample(files: list[StagedFile]) -> RowSample:
    limit = RowSample.limit_for(sum(file.rows for file in files))
    hashes = (file.load(columns=[CONTENT])[CONTENT].to_numpy() for file in files)
    return RowSample.merge([RowSample.of(each, limit) for each in itertools.chain([np.empty(0, np.uint64)], hashes)])
