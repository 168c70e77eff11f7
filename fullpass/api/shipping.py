"""`export`: publishes a model that was held back, or writes the newest one for another runtime."""

import contextlib
import os

from fullpass.api.showing import say, write_report
from fullpass.reporting.report import Report
from fullpass.results import Results
from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.converting.runtimes import runtime_named
from trainer.held_back import publish_held_back


def export(out: str | os.PathLike[str], *, format: str | None = None) -> str:
    """Publish the model that `train` has held back, and return the newest export's folder.

    With the `format` onnx or litert, write the newest export as one file for that runtime, and return its path.
    """
    results = Results(os.fspath(out))
    with exhaustion_explained(results.out):
        return _published(results) if format is None else _converted(results, format)


def _published(results: Results) -> str:
    if not (folder := publish_held_back(results.out)):
        say(plain(f"No model is held back. The newest export is {storage.shown(results.export.folder)}."))
        return results.export.folder
    say(plain(f"Published {storage.shown(folder)}."))
    with contextlib.suppress(DataError):  # a --job-dir outlives its data
        write_report(Report(results.out), results.out)
    return folder


def _converted(results: Results, format_: str) -> str:
    runtime, export, rows = runtime_named(format_), results.export, None
    path = runtime.path_in(results.out)
    if results.held_back:
        log.warning(plain(f"the last training's model is held back, so this is of {storage.shown(export.folder)}"))
    with contextlib.suppress(DataError, JobError):
        rows = results.data_for_export().check_rows()
    from trainer.converting.conversion import convert

    say(convert(export, runtime, rows, path))
    return path
