"""Beam's pipeline options, from the command line."""

import argparse
from collections.abc import Sequence
from typing import Any

from fullpass_common.errors import JobError, quoted, suggestion

_WORKER_FLAGS = {"FlinkRunner": ["--parallelism"], "DataflowRunner": ["--num_workers", "--max_num_workers"]}


def beam_options(runner: str | None, workers: int | None, flags: list[str], own_flags: Sequence[str] = ()) -> Any:
    """Beam only warns of a flag that it does not know, so a misspelt one is refused here."""
    if not (runner or workers or flags):
        return None
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

    known = _beam_flags(PipelineOptions)
    for index, flag in enumerate(flags):
        name = flag.partition("=")[0]
        is_value = not flag.startswith("--") and index and flags[index - 1] in known
        if name not in known and not is_value:
            hint = suggestion(name, [*own_flags, *known])
            raise JobError(f"{quoted(name)} is a flag of neither this command nor Beam.{hint}")
    full_name = ""
    if runner:
        names = {
            name.lower().removesuffix("runner"): name for name in [*StandardOptions.KNOWN_RUNNER_NAMES, "FnApiRunner"]
        }
        full_name = runner if "." in runner else names.get(runner.lower().removesuffix("runner"), "")
        if not full_name:
            raise JobError(f"--runner {quoted(runner)} is not a Beam runner.{suggestion(runner.lower(), names)}")
        flags = [*flags, f"--runner={full_name}"]
    if workers:
        worker_flags = _WORKER_FLAGS.get(full_name.rpartition(".")[2], ["--direct_num_workers"])
        flags = [*flags, *(f"{flag}={workers}" for flag in worker_flags)]
        if "--num_workers" in worker_flags:
            # Autoscaling would take N only as a start. This comes first, so that the user's own flag wins.
            flags.insert(0, "--autoscaling_algorithm=NONE")
    return PipelineOptions(flags)


def _beam_flags(base: Any) -> set[str]:
    found: set[str] = set()

    class Recorder(argparse.ArgumentParser):
        def add_argument(self, *names: Any, **options: Any) -> Any:
            found.update(names)

        add_value_provider_argument = add_argument

    for group in base.__subclasses__():
        group._add_argparse_args(Recorder())
    return found
