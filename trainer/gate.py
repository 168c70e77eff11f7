"""Holds back a new model that is clearly and materially worse than the one in use."""

import contextlib
import importlib.metadata
from typing import Any

from fullpass_common.errors import DataError, FullpassError, first_line, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.scoring.comparison import OTHER_LABELS, Comparison, on_shards
from trainer.scoring.pairs import Contender
from transforms.artifacts.exports import Export, export_numbers
from transforms.artifacts.prepared import Prepared
from transforms.job.sections import Source

Outcome = dict[str, Any]
"""As the training's record has it."""

_SPLIT = "validation"


def judge(new: Contender, prepared: Prepared, source: Source, out: str) -> Outcome | None:
    """None for a first model. `source` is the job's, which may hold its rows."""
    if not (numbers := export_numbers(out)):
        return None
    try:
        found = _compared(Export(out), new, prepared, source)
    except Exception as error:  # whatever it is, it must not cost the training
        log.debug("the comparison failed", exc_info=True)
        log.warning(
            plain(f"the new model is not compared with {storage.shown(out)}/export/{numbers[-1]}: {first_line(error)}")
        )
        return {"against": numbers[-1], "holds_back": False, "heads": {}, "reason": first_line(error)}
    kept = {key: found[key] for key in ("examples", "trained_on", "heads")}
    return {"against": numbers[-1], "holds_back": _holds_back(found)} | kept


def _compared(export: Export, new: Contender, prepared: Prepared, source: Source) -> Comparison:
    if set(export.manifest["model"]["heads"]) != set(new.heads):
        raise DataError("it has other heads")
    if not prepared.validates:
        raise DataError("there are no validation rows")
    earlier = Contender.of(export)
    if not earlier.suits(prepared, _SPLIT):
        return _on_raw_rows(earlier, new, prepared, source)
    found = _usable(on_shards(earlier, new, prepared, _SPLIT))
    # Shards do not say which examples depend on each other, and so may be too sure.
    if _holds_back(found) and prepared.job.has_dependent_rows:
        with contextlib.suppress(FullpassError, OSError):
            return _on_raw_rows(earlier, new, prepared, source)
    return found


def _usable(found: Comparison) -> Comparison:
    """A head that has no labels to be judged by does not excuse the others."""
    if found["a"] in found["may_have_seen"]:
        raise DataError("it is not known which rows it was trained on")
    for name, reason in found["not_compared"].items():
        if reason == OTHER_LABELS or not found["heads"]:
            raise DataError(f"for {quoted(name)}, {reason}")
    return found


def _on_raw_rows(earlier: Contender, new: Contender, prepared: Prepared, source: Source) -> Comparison:
    """The trainer knows nothing of reading a source. What does is registered in pyproject.toml."""
    compare = importlib.metadata.entry_points(group="fullpass.gate")["on_own_source"].load()
    if (found := compare(earlier, new, prepared, _SPLIT, given=source)) is None:
        raise DataError("it needs raw rows, and the source is not at hand as it was prepared")
    return _usable(found)


def _holds_back(found: Comparison) -> bool:
    return any(own["is_material"] for own in found["heads"].values())
