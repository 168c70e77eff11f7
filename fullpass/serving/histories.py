"""With windows, an instance is the history of one sequence. It gets the answers that `predict` gives for its rows.

Where the model has a horizon or knows something ahead, it gets those of `forecast`.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from etl.predict.forecasts import Forecaster, Origins, RowsAt
from etl.predict.windows import Outputs, Sequences, Windows
from etl.staging.row_keys import COPIED, ENTITY, GAP, KEPT, ORDER, text_hashes
from etl.staging.steps import END, Filler, are_too_many, misfit_message
from fullpass.serving.protocol import RequestError
from fullpass_common.errors import quoted
from fullpass_common.terminal.text import counted
from transforms.artifacts.exports import Export

AHEAD = "\0ahead"
"""True for a step that was sent under the names that the export has for the steps after a window."""

_MOST_FILLED_STEPS = 2**20


class Histories:
    """Takes the steps of all instances as rows, one instance after the other."""

    def __init__(self, export: Export, windows: Windows, rows_at: RowsAt) -> None:
        assert export.job.window
        self._windows, self._window, self._manifest = windows, export.job.window, windows.manifest
        self._filler = Filler.of(export.job, export.every)
        only_forecasts = export.job.has_horizon and all(head.looks_ahead for head in export.job.heads.values())
        self._forecaster = Forecaster(export, rows_at) if windows.ahead or only_forecasts else None

    def check(self, rows: pa.RecordBatch, steps: int) -> None:
        """Refuses what `predict` would not answer, or would take for several sequences."""
        if self._window.by:
            entities = text_hashes(rows[ENTITY]).reshape(-1, steps)
            for instance, step in np.argwhere((entities != entities[:, :1]) & ~_are_ahead(rows, steps))[:1].tolist():
                first, other = (quoted(rows[ENTITY][instance * steps + at].as_py()) for at in (0, step))
                cause = f"instance {instance}, step {step}: {self._window.by}: it is {other}, and at step 0 {first}"
                raise RequestError(f"{cause}. Send an instance for each value.")
        if name := self._window.order_by:
            timeless = ~np.isfinite(rows[ORDER].to_numpy().reshape(-1, steps))
            if name not in self._manifest["signature_names"]:
                timeless &= ~timeless.all(axis=1, keepdims=True)  # it need not be sent
            for instance, step in np.argwhere(timeless & ~_are_ahead(rows, steps))[:1].tolist():
                raise RequestError(f"instance {instance}, step {step}: {name}: no value to order it by")
        arranged, places = self._arranged(rows, steps)
        if self._forecaster:
            for instance, error in enumerate(self._origins(self._forecaster, arranged, places).errors):
                if error:
                    raise RequestError(f"instance {instance}: {error}.")
            return
        histories, length = Sequences.of(arranged).before[places.max(axis=1)] + 1, self._window.length
        for instance, count in enumerate(histories.tolist()):
            if not self._windows.answers_a_sequence_of(count):
                whose = "each instance has" if count == steps else f"instance {instance} ends with a sequence of"
                cause = f"{whose} {counted(int(count), 'step')}, and a window has {length:,}"
                raise RequestError(f"{cause}. Send at least {length:,}.")

    def answers(self, call: Callable[[pa.RecordBatch, int], Outputs], rows: pa.RecordBatch, steps: int) -> Outputs:
        """An output for each step is in the order in which the steps were sent. One that has no window is null."""
        arranged, places = self._arranged(rows, steps)
        outputs = dict.fromkeys(self._manifest["outputs"], np.full(len(places), None))
        if self._forecaster:
            found = list(self._forecaster.answers(call, self._origins(self._forecaster, arranged, places)))
            return _in_order(found, np.arange(len(places)))
        sequences = Sequences.of(arranged)
        for per_step, wanted in ((True, places), (False, places.max(axis=1))):
            found = list(self._windows.answers(call, sequences, np.sort(wanted.ravel()), per_step))
            if found and sum(len(answered) for answered, _ in found) < wanted.size:
                raise RequestError(f"a sequence has fewer than {self._window.length:,} steps. Send longer ones.")
            outputs |= _in_order(found, wanted)
        return outputs

    def _origins(self, forecaster: Forecaster, arranged: pa.RecordBatch, places: np.ndarray) -> Origins:
        are_ahead = np.asarray(arranged[AHEAD])[places]
        return forecaster.origins(arranged, np.where(are_ahead, -1, places).max(axis=1) if are_ahead.any() else None)

    def _arranged(self, rows: pa.RecordBatch, steps: int) -> tuple[pa.RecordBatch, np.ndarray]:
        """In order and with their gaps filled, as `predict` has them; and where each instance's steps now are."""
        are_ahead, instances = _are_ahead(rows, steps), np.arange(len(rows)) // steps
        times = self._times(rows, steps, are_ahead)
        order = np.lexsort([times, instances])
        keys = {ENTITY: instances, ORDER: times, AHEAD: are_ahead.ravel()}
        if self._window.by:
            keys[COPIED + self._window.by] = rows[ENTITY].take(instances * steps)
        arranged = pa.record_batch(dict(zip(rows.column_names, rows.columns, strict=True)) | keys).take(order)
        places, is_kept = np.arange(len(rows)), np.ones(len(rows), bool)
        if filler := self._filler:
            follows, times = np.diff(instances) == 0, times[order]
            misfits = np.append(filler.every.misfits(np.diff(times)) & follows, False).reshape(-1, steps).sum(axis=1)
            for instance, count in enumerate(misfits.tolist()):
                if are_too_many(count, steps - 1):
                    raise RequestError(f"instance {instance}: {misfit_message(filler, count / (steps - 1))}")
            if filler.added(missing := filler.missing(times, follows)).sum() > _MOST_FILLED_STEPS:
                raise RequestError(f"over {_MOST_FILLED_STEPS:,} steps have no row. Send several requests.", 413)
            arranged, places = filler.filled(arranged, missing)
            is_kept = arranged[GAP].to_numpy() != END
        return arranged.append_column(KEPT, pa.array(is_kept)), places[np.argsort(order)].reshape(-1, steps)

    def _times(self, rows: pa.RecordBatch, steps: int, are_ahead: np.ndarray) -> np.ndarray:
        """Steps that were sent without their times follow each other."""
        size = self._filler.every.size * self._filler.every.per_second if self._filler else 1
        times = rows[ORDER].to_numpy().reshape(-1, steps) if self._window.order_by else np.full(are_ahead.shape, np.nan)
        times = np.where(np.isnan(times) & ~are_ahead, size * np.arange(steps), times)
        following = np.where(are_ahead, -np.inf, times).max(axis=1, keepdims=True) + size * are_ahead.cumsum(axis=1)
        return np.where(np.isnan(times), following, times).ravel()


def _are_ahead(rows: pa.RecordBatch, steps: int) -> np.ndarray:
    return (np.asarray(rows[AHEAD]) if AHEAD in rows.column_names else np.zeros(len(rows), bool)).reshape(-1, steps)


def _in_order(found: list[tuple[np.ndarray, Outputs]], wanted: np.ndarray) -> Outputs:
    if not found:
        return {}
    order = np.argsort(answered := np.concatenate([answered for answered, _ in found]))
    indices = order[answered[order].searchsorted(wanted)]
    return {name: np.concatenate([served[name] for _, served in found])[indices] for name in found[0][1]}
