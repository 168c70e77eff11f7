"""A block of staged parts in memory, as the examples that it holds: its rows, or the windows over them."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from etl.staging.files import fields_of, joined
from etl.staging.row_keys import CONTENT, ENTITY, is_field
from etl.staging.shuffling import Part
from etl.staging.splitting import Splitter
from etl.staging.steps import are_rows
from etl.staging.windows import Cutter
from etl.write.window_keys import Taken, WindowForm
from transforms.features.base import WINDOW_MASK
from transforms.lazy import Tensor

Transformer = Callable[[np.ndarray | slice, np.ndarray], dict[str, Tensor]]
"""Of some of a block's rows, and their splits. One that is blank, or only on loan from another part, has -1."""
NewTransformer = Callable[[pa.RecordBatch], Transformer]

_CHECKED_ROWS = 64


class RowBlock:
    windowed = 0

    def __init__(self, parts: list[Part], splitter: Splitter, transformer: NewTransformer) -> None:
        by_file = itertools.groupby(sorted(parts, key=lambda part: part.file.path), lambda part: part.file)
        rows = joined([batch for file, of_file in by_file for batch in file.batches(part.index for part in of_file)])
        # All parts are from files of one split, and only windows count positions.
        self.splits = self.row_splits = parts[0].file.splits(rows, splitter)
        self.row_hashes, self._rows = rows[CONTENT].to_numpy(), fields_of([pa.Table.from_batches([rows])])
        self._transform = transformer(self._rows)

    def at_last_rows(self, column: str) -> np.ndarray:
        return self._rows[column].to_numpy()

    def stored(self, examples: np.ndarray) -> dict[str, Tensor]:
        return self._transform(examples, self.splits[examples])

    def for_the_check(self, examples: np.ndarray) -> tuple[np.ndarray, pa.RecordBatch]:
        """Which of these examples to keep for the export's check, and their rows."""
        chosen = np.arange(min(len(examples), _CHECKED_ROWS))
        return chosen, self._rows.take(examples[chosen])


@dataclasses.dataclass(frozen=True)
class _Stretch:
    """A part's rows with those that its windows reach, and the windows that start in it."""

    rows: pa.Table
    row_splits: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    splits: np.ndarray
    windowed: int
    """How many rows are among the inputs of these windows, and of no earlier one."""

    @classmethod
    def of(cls, part: Part, splitter: Splitter, cutter: Cutter) -> "_Stretch":
        loaded = [(part.file, own := part.file.load([part.index]))]
        starts, lengths = cutter.windows_in(cutter.runs(own, part.file.splits(own, splitter)), part.before, part.after)
        needed = max(int((starts + lengths + cutter.ahead).max(initial=0)), len(own))
        for file, of_file in itertools.groupby(part.following if needed > len(own) else (), lambda at: at[0]):
            loaded.append((file, file.load([index for _, index in of_file])))
        rows = pa.concat_tables([table for _, table in loaded]).slice(0, needed)
        row_splits = np.concatenate([file.splits(table, splitter) for file, table in loaded])[:needed]

        splits = cutter.splits_of(starts + lengths - 1, row_splits)
        starts, lengths, splits = np.stack([starts, lengths, splits])[:, splits >= 0]
        stops, is_own, is_row = starts + lengths, starts >= 0, are_rows(rows)
        firsts, rows_before = np.maximum(starts, np.append(0, stops)[:-1]), np.append(0, np.cumsum(is_row))
        windowed = int((rows_before[stops] - rows_before[firsts])[is_own].sum())
        row_splits = np.where((np.arange(needed) < len(own)) & is_row, row_splits, -1)
        return cls(rows, row_splits, starts[is_own], lengths[is_own], splits[is_own], windowed)


class WindowBlock:
    """Each row is transformed once, however many windows it is in."""

    def __init__(self, parts: list[Part], splitter: Splitter, transformer: NewTransformer, form: WindowForm) -> None:
        stretches = [_Stretch.of(part, splitter, form.cutter) for part in parts]
        tables = [each.rows for each in stretches]
        *offsets, held = itertools.accumulate(map(len, tables), initial=0)
        self._starts = np.concatenate([each.starts + offset for each, offset in zip(stretches, offsets, strict=True)])
        self._lengths = np.concatenate([each.lengths for each in stretches])
        self.splits = np.concatenate([each.splits for each in stretches])
        self.row_splits = np.concatenate([each.row_splits for each in stretches])
        self.row_hashes, self.windowed = _column(tables, CONTENT), sum(each.windowed for each in stretches)

        self._form, self._rows, self._entities = form, fields_of(tables), _column(tables, ENTITY)
        self._is_blank = ~np.concatenate(list(map(are_rows, tables)))
        spans = np.diff(_column(tables, form.cutter.time)) if form.cutter.time else np.ones(held - 1)
        self._clock = np.append(0, np.cumsum(np.clip(form.every.steps_in(spans), 0, 1)))
        batches = (slice(start, start + form.rows_at_a_time) for start in range(0, held, form.rows_at_a_time))
        transform = transformer(self._rows)
        pieces = [transform(batch, self.row_splits[batch]) for batch in batches]
        self._values = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def at_last_rows(self, column: str) -> np.ndarray:
        return self._rows[column].to_numpy()[self._starts + self._lengths - 1]

    def stored(self, examples: np.ndarray) -> dict[str, Any]:
        starts, lengths, form = self._starts[examples], self._lengths[examples], self._form
        is_real = np.arange(form.cutter.length) < lengths[:, None]
        own_steps, lasts = starts[:, None] + np.arange(form.cutter.length) * is_real, starts + lengths - 1
        stored = {WINDOW_MASK: is_real.astype(np.float32)} if form.cutter.pads else {}
        # What a hook has added goes by step.
        for key, taken in ({key: Taken(key) for key in self._values if not is_field(key)} | form.keys).items():
            rows, is_there = own_steps, is_real
            if taken.offsets is not None:
                first, last = (each[:, None] if np.ndim(taken.offsets) else each for each in (starts, lasts))
                rows, is_there = np.maximum(last + taken.offsets, first), last + taken.offsets >= first
                is_there = is_there & self._lie_ahead(last, rows) if taken.is_label else is_there
            values = self._values[taken.key]
            stored[key] = (values[:, taken.columns] if taken.columns else values).take(rows, axis=0)
            stored[key][~is_there | (self._is_blank[rows] & taken.is_label)] = 0
        for key, head in form.spread_keys.items():
            assert form.series
            stored[key] = form.series.spreads_of(head, self._entities[lasts])
        return stored

    def _lie_ahead(self, lasts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A row with the time of an input is no forecast. A repeated time puts all later rows out of step."""
        elapsed = self._clock[rows] - self._clock[lasts]
        return elapsed == rows - lasts if self._form.every else (elapsed > 0) | (rows == lasts)

    def for_the_check(self, examples: np.ndarray) -> tuple[np.ndarray, pa.RecordBatch]:
        lengths = self._lengths[examples]
        chosen = np.flatnonzero(lengths == lengths.max())[: max(_CHECKED_ROWS // self._form.cutter.length, 2)]
        steps = np.arange(lengths.max() + self._form.steps_ahead)
        return chosen, self._rows.take((self._starts[examples[chosen], None] + steps).ravel())


Block = RowBlock | WindowBlock


def _column(tables: list[pa.Table], name: str) -> np.ndarray:
    return np.concatenate([table[name].to_numpy() for table in tables])
