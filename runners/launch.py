"""Runs a pipeline where its options say. Beam is imported only once it is needed."""

import contextlib
import importlib
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fullpass_common.errors import FullpassError
from fullpass_common.files.stores.registry import use_options
from fullpass_common.patching import replaced
from fullpass_common.terminal.progress import log

if TYPE_CHECKING:
    from runners.base import Build, Launcher, Then

_LAUNCHERS = {
    **dict.fromkeys(("", "direct", "switchingdirect", "fnapi", "bundlebaseddirect"), "local.LocalLauncher"),
    "flink": "flink.launcher.FlinkLauncher",
    "dataflow": "dataflow.launcher.DataflowLauncher",
}


class DryRunEnd(FullpassError):
    """The job would have been accepted."""


def run_pipeline(options: Any, name: str, build: "Build", tasks: int | None = None, then: "Then | None" = None) -> None:
    """Run one Beam job to its end. `tasks` is the most workers that it can keep busy, where that is known.

    `then` adds more steps to the one element that `build` returns. The local runner has the first at work meanwhile.
    """
    import apache_beam as beam

    # In IPython, Beam hands every pipeline to its interactive package, which cannot be imported with pandas 3.
    as_outside_ipython = replaced(beam.pipeline, alter_label_if_ipython=lambda *_: None, is_in_ipython=lambda: False)
    with _launcher_for(options)(options) as launcher, as_outside_ipython:
        if then:
            launcher.run_both(name, build, then, tasks)
        else:
            launcher.run(name, build, tasks)


def check_submission(options: Any, paths: list[tuple[str, str]]) -> None:
    """Refuse what cannot work, before anything is read or written. `paths` are what workers must reach, each after
    the name that the user knows it by."""
    if options is not None:
        _launcher_for(options).check(options, paths)
        use_options(options)


def is_dry_run(options: Any) -> bool:
    return options is not None and _launcher_for(options).is_dry_run(options)


@contextlib.contextmanager
def dry_run_folder() -> Iterator[str]:
    """Stands in for where the results go, so that a dry run writes nothing there."""
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        try:
            yield folder
        except DryRunEnd as end:
            log.warning(f"{end}. As this is a dry run, nothing was sent")


def _launcher_for(options: Any) -> type["Launcher"]:
    from apache_beam.options.pipeline_options import StandardOptions

    runner = (options and options.view_as(StandardOptions).runner) or ""
    name = (runner if isinstance(runner, str) else type(runner).__name__).rpartition(".")[2]
    module, _, launcher = _LAUNCHERS.get(name.lower().removesuffix("runner"), "base.Launcher").rpartition(".")
    return getattr(importlib.import_module(f"runners.{module}"), launcher)
