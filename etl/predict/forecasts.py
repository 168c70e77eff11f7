"""Continues each entity's sequence from its last observed row, for `forecast` and `serve` alike."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from etl.columns.arrays import flags
from etl.predict.inputs import ERROR
from etl.predict.observed import OBSERVED, has_values, signs_of_observation
from etl.predict.step_times import StepTimes
from etl.predict.windows import Outputs, Sequences
from etl.staging.files import joined
from etl.staging.row_keys import ENTITY, GAP, KEPT, ORDER
from etl.staging.steps import END, are_rows
from fullpass_common.errors import listed
from transforms.artifacts.exports import Export, examples_to_answer
from transforms.artifacts.graph import names_ahead, steps_ahead

RowsAt = Callable[[pa.RecordBatch, np.ndarray, StepTimes], pa.RecordBatch | None]
"""The fields that rows of these entities would have at these times, if nothing else is needed to know them."""

_ROWS_AT_A_TIME = 2**15


@dataclasses.dataclass(frozen=True)
class Origins:
    """Where each entity's forecast begins."""

    rows: pa.RecordBatch
    lasts: np.ndarray
    """Among the rows, its last observed one."""
    lengths: np.ndarray
    """Of its window."""
    later: np.ndarray
    """For each step ahead, its row among those of `known`, or -1."""
    known: pa.RecordBatch
    times: np.ndarray
    """For each step ahead, or NaN."""
    errors: list[str | None]


