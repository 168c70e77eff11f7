"""Beam's portable local runner, inside this process. Beam's own DirectRunner would first try to download Prism."""

import contextlib
import logging
import os
import uuid
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from fullpass_common.terminal.progress import log, phases
from runners.base import Build, Launcher, Then, new_pipeline
from runners.launch import run_pipeline
from runners.processes import process_pool
from runners.steps import incomplete
from runners.stopping import stoppable

_computed: dict[str, Any] = {}


class LocalLauncher(Launcher):
    """Workers are threads: Arrow, NumPy and TensorFlow release the interpreter's lock, and are imported once."""

    def __init__(self, options: PipelineOptions | None) -> None:
        super().__init__(options)
        direct = self.options_with().view_as(DirectOptions)
        # The option's default is 1, so only its presence tells that 1 was asked for.
        was_asked = any("direct_num_workers" in option for option in (*self.flags, *self.options._all_options))
        self._workers = (direct.direct_num_workers if was_asked else 0) or usable_cores()
        # Beam's worker processes can lose elements, get no options, and import from the current folder first.
        if direct.direct_running_mode != "in_memory":
            log.warning("--direct_running_mode has no effect: local workers are threads, which run in parallel")
        (logger := logging.getLogger(FnApiRunner.__module__)).addFilter(_is_not_about_parallelism)
        self.callback(logger.removeFilter, _is_not_about_parallelism)

    def run(self, name: str, build: Build, tasks: int | None) -> None:
        with stoppable() as run, phases(), self._processes(tasks):
            build(pipeline := self._new_pipeline(tasks))
            run(lambda: _run(pipeline))

    def run_both(self, name: str, build: Build, then: Then, tasks: int | None) -> None:
        """As two pipelines. Building the second may take one core many seconds, which the first makes use of."""
        if 1 in (self._workers, tasks):
            return super().run_both(name, build, then, tasks)
        key, first, second = uuid.uuid4().hex, self._new_pipeline(tasks), self._new_pipeline(tasks)
        self.callback(_computed.pop, key, None)
        with stoppable() as run, phases():
            with self._processes(tasks):
                build(first) | "HandOver" >> beam.Map(_keep, key)
                run(lambda: _run(first), meanwhile=lambda: then(second | beam.Impulse() | beam.Map(_kept, key)))
            if key not in _computed:
                raise incomplete(0, 1, "first halves")
            return run(lambda: _run(second))

    def _processes(self, tasks: int | None) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if 1 in (self._workers, tasks) else process_pool()

    def _new_pipeline(self, tasks: int | None) -> beam.Pipeline:
        workers = min(self._workers, tasks or self._workers)
        options = self.options_with(direct_num_workers=workers, direct_running_mode="in_memory")
        return new_pipeline(FnApiRunner(), options)


def computed_here(name: str, build: Callable[[beam.Pipeline], beam.PCollection], tasks: int | None = None) -> Any:
    """The one element of the PCollection that `build` returns."""
    key = uuid.uuid4().hex
    run_pipeline(None, name, lambda pipeline: build(pipeline) | "Return" >> beam.Map(_keep, key), tasks)
    return _computed.pop(key)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(pipeline: beam.Pipeline) -> None:
    pipeline.run(test_runner_api=False).wait_until_finish()


def _keep(value: Any, key: str) -> None:
    _computed[key] = value


def _kept(_: bytes, key: str) -> Any:
    return _computed[key]


def _is_not_about_parallelism(record: logging.LogRecord) -> bool:
    """Beam warns that workers inside one process cannot run in parallel. Ours do."""
    return "direct_num_workers" not in str(record.msg)
