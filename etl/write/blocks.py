"""A block of staged parts in memory, as the examples that it holds: its rows, or the windows over them."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from etl.staging.files import fields_of
from etl.staging.row_keys import CONTENT
from etl.staging.shuffling import Part
from etl.staging.splitting import Splitter
from etl.staging.windows import Cutter, run_lengths
from transforms.features.base import WINDOW_MASK
from transforms.lazy import Tensor

Transformer = Callable[[pa.RecordBatch, np.ndarray], dict[str, Tensor]]
"""Of rows and their splits. A row that is only on loan from another part has the split -1."""

_CHECKED_ROWS = 64


class RowBlock:
    unwindowed = 0

    def __init__(self, parts: list[Part], splitter: Splitter, transform: Transformer) -> None:
        by_file = itertools.groupby(sorted(parts, key=lambda part: part.file.path), lambda part: part.file)
        tables = [(file, file.load([part.index for part in of_file])) for file, of_file in by_file]
        self.splits = np.concatenate([file.splits(table, splitter) for file, table in tables])
        self.row_splits, self.row_hashes = self.splits, _column([table for _, table in tables], CONTENT)
        self._rows, self._transform = fields_of(table for _, table in tables), transform

    def stored(self, examples: np.ndarray) -> dict[str, Tensor]:
        return self._transform(self._rows.take(examples), self.splits[examples])

    def for_the_check(self, examples: np.ndarray) -> tuple[np.ndarray, pa.RecordBatch]:
        """Which of these examples to keep for the export's check, and their rows."""
        chosen = np.arange(min(len(examples), _CHECKED_ROWS))
        return chosen, self._rows.take(examples[chosen])


class WindowBlock:
    """Each row is transformed once, however many windows it is in."""

    def __init__(
        self,
        parts: list[Part],
        splitter: Splitter,
        transform: Transformer,
        cutter: Cutter,
        offsets: dict[str, int],
        step: int,
    ) -> None:
        """`offsets` has the stored keys that a window has once, each with how far past the last row it is taken."""
        self._cutter, self._offsets = cutter, offsets
        self.unwindowed = held = 0
        tables, found, row_splits = [], [], []
        for part in parts:
            table = part.file.load([part.index])
            splits = part.file.splits(table, splitter)
            starts, lengths, unwindowed = cutter.windows_in(run_lengths(table, splits), part.before, part.after)
            self.unwindowed += unwindowed
            found.append(np.stack([starts + held, lengths, splits[starts]]))
            needed = max(int((starts + lengths + cutter.ahead).max(initial=0)), len(table))
            for file, of_file in itertools.groupby(part.following if needed > len(table) else (), lambda at: at[0]):
                table = pa.concat_tables([table, file.load([index for _, index in of_file])])
            tables.append(table.slice(0, needed))
            row_splits.append(np.pad(splits, (0, needed - len(splits)), constant_values=-1))
            held += needed
        self._starts, self._lengths, self.splits = np.hstack(found)
        self._rows, splits = fields_of(tables), np.concatenate(row_splits)
        self.row_splits, self.row_hashes = splits, _column(tables, CONTENT)
        self._times = _column(tables, cutter.time) if cutter.time else None
        pieces = [transform(self._rows.slice(at, step), splits[at : at + step]) for at in range(0, held, step)]
        self._values = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}

    def stored(self, examples: np.ndarray) -> dict[str, Any]:
        starts, lengths = self._starts[examples], self._lengths[examples]
        is_real = np.arange(self._cutter.length) < lengths[:, None]
        rows = starts[:, None] + np.arange(self._cutter.length) * is_real
        stored = {WINDOW_MASK: is_real.astype(np.float32)} if self._cutter.pads else {}
        for key, values in self._values.items():
            if key in self._offsets:
                last, ahead = starts + lengths - 1, self._offsets[key]
                stored[key] = values[last + ahead]
                if ahead and self._times is not None:
                    # A label of the same time as an input is no forecast, and may be that input's copy.
                    stored[key][self._times[last + ahead] == self._times[last]] = 0
            else:
                stored[key] = values.take(rows, axis=0)
                stored[key][~is_real] = 0
        return stored

    def for_the_check(self, examples: np.ndarray) -> tuple[np.ndarray, pa.RecordBatch]:
        lengths = self._lengths[examples]
        chosen = np.flatnonzero(lengths == lengths.max())[: max(_CHECKED_ROWS // self._cutter.length, 2)]
        return chosen, self._rows.take((self._starts[examples[chosen], None] + np.arange(lengths.max())).ravel())


def _column(tables: list[pa.Table], name: str) -> np.ndarray:
    return np.concatenate([table[name].to_numpy() for table in tables])