class Forecaster:
    """Takes rows in the order of their sequences, with their gaps filled."""

    def __init__(self, export: Export, rows_at: RowsAt) -> None:
        job, manifest = export.job, export.manifest
        assert job.window
        self._manifest, self._window, self._every, self._rows_at = manifest, job.window, export.every, rows_at
        self._export, self._reach = export, job.reach
        self._steps_ahead, self._names_ahead = steps_ahead(manifest), list(names_ahead(manifest))
        self._observed = signs_of_observation(export)

    def whole_entities(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The same rows, less those that are too old to matter, in batches that part no entity."""
        waiting = None
        for batch in batches:
            rows = batch if waiting is None else joined([waiting, batch])
            start = int(_starts(rows)[-1])
            if start:
                yield rows[:start]
            waiting = rows[max(start, int(self._lasts(rows)[-1]) - 2 * self._window.length) :]
        if waiting is not None:
            yield waiting

    def origins(self, rows: pa.RecordBatch, lasts: np.ndarray | None = None) -> Origins:
        """`lasts` are each entity's last observed row, where that need not be found."""
        if len(single := self._one_for_each_step(rows)) < len(rows):
            rows, lasts = rows.take(single), None if lasts is None else single.searchsorted(lasts)
        starts, times = _starts(rows), StepTimes.of(self._export, rows)
        found = self._lasts(rows) if lasts is None else lasts
        lasts = np.maximum(found, starts)
        later, moments = self._later(rows, lasts, np.append(starts[1:], len(rows)), times)
        known, later = self._with_made_rows(rows, lasts, later, moments, times)
        histories = Sequences.of(rows).before[lasts] + 1

        faults = rows[ERROR] if ERROR in rows.column_names else pa.nulls(len(rows), pa.string())
        is_faulty = np.append(flags(faults.is_valid()), np.zeros(len(known) - len(rows), bool))
        is_short = (histories < self._window.length) & (self._window.remainder != "pad")
        lacks = ((later < 0) | is_faulty[later]) & bool(self._steps_ahead)

        def error_of(entity: int) -> str:
            last, lacking = int(lasts[entity]), int(later[entity, lacks[entity].argmax()])
            if found[entity] < 0:
                return f"no row has a value in {listed(key.removeprefix(OBSERVED) for key in self._observed)}"
            if is_faulty[last]:
                return str(faults[last].as_py())
            if is_short[entity]:
                return self._too_short(rows, faults, int(histories[entity]), last, int(starts[entity]))
            return faults[lacking].as_py() if lacking >= 0 else self._lacking(lacks[entity], moments[entity], times)

        has_error = (found < 0) | is_faulty[lasts] | is_short | lacks.any(axis=1)
        errors = [error_of(entity) if fails else None for entity, fails in enumerate(has_error.tolist())]
        return Origins(rows, lasts, np.minimum(histories, self._window.length), later, known, moments, errors)

    def answers(
        self, call: Callable[[pa.RecordBatch, int], Outputs], origins: Origins
    ) -> Iterator[tuple[np.ndarray, Outputs]]:
        """Some of the entities that have no error at a time, with their outputs."""
        is_fine, ahead = np.array([error is None for error in origins.errors]), self._steps_ahead
        for length in np.unique(origins.lengths[is_fine]).tolist():
            alike = np.flatnonzero(is_fine & (origins.lengths == length))
            count = examples_to_answer(self._manifest, _ROWS_AT_A_TIME // (length + ahead))
            for low in range(0, len(alike), count):
                chosen = alike[low : low + count]
                steps = origins.lasts[chosen, None] + np.minimum(np.arange(1 - length, ahead + 1), 0)
                columns = {name: origins.rows[name].take(steps.ravel()) for name in self._manifest["signature_names"]}
                with_later = np.hstack([steps[:, :length], origins.later[chosen, :ahead]]).ravel()
                columns |= {name: origins.known[name].take(with_later) for name in self._names_ahead}
                yield chosen, call(pa.record_batch(columns), length)

    def _are_observed(self, rows: pa.RecordBatch) -> np.ndarray:
        """A row that cannot be read may have been, and must not be passed over."""
        is_observed = ~np.asarray(rows[KEPT]) | (not self._observed)
        for key, gaps in self._observed.items():
            is_observed |= has_values(rows[key], gaps)
        return is_observed & are_rows(rows)

    def _lasts(self, rows: pa.RecordBatch) -> np.ndarray:
        """For each entity, or -1."""
        return np.maximum.reduceat(np.where(self._are_observed(rows), np.arange(len(rows)), -1), _starts(rows))

    def _one_for_each_step(self, rows: pa.RecordBatch) -> np.ndarray:
        """Of rows with one time, the last that was observed. Each other one would shift the forecast by a step."""
        if not self._every:
            return np.arange(len(rows))
        is_kept = np.asarray(rows[KEPT])
        is_tied = (self._every.steps_in(np.diff(rows[ORDER].to_numpy())) == 0) & (np.diff(rows[ENTITY].to_numpy()) == 0)
        steps = np.append(0, np.cumsum(~(is_tied & is_kept[1:] & is_kept[:-1])))
        return np.lexsort([self._are_observed(rows), steps])[np.append(np.diff(steps) > 0, True)]

    def _later(
        self, rows: pa.RecordBatch, lasts: np.ndarray, stops: np.ndarray, times: StepTimes
    ) -> tuple[np.ndarray, np.ndarray]:
        order, real = rows[ORDER].to_numpy(), np.flatnonzero(are_rows(rows))
        spans = np.diff(order[real])
        elapsed = np.append(0, np.cumsum(self._every.steps_in(spans).clip(0) if self._every else np.ones(len(spans))))
        wanted = elapsed[real.searchsorted(lasts)][:, None] + np.arange(1, self._reach + 1)
        found = np.minimum(elapsed.searchsorted(wanted), len(real) - 1)
        later = np.where((elapsed[found] == wanted) & (real[found] < stops[:, None]), real[found], -1)
        expected = times.later(
            np.where(are_rows(rows), order, np.nan),
            lasts,
            np.maximum(lasts - self._window.length + 1, _starts(rows)),
            self._reach,
        )
        return later, np.where(later >= 0, order[later], expected)

    def _with_made_rows(
        self, rows: pa.RecordBatch, lasts: np.ndarray, later: np.ndarray, moments: np.ndarray, times: StepTimes
    ) -> tuple[pa.RecordBatch, np.ndarray]:
        """What is known ahead, and `later` within it. Steps without a row get one, where their times tell all."""
        is_absent = later < 0
        if not (self._steps_ahead and is_absent.any()) or np.isnan(moments[is_absent]).any():
            return rows, later
        own_lasts = np.broadcast_to(lasts[:, None], later.shape)[is_absent]
        if (made := self._rows_at(rows.take(own_lasts), moments[is_absent], times)) is None:
            return rows, later
        known = pa.concat_batches([each.select(self._names_ahead) for each in (rows, made)])
        return known, np.where(is_absent, len(rows) + np.cumsum(is_absent).reshape(later.shape) - 1, later)

    def _lacking(self, lacks: np.ndarray, moments: np.ndarray, times: StepTimes) -> str:
        first = times.shown(moments[lacks.argmax()]) or f"step {lacks.argmax() + 1}"
        which = f"all {len(lacks):,}" if lacks.all() else f"{lacks.sum():,} of the {len(lacks):,}"
        behind = self._export.job.lineage.columns_behind
        needed, placing = behind(self._names_ahead), behind(self._window.placing_fields)
        columns = listed(sorted(needed - placing or needed))
        cause = f"{columns} must be known ahead, and {which} steps have no row, the first being {first}"
        return f"{cause}. Add a row for each, with its time and no label"

    def _too_short(self, rows: pa.RecordBatch, faults: pa.Array, history: int, last: int, start: int) -> str:
        steps, before = f"a window needs {self._window.length:,} steps, and there are {history:,}", last - history
        if before < start:
            return f"{steps}. Give a longer history, or train with `remainder: pad`"
        is_gap = GAP in rows.column_names and rows[GAP][before].as_py() == END
        return f"{steps} since a long gap" if is_gap else f"{steps} since {faults[before].as_py()}"


def _starts(rows: pa.RecordBatch) -> np.ndarray:
    entities = rows[ENTITY].to_numpy()
    return np.flatnonzero(np.concatenate([[True], entities[1:] != entities[:-1]]))
