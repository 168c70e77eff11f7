"""Equal rows: copies, which share a split, or in a table of few distinct rows separate events, which do not."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from etl.staged.files import StagedFile, write_staged
from etl.staged.placing import POSITION
from etl.staged.splitting import mixed

_KEPT_HASHES = 1024
_COUNTERS = 2**24
_FEW_ROWS = 100
_REPEATS, _MANY_REPEATS = 3, 20
_LABELS_FOR_EQUAL_INPUTS = 1.2


@dataclasses.dataclass(frozen=True)
class Variety:
    """The smallest hashes of some rows and of their inputs, which tell how many distinct ones there are."""

    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))
    inputs: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def merge(cls, parts: Sequence["Variety"]) -> "Variety":
        return cls(_smallest([part.rows for part in parts]), _smallest([part.inputs for part in parts]))

    def repeats_by_chance(self, rows: int) -> bool:
        """Whether the fields are too coarse to tell these many rows apart.

        So it is where rows repeat far more often than files get copied. A few repeats are enough where the distinct
        rows are too few to meet the shares, or where equal inputs come with different labels, as those of copies don't.
        """
        distinct = _distinct(self.rows)
        is_coarse = distinct <= _FEW_ROWS or distinct >= _LABELS_FOR_EQUAL_INPUTS * _distinct(self.inputs)
        return rows > distinct * (_REPEATS if is_coarse else _MANY_REPEATS)


def spread_repeats(files: Sequence[StagedFile]) -> list[StagedFile]:
    """Give the nth of some equal rows a draw of its own, which stays the same wherever in the source they are."""
    counters = np.zeros(_COUNTERS, np.uint64)  # rows that share one still get draws of their own
    return [_numbered(file, counters) if file.split == "train" else file for file in files]


def _numbered(file: StagedFile, counters: np.ndarray) -> StagedFile:
    rows = pa.concat_batches(file.load().to_batches())
    hashes = rows[POSITION].to_numpy()
    slots = (hashes % np.uint64(len(counters))).astype(np.intp)
    order, earlier = np.argsort(slots, kind="stable"), counters[slots]
    earlier[order] += (np.arange(len(slots)) - np.searchsorted(slots[order], slots[order])).astype(np.uint64)
    np.add.at(counters, slots, np.uint64(1))
    # The first keeps the draw that it has in any other table.
    draws = np.where(earlier == 0, hashes, hashes + mixed(earlier))
    rows = rows.set_column(rows.column_names.index(POSITION), POSITION, pa.array(draws))
    return write_staged(file.path, file.split, rows)


def _smallest(hashes: list[np.ndarray]) -> np.ndarray:
    ordered = np.sort(np.concatenate(hashes))
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))[:_KEPT_HASHES].copy()


def _distinct(smallest: np.ndarray) -> float:
    return len(smallest) if len(smallest) < _KEPT_HASHES else (_KEPT_HASHES - 1) * 2.0**64 / float(smallest[-1])
