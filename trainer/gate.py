"""Holds back a new model that is clearly and materially worse than the one in use."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from fullpass_common.errors import DataError, JobError, first_line, quoted
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.scoring.comparison import Comparison, on_shards
from trainer.scoring.pairs import Contender
from transforms.artifacts.exports import Export, export_numbers
from transforms.artifacts.prepared import Prepared

_SPLIT = "validation"


@dataclasses.dataclass(frozen=True)
class Gate:
    on_raw_rows: Callable[[Contender, Contender], Comparison | None] | None = None
    """Compares two on the validation rows of the source, if that is at hand. The trainer itself reads only shards."""

    def judge(self, new: Contender, out: str) -> dict[str, Any] | None:
        """For the training's record. None for a first model."""
        if not (numbers := export_numbers(out)):
            return None
        try:
            found = self._compared(Export(out), new)
        except (DataError, JobError, tf.errors.InvalidArgumentError) as error:
            reason = f"{first_line(error)}."
            return {"against": numbers[-1], "holds_back": False, "heads": {}, "reason": reason}
        kept = {key: found[key] for key in ("examples", "trained_on", "heads")}
        return {"against": numbers[-1], "holds_back": _holds_back(found)} | kept

    def _compared(self, export: Export, new: Contender) -> Comparison:
        prepared = new.transform
        assert isinstance(prepared, Prepared)
        if set(export.manifest["model"]["heads"]) != set(new.heads):
            raise DataError("it has other heads.")
        if not prepared.validates:
            raise DataError("there are no validation rows.")
        earlier = Contender.of(export)
        found = on_shards(earlier, new, prepared, _SPLIT) if earlier.suits(prepared, _SPLIT) else None
        # Shards do not say which examples depend on each other, and so may be too sure.
        if self.on_raw_rows and (found is None or (_holds_back(found) and prepared.job.has_dependent_rows)):
            found = self.on_raw_rows(earlier, new) or found
        if found is None:
            cure = "which is not at hand as it was prepared" if self.on_raw_rows else "as `fullpass train` does"
            log.warning(plain(f"the new model is published without a comparison with {earlier.name}"))
            raise DataError(f"these shards cannot judge it, so the source has to be read, {cure}.")
        if earlier.name in found["may_have_seen"]:
            raise DataError("it is not known which rows it was trained on.")
        for name, reason in found["not_compared"].items():
            raise DataError(f"for {quoted(name)}, {reason}.")
        return found


def _holds_back(found: Comparison) -> bool:
    return any(own["is_material"] for own in found["heads"].values())
