"""With prepared data or a model at hand: `predict`, `evaluate`, `drift`, `inspect` and `report`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fullpass.api.showing import ReportPath, say, write_report
from fullpass.reporting import Report
from fullpass.results import Results
from fullpass.source_keys import checked_keys
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.files.stores import use_options
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain

Path = str | os.PathLike[str]


def predict(
    out: Path,
    data: Any,
    *,
    keep: str | Sequence[str] = (),
    source: Mapping[str, Any] | None = None,
    output: Path | None = None,
    options: Any = None,
) -> Any:
    """Answer each row of `data` with the newest export in `out`, and return a pandas frame with a row for each.

    `data` is a path, a data frame or a dict of arrays. `keep` names fields to copy, and `source` has keys that say how
    files are written. For data that is too large for memory, give `output`: the rows go into that file, and the result
    is a dict of its `output`, its `rows`, and how many `failed`. With Beam `options` that name a runner, it is sharded.
    """
    kept, stated = [keep] if isinstance(keep, str) else list(keep), checked_keys(source or {})
    is_sharded = options is not None and bool(options.get_all_options()["runner"])
    if is_sharded and not (output and isinstance(data, str | os.PathLike)):
        raise JobError("a runner's workers read and write files. Give a path as the data, and an `output`.")
    if is_sharded:
        from fullpass.prediction.sharded import predict_shards

        written = predict_shards(os.fspath(out), os.fspath(data), os.fspath(output or ""), kept, options, stated)
        return written and _told(*written)
    from fullpass.prediction.predicting import predict_file, predict_frame

    use_options(options)
    with _as_input(data) as given:
        if output:
            return _told(*predict_file(os.fspath(out), given, os.fspath(output), kept, stated), os.fspath(output))
        frame = predict_frame(os.fspath(out), given, kept, stated)
    _warn_of_failed(int(frame.iloc[:, -1].notna().sum()))
    return frame.set_axis(data.index) if hasattr(data, "set_axis") else frame


def evaluate(
    out: Path,
    data: Any = None,
    *,
    split: str | None = None,
    by: str | None = None,
    source: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score the newest export on the test split or another `split`, or on labelled `data`; with `by`, also by slice.

    `data` is a path, a data frame, a dict of arrays, or a folder that was prepared with the same transform.
    """
    stated, results = checked_keys(source or {}), Results(os.fspath(out))
    from fullpass import evaluation

    with _as_input(data) as given:
        return evaluation.evaluate(results, given, split, by, stated)


def drift(out: Path, data: Any, *, source: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Compare the features of new `data` with those of the training split. `drifted` says whether any differ."""
    stated, prepared = checked_keys(source or {}), Results(os.fspath(out)).prepared
    from fullpass import drift_detection

    with _as_input(data) as given:
        return drift_detection.drift(prepared, given, stated)


def inspect(out: Path) -> dict[str, Any]:
    """What was prepared in `out`, with a few records decoded."""
    prepared = Results(os.fspath(out)).prepared
    from fullpass import inspection

    return inspection.inspect(prepared)


def report(out: Path) -> ReportPath | None:
    """Write `report.html` anew, and return its path. A notebook shows it as the report."""
    return write_report(Report(os.fspath(out)), os.fspath(out))


@contextlib.contextmanager
def _as_input(data: Any) -> Iterator[Any]:
    if data is None or isinstance(data, str | os.PathLike):
        yield data and os.fspath(data)
        return
    from etl.predict.inputs import InMemory

    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        yield InMemory(data, folder)


def _told(rows: int, failed: int, output: str) -> dict[str, Any]:
    say(f"Wrote {rows:,} row{'s' * (rows != 1)} to {plain(storage.shown(output))}.")
    _warn_of_failed(failed)
    return {"output": output, "rows": rows, "failed": failed}


def _warn_of_failed(failed: int) -> None:
    if failed:
        log.warning(f"{failed:,} of the rows could not be read. They have empty outputs, and the cause under `error`.")
