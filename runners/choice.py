"""What runs the pipelines. Each engine is imported, and Beam with it, only once it is needed."""

import contextlib
import importlib
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fullpass_common.errors import FullpassError
from fullpass_common.files.stores import use_options
from fullpass_common.terminal.progress import log
from runners.scratch import Scratch

if TYPE_CHECKING:
    from runners.base import Engine

_LOCAL = "local.LocalEngine"
_ENGINES = {
    **dict.fromkeys(("", "direct", "switchingdirect", "fnapi", "bundlebaseddirect"), _LOCAL),
    "flink": "flink.submitting.FlinkEngine",
    "dataflow": "dataflow.submitting.DataflowEngine",
}


class DryRunEnd(FullpassError):
    """The first pass would have been accepted. The later ones depend on its results."""


def check_submission(options: Any, paths: list[tuple[str, str]]) -> None:
    """Refuse what cannot work, before anything is read or written. `places` are what workers must reach, each after
    the name that the user knows it by."""
    if options is not None:
        _engine_for(options).check(options, paths)
        use_options(options)


def is_dry_run(options: Any) -> bool:
    return options is not None and _engine_for(options).is_dry_run(options)


@contextlib.contextmanager
def dry_run_folder() -> Iterator[str]:
    """Stands in for where the results go, so that a dry run writes nothing there."""
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        try:
            yield folder
        except DryRunEnd as end:
            log.warning(f"{end}. As this is a dry run, nothing was sent")


@contextlib.contextmanager
def open_engine(options: Any, scratch: str) -> Iterator["Engine"]:
    with _engine_for(options)(options, Scratch.start(scratch)) as engine:
        yield engine


def _engine_for(options: Any) -> type["Engine"]:
    from apache_beam.options.pipeline_options import StandardOptions

    runner = (options and options.view_as(StandardOptions).runner) or ""
    name = (runner if isinstance(runner, str) else type(runner).__name__).rpartition(".")[2]
    module, engine = _ENGINES.get(name.lower().removesuffix("runner"), "base.Engine").rsplit(".", 1)
    return getattr(importlib.import_module(f"runners.{module}"), engine)
