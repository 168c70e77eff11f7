"""Makes files into the examples that `prepare` would store of them, with an earlier transform, and stores none."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np

from etl.earlier_transform import fields_as_prepared, probe_as_prepared
from etl.files.listing import InputFile
from etl.formats.base import Request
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
from etl.staging.row_keys import CONTENT, SLICE, key_fields
from etl.staging.shuffling import ShardTask
from etl.write.examples import ExampleMaker, Transformed, at_a_time
from runners.local import computed_here
from transforms.artifacts.prepared import Transform
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.job.sections import SPLITS
from transforms.lazy import Tensor, tf
from transforms.statistics.row_samples import RowSample


@dataclasses.dataclass(frozen=True)
class Replay:
    maker: ExampleMaker
    tasks: list[ShardTask]
    slicer: Slicer | None
    rejections: Rejections
    unlabelled: list[str]
    """The heads whose labels rest, or may rest, on an absent column. The graph makes them up."""
    rows: RowSample

    @property
    def slice_names(self) -> list[str]:
        return self.slicer.names if self.slicer else []

    def batches(self, splits: Sequence[str]) -> Iterator[dict[str, Tensor]]:
        """Stored values, and with a slicer `SLICE`: each row's index among the slices' names."""
        layout = self.maker.layout()
        for task in self.tasks:
            for parts in task.blocks if task.split in ("train", *splits) else ():
                block = self.maker.block(parts, self._slices)
                examples = np.flatnonzero(np.isin(block.splits, list(map(SPLITS.index, splits))))
                for start in range(0, len(examples), step := at_a_time(layout)):
                    stored = block.stored(examples[start : start + step])
                    yield {key: tf.constant(v) if isinstance(v, np.ndarray) else v for key, v in stored.items()}

    def _slices(self, batch: Transformed) -> dict[str, Any]:
        return {SLICE: self.slicer(batch.rows[SLICE])} if self.slicer else {}


@contextlib.contextmanager
def replayed(
    transform: Transform,
    job: Job,
    tables: TableFiles,
    files: list[InputFile],
    by: str | None,
    limit: int | None,
    is_new: bool,
) -> Iterator[Replay]:
    """`job` says how the files are read and split. New files may lack labels."""
    fields, job, manifest = fields_as_prepared(transform), job.with_every(transform.every), transform.manifest
    wanted = fields | key_fields(job, job.needed_fields()) | ({SLICE: Field(by, "text", ("--by",))} if by else {})
    request = Request(job.source.without_lists(), wanted, is_new=is_new, compact=job.preprocess is None)
    reading, absent = probe_as_prepared(
        transform, tables, files, request, lambda name: name in fields and not fields[name].is_input
    )
    doubtful = absent.keys() | (reading.derived if absent else ())
    unlabelled = [name for name, head in job.heads.items() if doubtful.intersection(head.sources)]
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        staged, tasks = staged_here(job, ReadPlan(reading, files.copy, bool(job.window), limit), folder)
        columns = (chunk for file in staged.files for chunk in file.load(columns=[SLICE])[SLICE].chunks)
        slicer = Slicer.of(columns, tuple(job.missing_in([by])[0]), folder) if by and staged.files else None
        stored = manifest.get("window", {}), manifest["missing_flags"], transform.series
        maker = ExampleMaker(
            job.model_copy(update={"keep": []}), reading.fields, staged.splitter, transform.graph, *stored
        )
        yield Replay(maker, tasks, slicer, staged.report.rejections, unlabelled, _row_sample(staged.files))


def staged_here(job: Job, plan: ReadPlan, folder: str) -> tuple[Staged, list[ShardTask]]:
    """The stages of `prepare` that need no transform, on the local runner."""
    run = RunFolder.create(folder, None)

    def build(pipeline: beam.Pipeline) -> beam.PCollection:
        light = job.for_workers()
        chunks = pipeline | ReadFiles(plan, LookUp.of(job, run.lookups))
        staged = chunks | StageRows(job, run)
        return staged | "Pair" >> beam.Map(lambda *both: both, beam.pvalue.AsSingleton(staged | Shuffle(light)))

    return computed_here("read", build, most_tasks(plan.files(), plan.reading))


def _row_sample(files: list[StagedFile]) -> RowSample:
    limit = RowSample.limit_for(sum(file.rows for file in files))
    hashes = (file.load(columns=[CONTENT])[CONTENT].to_numpy() for file in files)
    return RowSample.merge([RowSample.of(each, limit) for each in itertools.chain([np.empty(0, np.uint64)], hashes)])
