"""An index answers, for a key and a time, with figures over the events before. A join asks it for the last row.

Its parts are files that each hold one range of positions. A key with many events runs through several, and a
question visits only those that its window reaches, so memory follows the size of a part.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from etl.index import positions as encoded
from etl.index.aggregates import AGGREGATES, Stored
from etl.staging.files import write_arrow_file
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms import limits

_POSITIONS, _EARLY, _EARLY_EVENTS = "positions", "early", "early events"
_LONG_LIST, _ITEMS_IN_A_ROW = 1024, 16


@dataclasses.dataclass(frozen=True)
class Window:
    """Which of a key's events a figure is over."""

    name: str
    aggregate: str
    span: float = np.inf
    """How far back it reaches, in the unit of the times."""
    most: int = 2**62
    includes_now: bool = False

    @property
    def items(self) -> int:
        """About how many values an answer has."""
        return 1 if self.aggregate != "list" else self.most if self.most <= limits.LISTED_EVENTS else _LONG_LIST


@dataclasses.dataclass(frozen=True)
class Part:
    path: str
    first: bytes
    has_early_events: bool


def write_part(
    path: str, positions: np.ndarray, values: pa.Array, windows: Iterable[Window], row_times: np.ndarray | None
) -> Part:
    """Of sorted events. `row_times` are those of the rows that they are, where these ask the index too."""
    stored: Stored = {_POSITIONS: encoded.to_arrow(positions)}
    for aggregate in {window.aggregate for window in windows}:
        stored |= AGGREGATES[aggregate].stored(values)
    # An event that is known before its own row's time would be seen by that row.
    if row_times is not None and len(early := np.flatnonzero(row_times > encoded.times_of(positions))):
        order = encoded.sort_order(asked_at := encoded.at_times(positions[early], row_times[early]))
        stored |= {_EARLY: encoded.to_arrow(asked_at[order]), _EARLY_EVENTS: early[order]}
    # As one row of lists, since the arrays differ in length.
    batch = pa.record_batch({k: pa.LargeListArray.from_arrays([0, len(v)], v) for k, v in stored.items()})
    write_arrow_file(path, batch)
    return Part(path, positions[0], _EARLY in stored)


def load_part(path: str) -> Stored:
    """A local file is mapped, so that only what a question touches is read."""
    batch = pa.ipc.open_file(storage.read_bytes(path) if storage.is_url(path) else pa.memory_map(path)).get_batch(0)
    arrays = {name: batch[name].values for name in batch.column_names}
    as_positions = {name: encoded.from_arrow(arrays.pop(name)) for name in {_POSITIONS, _EARLY} & arrays.keys()}
    return as_positions | {name: array if name == "values" else array.to_numpy() for name, array in arrays.items()}


@dataclasses.dataclass(frozen=True)
class Index:
    windows: tuple[Window, ...]
    blank: pa.Array
    """Of the type of the events' values, and empty."""
    parts: Sequence[Part] = ()
    load: Callable[[str], Stored] = load_part

    def keeping(self, parts: int | None) -> "Index":
        """One that holds on to this many parts, or to all. It stays in this process."""
        return dataclasses.replace(self, load=functools.lru_cache(parts)(load_part))

    @property
    def width(self) -> int:
        """How many times fewer questions than usual fit in memory with their answers."""
        return max(sum(window.items for window in self.windows) // _ITEMS_IN_A_ROW, 1)

    def answer_types(self) -> pa.Schema:
        return self._answers(np.empty(0, encoded.POSITION), np.empty(0, bool)).schema

    def sample_answers(self, events: pa.Array, count: int) -> pa.RecordBatch:
        """Made up of these values of events, to show the shapes of what is computed from real answers."""
        values, nothing = events.take(np.arange(count) % len(events)), np.zeros(count, encoded.POSITION)
        empty = self._answers(nothing, np.zeros(count, bool))
        columns = {name: empty[name] for name in empty.column_names}
        for window in self.windows:
            if window.aggregate == "last":
                columns[window.name] = values
            elif window.aggregate == "list":
                ends = np.cumsum(np.arange(count) % 2 + 1)
                columns[window.name] = pa.LargeListArray.from_arrays(
                    np.append(0, ends), values.take(np.arange(ends[-1]) % count)
                )
        return pa.record_batch(columns)

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        return np.array([part.first for part in self.parts], encoded.POSITION)

    def look_up(self, positions: np.ndarray, is_known: np.ndarray) -> pa.RecordBatch:
        """A column for each window. A question whose key or time is not known has no events."""
        if any(part.has_early_events for part in self.parts) and len(positions) > 1:
            # Rows of one time leave out the same events, which is slow enough to do once.
            _, firsts, copies = np.unique(np.where(is_known, positions, b""), return_index=True, return_inverse=True)
            return self._answers(positions[firsts], is_known[firsts]).take(copies)
        return self._answers(positions, is_known)

    def _answers(self, positions: np.ndarray, is_known: np.ndarray) -> pa.RecordBatch:
        times = encoded.times_of(positions)
        return pa.record_batch({each.name: self._answer(each, positions, times, is_known) for each in self.windows})

    def _answer(self, window: Window, positions: np.ndarray, times: np.ndarray, is_known: np.ndarray) -> pa.Array:
        aggregate, counts = AGGREGATES[window.aggregate](len(positions), self.blank), np.zeros(len(positions), np.int64)
        earliest = encoded.at_times(positions, times - window.span)
        side: Literal["left", "right"] = "right" if window.includes_now else "left"
        newest = np.where(is_known, self._firsts.searchsorted(positions, side) - 1, -1)
        oldest = np.maximum(self._firsts.searchsorted(earliest, "right") - 1, 0)
        for number in range(newest.max(initial=-1), oldest.min(initial=len(self.parts)) - 1, -1):
            if not len(asking := np.flatnonzero((oldest <= number) & (number <= newest) & (counts < window.most))):
                continue
            events, asked_at = (part := self.load(self.parts[number].path))[_POSITIONS], positions[asking]
            bounds = events.searchsorted(earliest[asking]), events.searchsorted(asked_at, side)
            for among, starts, stops in _stretches(part, asked_at, *bounds):
                starts = np.maximum(starts, stops - (window.most - counts[rows := asking[among]]))
                if (filled := starts < stops).any():
                    rows, starts, stops = rows[filled], starts[filled], stops[filled]
                    counts[rows] += stops - starts
                    _refuse_long_lists(window, counts)
                    aggregate.add(part, rows, starts, stops)
        return aggregate.result(counts)


def _stretches(
    part: Stored, asked_at: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each window as it lies between the events of rows of its own key and time, the newest stretch first."""
    among = np.arange(len(asked_at))
    if _EARLY not in part:
        yield among, starts, stops
        return
    first, after = (part[_EARLY].searchsorted(asked_at, side) for side in ("left", "right"))
    while len(among):
        own = np.where(after > first, part[_EARLY_EVENTS][after - 1], -1)
        yield among, np.maximum(starts, own + 1), stops
        left = own > starts
        among, starts, stops, first, after = among[left], starts[left], own[left], first[left], after[left] - 1


def _refuse_long_lists(window: Window, counts: np.ndarray) -> None:
    if window.aggregate == "list" and counts.max() > limits.LISTED_EVENTS:
        cause = f"a row's list would have more than {limits.LISTED_EVENTS:,} events"
        raise DataError(f"history.{window.name}: {cause}. Give `over` a number of events, such as 50.")
