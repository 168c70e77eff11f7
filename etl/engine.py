"""Runs Beam pipelines. With no runner named, that is Beam's portable local runner, inside this process."""

import dataclasses
import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from transforms import storage
from transforms.errors import FullpassError

# Beam warns that workers inside one process cannot run in parallel. Ours do.
logging.getLogger(FnApiRunner.__module__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))

_LOCAL_RUNNERS = ("", "direct", "switchingdirect", "fnapi", "bundlebaseddirect")


@dataclasses.dataclass(frozen=True)
class Scratch:
    """A folder that the driver and all workers see, through which results and errors come back."""

    folder: str

    def save(self, name: str, value: Any) -> str:
        storage.write_bytes(path := f"{self.folder}/{name}", pickle.dumps(value))
        return path

    def load(self, name: str) -> Any:
        return pickle.loads(storage.read_bytes(f"{self.folder}/{name}"))

    def load_all(self, prefix: str) -> list[Any]:
        return [self.load(name) for name in storage.names_in(self.folder) if name.startswith(prefix)]

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on a worker. A runner would bury a user's error in its own, so it is also left here."""
        try:
            return function(*arguments)
        except FullpassError as error:
            self.save("error", error)
            raise


class Engine:
    def __init__(self, options: PipelineOptions | None, scratch: Scratch) -> None:
        self.options = options or PipelineOptions([])
        self.scratch = scratch
        runner = self.options.view_as(StandardOptions).runner or ""
        name = runner if isinstance(runner, str) else type(runner).__name__
        # Beam's own DirectRunner would first try to download Prism.
        self.is_local = name.rpartition(".")[2].lower().removesuffix("runner") in _LOCAL_RUNNERS

    def run(self, build: Callable[[beam.Pipeline], Any], tasks: int) -> None:
        """Build and run a pipeline that has work for at most this many workers."""
        pipeline = self._local_pipeline(tasks) if self.is_local else beam.Pipeline(options=self.options)
        try:
            build(pipeline)
            pipeline.run().wait_until_finish()
        except Exception:
            if storage.exists(f"{self.scratch.folder}/error"):
                raise self.scratch.load("error") from None
            raise

    def spread(self, pipeline: beam.Pipeline, name: str, items: Sequence[Any]) -> beam.PCollection:
        """Work items, dealt to the workers. They go by file, since a pipeline's graph has a limit on its size."""
        self.scratch.save(f"items-{name}", items)
        loaded = pipeline | beam.Create([f"items-{name}"]) | "LoadItems" >> beam.FlatMap(self.scratch.load)
        return loaded | "DealItems" >> beam.Reshuffle()

    def run_tasks(
        self,
        name: str,
        items: Sequence[Any],
        work: Callable[[Any], Any],
        plan: Callable[[Any], Iterable[Any]] | None = None,
        tasks: int | None = None,
    ) -> list[Any]:
        """Do each task on some worker, and return the results in the order of the tasks' `key`.

        The items are the tasks, unless there is a `plan` that makes tasks of each. A task that is tried again
        replaces its earlier result.
        """
        scratch = self.scratch

        def planned(item: Any) -> Iterator[Any]:
            made = scratch.guarded(lambda: list(plan(item))) if plan else [item]
            scratch.save(f"plan-{name}-{item.key}", len(made))
            yield from made

        def do(task: Any) -> None:
            scratch.save(f"result-{name}-{task.key}", scratch.guarded(work, task))

        def build(pipeline: beam.Pipeline) -> None:
            dealt = self.spread(pipeline, name, items)
            if plan:
                dealt = dealt | "Plan" >> beam.FlatMap(planned) | "DealTasks" >> beam.Reshuffle()
            dealt | name.title() >> beam.Map(do)

        self.run(build, tasks or len(items))
        results = scratch.load_all(f"result-{name}-")
        if len(results) != (planned_tasks := sum(scratch.load_all(f"plan-{name}-")) if plan else len(items)):
            raise RuntimeError(f"the runner ended with {len(results)} of {planned_tasks} tasks done")
        return results

    def _local_pipeline(self, tasks: int) -> beam.Pipeline:
        """Workers are threads: Arrow, NumPy and TensorFlow release the interpreter's lock, and are imported once."""
        stated = self.options.get_all_options(drop_default=True)
        # The option's default is 1, so only its presence tells that 1 was asked for.
        was_asked = any("direct_num_workers" in given for given in [*self.options._flags, *self.options._all_options])
        workers = (stated.get("direct_num_workers", 1) if was_asked else 0) or _usable_cores()
        stated |= {"runner": None, "direct_num_workers": max(min(workers, tasks), 1)}
        return beam.Pipeline(FnApiRunner(), PipelineOptions([], **stated))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
