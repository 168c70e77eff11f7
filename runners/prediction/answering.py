"""Calls an export on rows of fields, or on the windows over them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.staged.files import joined
from etl.staged.placing import ENTITY, KEPT, ORDER, is_field
from transforms.exports import Export, LoadedExport
from transforms.graph import export_tensor
from transforms.lazy import tf

Answers = dict[str, pa.Array]

_ROWS_AT_A_TIME = 8192
_BYTES_AT_A_TIME = 2**22
_FEW_ROWS = 1024
"""Up to here, a Python object for each text costs less than the operation that spares them."""


class RowAnswerer:
    """Takes batches that have the fields and `KEPT`, which is false for a row that could not be read."""

    def __init__(self, export: Export) -> None:
        self.manifest = export.manifest
        self._loaded = LoadedExport(export)
        self.serve = self._loaded.root.signatures["serving_default"]

    def answers(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        """All rows again, in order, with their outputs. Those of a row with no answer are null."""
        for batch in batches:
            step = int(np.clip(_BYTES_AT_A_TIME * len(batch) // max(batch.nbytes, 1), 1, _ROWS_AT_A_TIME))
            for rows in (batch.slice(start, step) for start in range(0, len(batch), step)):
                usable = np.flatnonzero(rows[KEPT])
                served = self.call(rows.take(usable)) if len(usable) else {}
                yield (
                    rows,
                    {
                        name: self.placed(name, [(usable, served[name])] if served else [], len(rows))
                        for name in self.outputs
                    },
                )

    @property
    def outputs(self) -> list[str]:
        return self.manifest["outputs"]

    def call(self, rows: pa.RecordBatch, steps: int | None = None) -> dict[str, np.ndarray]:
        """With `steps`, the rows are windows of that length, one after the other."""
        fields = {}
        for name, alias in self.manifest["signature_names"].items():
            if len(rows) <= _FEW_ROWS and pa.types.is_string(rows[name].type):
                tensor = tf.constant(rows[name].to_numpy(zero_copy_only=False), tf.string)
            else:
                tensor = export_tensor(rows[name], self.manifest["fields"][name])
            fields[alias] = tf.reshape(tensor, [-1, steps, *tensor.shape[1:]]) if steps else tensor
        return {name: values.numpy() for name, values in self.serve(**fields).items()}

    def placed(self, name: str, found: list[tuple[np.ndarray, np.ndarray]], count: int) -> pa.Array:
        """One output for `count` rows, from pairs of rows and their values."""
        spec = self.serve.structured_outputs[name]
        kind = pa.type_for_alias(spec.dtype.name)
        values = pa.concat_arrays([pa.array(part.ravel(), kind) for _, part in found] or [pa.array([], kind)])
        if spec.shape.rank > 1 + self.is_per_step(name):
            values = pa.FixedSizeListArray.from_arrays(values, spec.shape[-1])
        places, rows = np.full(count, -1), np.concatenate([rows.ravel() for rows, _ in found] or [np.empty(0, int)])
        places[rows] = np.arange(len(rows))
        return values.take(pa.array(places, mask=places < 0))

    def is_per_step(self, output: str) -> bool:
        return output in self.manifest["per_step"]


class WindowAnswerer(RowAnswerer):
    """Takes batches that also have `ENTITY` and `ORDER`.

    For outputs with a value for each step, a sequence is cut into windows end to end. For the others, each row is
    answered by the window that ends with it.
    """

    def __init__(self, export: Export, length: int, needs_sorting: bool) -> None:
        super().__init__(export)
        self._length, self._needs_sorting = length, needs_sorting
        self._takes_any_length = all(
            spec.shape[1] is None for spec in self.serve.structured_input_signature[1].values()
        )

    def answers(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        if self._needs_sorting:
            for rows in [joined(held)] if (held := list(batches)) else ():
                order = np.lexsort([rows[ORDER].to_numpy(), rows[ENTITY].to_numpy()])
                found = self.in_sequence(rows.take(order), 0, len(rows))
                yield rows, {name: values.take(np.argsort(order)) for name, values in found.items()}
            return
        # Rows wait until their window is whole, and the window before them stays as their history.
        waiting, done = None, 0
        for batch in batches:
            waiting = batch if waiting is None else joined([waiting, batch])
            in_sequence = places_in_sequence(waiting)[0]
            ready = len(waiting) - (in_sequence[-1] + 1) % self._length
            if ready > done:
                yield waiting[done:ready], self.in_sequence(waiting, done, ready)
                done = self._length if in_sequence[ready - 1] % self._length == self._length - 1 else 0
                waiting = waiting[ready - done :]
        if waiting is not None and len(waiting) > done:
            yield waiting[done:], self.in_sequence(waiting, done, len(waiting))

    def in_sequence(self, rows: pa.RecordBatch, start: int, stop: int) -> Answers:
        """The outputs of these rows, among rows that are in the order of their sequences."""
        place, remaining = places_in_sequence(rows)
        chosen = np.arange(start, stop)[np.asarray(rows[KEPT])[start:stop]]
        found: dict[str, list[Any]] = {name: [] for name in self.outputs}
        if per_step := [name for name in self.outputs if self.is_per_step(name)]:
            firsts = chosen[place[chosen] % self._length == 0]
            lengths = np.minimum(remaining[firsts], self._length)
            for length in np.unique(lengths) if self._takes_any_length else [self._length]:
                for windows, served in self._call_windows(rows, firsts[lengths == length], int(length)):
                    for name in per_step:
                        found[name].append((windows - start, served[name]))
            if not self._takes_any_length:
                # The rows left over at a sequence's end are answered by the window that ends with the last of them.
                is_left_over = (lengths < self._length) & (place[firsts] > 0)
                for windows, served in self._call_windows(
                    rows, (firsts + lengths - self._length)[is_left_over], self._length
                ):
                    is_new = place[windows] // self._length == place[windows[:, -1:]] // self._length
                    for name in per_step:
                        found[name].append((windows[is_new] - start, served[name][is_new]))
        if whole := [name for name in self.outputs if not self.is_per_step(name)]:
            firsts = chosen[place[chosen] >= self._length - 1] - (self._length - 1)
            for windows, served in self._call_windows(rows, firsts, self._length):
                for name in whole:
                    found[name].append((windows[:, -1] - start, served[name]))
        return {name: self.placed(name, found[name], stop - start) for name in self.outputs}

    def _call_windows(self, rows: pa.RecordBatch, firsts: np.ndarray, length: int) -> Iterator[tuple[np.ndarray, Any]]:
        fields = rows.select(list(filter(is_field, rows.column_names)))
        step = max(min(_BYTES_AT_A_TIME * len(rows) // max(fields.nbytes, 1), 4 * _ROWS_AT_A_TIME) // length, 1)
        for start in range(0, len(firsts), step):
            windows = firsts[start : start + step, None] + np.arange(length)
            yield windows, self.call(fields.take(windows.ravel()), length)


def places_in_sequence(rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many come before it in its sequence, and how many are left, itself included."""
    entity, kept = rows[ENTITY].to_numpy(), np.asarray(rows[KEPT])
    starts = np.flatnonzero(np.concatenate([[True], (entity[1:] != entity[:-1]) | ~kept[1:] | ~kept[:-1]]))
    lengths = np.diff(starts, append=len(rows))
    place = np.arange(len(rows)) - np.repeat(starts, lengths)
    return place, np.repeat(lengths, lengths) - place
