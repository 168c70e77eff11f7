"""With data or a model at hand: `predict`, `forecast`, `evaluate`, `compare`, `drift`, `inspect` and `report`."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fullpass.api.showing import ReportPath, say, write_report
from fullpass.reporting.report import Report
from fullpass.results import Results
from fullpass.source_keys import checked_keys, refuse_without_files
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.files.stores.registry import use_options
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import counted, plain

Path = str | os.PathLike[str]


def predict(
    out: Path,
    data: Any = None,
    *,
    split: str | None = None,
    keep: str | Sequence[str] | None = None,
    source: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    embeddings: bool = False,
    output: Path | None = None,
    options: Any = None,
    top: int | None = None,
) -> Any:
    """Answer each row of `data` with the newest export in `out`, and return a pandas frame with a row for each.

    `data` is a path, a data frame or a dict of arrays; or name a prepared `split` in its place. `keep` names fields to
    copy, `source` has keys that say how files are written, and `tables` has data to use in place of the job's tables.
    `embeddings` adds the default model's last shared layer, and `top` gives so many of the likeliest classes.
    For data that is too large for memory, give `output`: the rows go into that file, and the result is a dict of its
    `output`, its `rows`, and how many `failed`. With Beam `options` that name a runner, it is sharded.
    """
    kept = [keep] if isinstance(keep, str) else None if keep is None else list(keep)
    stated, is_sharded = checked_keys(source or {}), options is not None and bool(options.get_all_options()["runner"])
    if (data is None) == (split is None):
        raise JobError("predict takes either INPUT, or --split for prepared rows. Give one of the two.")
    if is_sharded and not (output and all(map(_is_path, [data, *(tables or {}).values()]))):
        raise JobError("a runner's workers read and write files. Give a path as the data, and an `output`.")
    use_options(None if is_sharded else options)
    if split:
        refuse_without_files(stated, tables or {})
        from fullpass.prediction.splits import predict_split

        found = predict_split(
            Results(os.fspath(out)), split, kept, embeddings, top, os.fspath(output) if output else None
        )
        return _told(found, 0, os.fspath(output)) if output else found
    with _as_new_rows(data, stated, tables) as given:
        if is_sharded:
            from fullpass.prediction.sharded import predict_shards

            written = predict_shards(os.fspath(out), given, os.fspath(output or ""), kept, options, embeddings, top)
            return written and _told(*written)
        from fullpass.prediction.predicting import predict_file, predict_frame

        if output:
            return _told(
                *predict_file(os.fspath(out), given, os.fspath(output), kept, embeddings, top), os.fspath(output)
            )
        frame = predict_frame(os.fspath(out), given, kept, embeddings, top)
    _warn_of_failed(int(frame.iloc[:, -1].notna().sum()))
    return frame.set_axis(data.index) if hasattr(data, "set_axis") else frame


def forecast(
    out: Path,
    data: Any = None,
    *,
    source: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    output: Path | None = None,
) -> Any:
    """Continue each sequence from its last observed row, and return a pandas frame with a row for each step ahead.

    `data` is the history, as `predict` takes it, and by default the job's source. Its later rows, which have no labels,
    give what is known ahead. With `output`, the rows go into that file, and the result is a dict of its `output`, its
    `rows`, and how many series `failed`.
    """
    stated = checked_keys(source or {})
    from fullpass.prediction import forecasting

    with _as_new_rows(data, stated, tables) as given:
        frame, tally = forecasting.forecast(os.fspath(out), given, os.fspath(output) if output else None)
    if output:
        say(f"Wrote {counted(tally.rows, 'row')} to {plain(storage.shown(os.fspath(output)))}.")
    if tally.failed:
        cause = f"{tally.failed:,} of {tally.entities:,} series have no forecast, and the cause under `error`"
        log.warning(plain(f"{cause}. {tally.first_error}."))
    return {"output": os.fspath(output), "rows": tally.rows, "failed": tally.failed} if output else frame


def evaluate(
    out: Path,
    data: Any = None,
    *,
    split: str | None = None,
    by: str | None = None,
    source: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    importance: bool = False,
) -> dict[str, Any]:
    """Score the newest export on the test split or another `split`, or on labelled `data`; with `by`, also by slice.

    `data` is a path, a data frame, a dict of arrays, or a folder that was prepared with the same transform.
    `importance` adds how much each feature matters.
    """
    stated, results = checked_keys(source or {}), Results(os.fspath(out))
    from fullpass.judging import evaluation

    with _as_labelled_rows(data, stated, tables) as given:
        return evaluation.evaluate(results, given, split, by, importance)


def compare(
    a: Path,
    b: Path,
    data: Any = None,
    *,
    split: str | None = None,
    by: str | None = None,
    source: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Score two exports on the same raw rows: labelled `data`, or a split of `b`'s. `is_worse` says whether `b` is."""
    stated, first, second = checked_keys(source or {}), Results(os.fspath(a)), Results(os.fspath(b))
    from fullpass.judging import comparison

    with _as_labelled_rows(data, stated, tables) as given:
        return comparison.compare(first, second, given, split, by)


def drift(
    out: Path, data: Any, *, source: Mapping[str, Any] | None = None, tables: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Compare the features of new `data` with those of the training split. `drifted` says whether any differ."""
    stated, prepared = checked_keys(source or {}), Results(os.fspath(out)).prepared
    from fullpass import drift_detection

    with _as_new_rows(data, stated, tables) as given:
        return drift_detection.drift(prepared, given)


def inspect(out: Path) -> dict[str, Any]:
    """What was prepared in `out`, with a few records decoded."""
    prepared = (results := Results(os.fspath(out))).prepared
    from fullpass import inspection

    return inspection.inspect(prepared, results)


def report(out: Path) -> ReportPath | None:
    """Write `report.html` anew, and return its path. A notebook shows it as the report."""
    return write_report(Report(os.fspath(out)), os.fspath(out))


@contextlib.contextmanager
def _as_new_rows(data: Any, stated: dict[str, Any], tables: Mapping[str, Any] | None) -> Iterator[Any]:
    from etl.predict.inputs import NewRows
    from etl.read.new_files import InMemory, Input

    with contextlib.ExitStack() as stack:

        def as_input(given: Any) -> Input:
            if _is_path(given):
                return os.fspath(given)
            return InMemory(given, stack.enter_context(tempfile.TemporaryDirectory(prefix="fullpass-")))

        own = {name: as_input(table) for name, table in (tables or {}).items()}
        yield NewRows(None if data is None else as_input(data), stated, own)


def _as_labelled_rows(data: Any, stated: dict[str, Any], tables: Mapping[str, Any] | None) -> Any:
    if data is None:
        refuse_without_files(stated, tables or {})
    return contextlib.nullcontext() if data is None else _as_new_rows(data, stated, tables)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _told(rows: int, failed: int, output: str) -> dict[str, Any]:
    say(f"Wrote {counted(rows, 'row')} to {plain(storage.shown(output))}.")
    _warn_of_failed(failed)
    return {"output": output, "rows": rows, "failed": failed}


def _warn_of_failed(failed: int) -> None:
    if failed:
        log.warning(f"{failed:,} of the rows could not be read. They have empty outputs, and the cause under `error`.")
