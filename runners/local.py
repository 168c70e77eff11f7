"""Beam's portable local runner, inside this process. Beam's own DirectRunner would first try to download Prism."""

import logging
import os

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from fullpass_common.terminal.progress import log
from runners.base import Build, Engine, new_pipeline
from runners.scratch import Scratch
from runners.stopping import run_stoppably

# Beam warns that workers inside one process cannot run in parallel. Ours do.
logging.getLogger(FnApiRunner.__module__).addFilter(lambda record: "direct_num_workers" not in str(record.msg))


class LocalEngine(Engine):
    """Workers are threads: Arrow, NumPy and TensorFlow release the interpreter's lock, and are imported once."""

    def __init__(self, options: PipelineOptions | None, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        direct = self.options_with().view_as(DirectOptions)
        # The option's default is 1, so only its presence tells that 1 was asked for.
        was_asked = any("direct_num_workers" in option for option in (*self.flags, *self.options._all_options))
        self._workers = (direct.direct_num_workers if was_asked else 0) or usable_cores()
        # Beam's worker processes can lose elements, get no options, and import from the current folder first.
        if direct.direct_running_mode != "in_memory":
            log.warning("--direct_running_mode has no effect: local workers are threads, which run in parallel")

    def execute(self, name: str, build: Build, tasks: int | None) -> None:
        workers = min(self._workers, tasks or self._workers)
        options = self.options_with(direct_num_workers=workers, direct_running_mode="in_memory")
        build(pipeline := new_pipeline(FnApiRunner(), options))
        run_stoppably(self.scratch.folder, lambda: pipeline.run().wait_until_finish())


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
