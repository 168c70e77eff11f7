"""Converts an export, and writes the file once its own runtime has answered as the SavedModel does."""

import contextlib
import importlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fullpass_common.errors import DataError, FullpassError, JobError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.converting.limits import refuse_what_it_cannot_take, roundings, too_fine
from trainer.converting.runtimes import Runtime
from trainer.converting.signatures import Signature
from trainer.converting.trial_rows import Fields, trial_rows
from transforms.artifacts.exports import Export

_TOLERANCE = 1e-4
_FLIPPED_SHARE = 0.01
"""A class may flip on a rounding error."""
_SUSPECT_ROUNDING = 1e-6
_WINDOWS_BY_STEP = 2


def convert(export: Export, runtime: Runtime, real_rows: Any, path: str) -> str:
    """Returns what to tell the user."""
    refuse_what_it_cannot_take(export, runtime)
    signature, files = Signature(export), importlib.import_module(f"trainer.converting.{runtime.name}_file")
    trials = [
        (fields, signature.saved_answers(fields)) for fields in trial_rows(export, signature.graph.specs, real_rows)
    ]

    def checked(with_state: bool) -> tuple[bytes, Any, float]:
        with _explained(signature, runtime):
            run = files.Runner(signature, content := files.write(signature, with_state))
            gaps = [_gaps(export, run(fields), expected) for fields, expected in trials]
        gap, output = max((gap, name) for each in gaps for name, gap in each.items())
        if gap > _TOLERANCE:
            cause = f"in {runtime.title}, its {quoted(output)} differs from the SavedModel's by {gap:.2g}"
            raise DataError(f"{storage.shown(path)} was not written: {cause}. {_likely_cause(export, runtime)}")
        return content, run, gap

    with_state = False
    if signature.may_run_by_step:
        # A model may well fail on a single step, as a convolution without padding does.
        with contextlib.suppress(FullpassError):
            content, run, gap = checked(True)
            with _explained(signature, runtime):
                with_state = all(_steps_agree(signature, run, *trial) for trial in trials)
    if not with_state:
        content, run, gap = checked(False)
        if signature.may_run_by_step:
            log.warning("the model looks at more than its state and one step, so the file takes only whole windows")
    storage.remove_partial(path.rpartition("/")[0])
    storage.write_bytes(path, content, synced=True)
    count = sum(len(next(iter(fields.values()))) for fields, _ in trials)
    lines = [f"Wrote {storage.shown(path)}, of {len(content) / 1000:,.0f} kB, from {storage.shown(export.folder)}."]
    lines.append(
        f"On {count:,} examples, some with missing and unseen values, {runtime.title} is within {gap:.1g} of it."
    )
    lines += [
        f"It also runs one step at a time, with a `{signature.state}` of {signature.graph.state_size:,} numbers."
    ] * with_state
    return "\n".join(map(plain, lines))


def _gaps(export: Export, found: Fields, expected: Fields) -> dict[str, float]:
    """By output. A regression's counts in spreads of its label, and less where it is far from their mean."""
    gaps = {}
    owners = {name: head for head in export.job.heads.values() for name in head.output_names()}
    for name, wanted in expected.items():
        if (own := found[name]).shape != wanted.shape:
            gaps[name] = np.inf
        elif wanted.dtype.kind != "f":
            own = np.char.encode(own.astype(str)) if isinstance(own.flat[0], str) else own
            share = float(np.mean(own.astype(wanted.dtype) != wanted))
            gaps[name] = share if share > max(_FLIPPED_SHARE, 1 / wanted.size) else 0.0
        else:
            stats: Any = export.stats(owners[name]) if name in owners else {}
            scale = np.max(stats.get("std", 1)) + np.abs(wanted - np.mean(stats.get("mean", 0))) * (
                "classes" not in stats
            )
            with np.errstate(invalid="ignore"):
                is_same = (own == wanted) | (np.isnan(own) & np.isnan(wanted))
                gaps[name] = float(np.nan_to_num(np.where(is_same, 0, np.abs(own - wanted) / scale), nan=np.inf).max())
    return gaps


def _steps_agree(signature: Signature, run: Callable[[Fields], Fields], fields: Fields, expected: Fields) -> bool:
    fields, expected = ({name: each[:_WINDOWS_BY_STEP] for name, each in both.items()} for both in (fields, expected))
    count, length = next(iter(fields.values())).shape[:2]
    state, steps = np.zeros([count, signature.graph.state_size], np.float32), []
    for step in range(length):
        steps.append(run({name: each[:, step : step + 1] for name, each in fields.items()} | {signature.state: state}))
        state = steps[-1][signature.next_state]
    per_step = signature.export.manifest["per_step"]
    found = steps[-1] | {
        name: np.concatenate([each[name] for each in steps], 1) for name in per_step if name in expected
    }
    return max(_gaps(signature.export, found, expected).values()) <= _TOLERANCE


def _likely_cause(export: Export, runtime: Runtime) -> str:
    for column, share in () if runtime.has_float64 else roundings(export)[:1]:
        if share > _SUSPECT_ROUNDING:
            return f"The likely cause is {too_fine(export, column)}"
    return "Try the other format, or use the SavedModel."


@contextlib.contextmanager
def _explained(signature: Signature, runtime: Runtime) -> Iterator[None]:
    """The converters and runtimes fail in many ways, but nearly always name the operation."""
    logging.getLogger("tf2onnx").setLevel(logging.NOTSET if log.isEnabledFor(logging.DEBUG) else logging.CRITICAL)
    try:
        yield
    except Exception as error:
        log.debug("the conversion failed", exc_info=True)
        export, blamed = signature.export, signature.graph.blamed_in(str(error))
        if not blamed:
            cause = f"{runtime.title} cannot hold {storage.shown(export.folder)}: {str(error).strip()[:300]}"
            raise DataError(f"{cause}\nTry the other format, or use the SavedModel.") from error
        kind, aliases = blamed
        fields = [field for field, alias in export.manifest["signature_names"].items() if alias in aliases]
        users = [each.job_key for each in export.job.features.values() if set(fields).intersection(each.fields)]
        place = users[0] if len(users) == 1 else "the model" if users else "preprocess"
        cause = f"{place} needs TensorFlow's {kind} for {listed(fields, 5)}, which {runtime.title} lacks"
        raise JobError(
            f"{cause}. Do that step before the model, try the other format, or use the SavedModel."
        ) from error
