"""The recipe: from chunks of checked rows to a run's shards, transform graph and manifest."""

from typing import Any

import apache_beam as beam

from etl.publishing import RunFolder
from etl.stages.fill import FillGaps
from etl.stages.shuffle import Shuffle
from etl.stages.sort import Sort
from etl.stages.split import Split
from etl.stages.stage import Stage
from etl.stages.write import WriteShards
from transforms.job.definition import Job


class StageRows(beam.PTransform):
    """`Chunk`s -> one `Staged`. Building this needs no TensorFlow.

    Rows are in a PCollection only until `Stage`. After it they lie in Arrow files, and the stages pass on references,
    plans and statistics. That keeps memory flat on every runner.
    """

    def __init__(self, job: Job, run: RunFolder) -> None:
        super().__init__()
        self._job, self._run = job.for_workers(), run

    def expand(self, chunks: Any) -> beam.PCollection:
        job, run = self._job, self._run
        return chunks | Stage(job, run) | Sort(job, run) | Split(job) | FillGaps(job, run)


class WriteRun(beam.PTransform):
    """`Staged` -> the manifest of a run that is whole, and yet to be published."""

    def __init__(self, job: Job, run: RunFolder, analyze: beam.PTransform) -> None:
        """`analyze` is `Analyze`, or what stands in for it where an earlier run's transform is used."""
        super().__init__()
        self._job, self._run, self._analyze = job.for_workers(), run, analyze

    def expand(self, staged: beam.PCollection) -> beam.PCollection:
        job, run = self._job, self._run
        shards = staged | Shuffle(job)
        analysis = staged | "Analyze" >> self._analyze
        return (staged, shards, analysis) | WriteShards(job, run)
