"""Runs passes as Beam pipelines, on any runner that the options name."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from fullpass_common.errors import JobError, RunnerError
from runners.scratch import Scratch

Build = Callable[[beam.Pipeline], Any]


def new_pipeline(runner: Any, options: PipelineOptions) -> beam.Pipeline:
    try:
        return beam.Pipeline(runner, options)
    except ValueError as error:
        cause = str(error).rpartition("errors: \n")[2]
        raise JobError(f"Beam does not take these options: {cause}") from None


def _as_outside_ipython() -> contextlib.AbstractContextManager[Any]:
    """In IPython, Beam hands every pipeline to its interactive package, which cannot be imported with pandas 3. It has
    no option against that."""
    return mock.patch.multiple(beam.pipeline, alter_label_if_ipython=lambda *_: None, is_in_ipython=lambda: False)


class Engine(contextlib.ExitStack):
    """Leaving it stops whatever it has started."""

    def __init__(self, options: PipelineOptions | None, scratch: Scratch) -> None:
        super().__init__()
        self.options = options or PipelineOptions([])
        # `PipelineOptions()` takes its flags from the script's command line.
        self.flags = list(sys.argv[1:] if self.options._flags is None else self.options._flags)
        self.scratch = scratch

    @classmethod
    def check(cls, options: PipelineOptions, paths: list[tuple[str, str]]) -> None:
        """Refuse options or paths that this runner cannot work with."""

    @classmethod
    def is_dry_run(cls, options: PipelineOptions) -> bool:
        return False

    def run(self, name: str, build: Build, tasks: int | None) -> None:
        """Build and run the pipeline of a pass, which has work for at most this many workers."""
        try:
            with _as_outside_ipython():
                self.execute(name, build, tasks)
        except Exception:
            self.scratch.raise_any_error()
            raise

    def execute(self, name: str, build: Build, tasks: int | None) -> None:
        build(pipeline := new_pipeline(None, self.options))
        pipeline.run().wait_until_finish()

    def options_with(self, **settings: Any) -> PipelineOptions:
        """A copy of the user's options. Flags that only a runner's Java side knows are kept."""
        stated = {name: value for name, value in self.options._all_options.items() if name != "runner"}
        return PipelineOptions(self.flags, **copy.deepcopy(stated) | {"runner": None} | settings)

    def spread(self, pipeline: beam.Pipeline, name: str, items: Sequence[Any]) -> beam.PCollection:
        """Work items, dealt to the workers."""
        return self._loaded(pipeline, name, items) | "DealItems" >> beam.Reshuffle()

    def _loaded(self, pipeline: beam.Pipeline, name: str, items: Sequence[Any]) -> beam.PCollection:
        """They go by file, since a pipeline's graph has a limit on its size."""
        scratch = self.scratch
        scratch.save(f"items-{name}", items)
        load = beam.FlatMap(lambda _: scratch.guarded(scratch.load, f"items-{name}"))
        return pipeline | beam.Impulse() | "LoadItems" >> load

    def run_tasks(
        self,
        name: str,
        items: Sequence[Any],
        work: Callable[[Any], Any],
        plan: Callable[[Any], Iterable[Any]] | None = None,
        tasks: int | None = None,
    ) -> list[Any]:
        """Do each task on some worker, and return the results in the order of the tasks' `key`.

        The items are the tasks, unless there is a `plan` that makes tasks of each. A result is a file under its task's
        key, so it counts once however often the runner tries the task.
        """
        scratch, plans = self.scratch, f"{name}-plans"
        scratch.make_group(name)
        scratch.make_group(plans)

        def planned(keyed: tuple[str, Iterable[Any]], plan: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
            (item,) = keyed[1]
            made = scratch.guarded(lambda: list(plan(item)))
            scratch.save(f"{plans}/{item.key}", len(made))
            yield from made

        def do(task: Any) -> None:
            if not scratch.has(result := f"{name}/{task.key}"):
                scratch.save(result, scratch.guarded(work, task))

        def build(pipeline: beam.Pipeline) -> None:
            dealt = self._loaded(pipeline, name, items)
            if plan:
                # By key, since Flink drops a Reshuffle that follows another, and one slot would read a whole file.
                keyed = dealt | beam.Map(lambda item: (item.key, item)).with_output_types(tuple[str, Any])
                dealt = keyed | "DealItems" >> beam.GroupByKey() | "Plan" >> beam.FlatMap(planned, plan)
            dealt | "DealTasks" >> beam.Reshuffle() | name.title() >> beam.Map(do)

        self.run(name, build, tasks or len(items))
        results, counts = scratch.load_all(name), scratch.load_all(plans) if plan else [1] * len(items)
        if len(counts) != len(items) or len(results) != sum(counts):
            cause = f"the runner reported success with {len(results):,} of {max(sum(counts), len(items)):,} tasks done"
            raise RunnerError(f"{cause}. Nothing was published. Run it again.")
        return results
