"""Runs a pipeline on any runner that the options name. The subclasses know more of theirs."""

import contextlib
import copy
import sys
from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from fullpass_common.errors import JobError
from runners.following import error_in

Build = Callable[[beam.Pipeline], Any]
"""Adds the steps to a pipeline. It is called again if the job has to be submitted again."""
Then = Callable[[beam.PCollection], Any]


def new_pipeline(runner: Any, options: PipelineOptions) -> beam.Pipeline:
    try:
        return beam.Pipeline(runner, options)
    except ValueError as error:
        cause = str(error).rpartition("errors: \n")[2]
        raise JobError(f"Beam does not take these options: {cause}") from None


class Launcher(contextlib.ExitStack):
    """Leaving it stops whatever it has started."""

    def __init__(self, options: PipelineOptions | None) -> None:
        super().__init__()
        self.options = options or PipelineOptions([])
        # `PipelineOptions()` takes its flags from the script's command line.
        self.flags = list(sys.argv[1:] if self.options._flags is None else self.options._flags)

    @classmethod
    def check(cls, options: PipelineOptions, paths: list[tuple[str, str]]) -> None:
        """Refuse options or paths that this runner cannot work with."""

    @classmethod
    def is_dry_run(cls, options: PipelineOptions) -> bool:
        return False

    def run(self, name: str, build: Build, tasks: int | None) -> None:
        """Build and run a pipeline that has work for at most this many workers."""
        build(pipeline := new_pipeline(None, self.options))
        try:
            pipeline.run().wait_until_finish()
        except RuntimeError as failure:
            if error := error_in(str(failure)):
                raise error from None
            raise

    def run_both(self, name: str, build: Build, then: Then, tasks: int | None) -> None:
        self.run(name, lambda pipeline: then(build(pipeline)), tasks)

    def options_with(self, **settings: Any) -> PipelineOptions:
        """A copy of the user's options. Flags that only a runner's Java side knows are kept."""
        stated = {name: value for name, value in self.options._all_options.items() if name != "runner"}
        return PipelineOptions(self.flags, **copy.deepcopy(stated) | {"runner": None} | settings)
