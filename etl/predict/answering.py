"""Calls an export on rows of fields, or on the windows over them."""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from etl.predict.elements import ElementCells
from etl.predict.windows import Outputs, Sequences, Windows
from etl.staging.files import joined
from etl.staging.row_keys import KEPT
from etl.staging.steps import are_rows
from transforms.artifacts.exports import Export, examples_to_answer, load_export
from transforms.artifacts.graph import export_inputs, input_specs, steps_ahead

Answers = dict[str, pa.Array]

_ROWS_AT_A_TIME = 8192
_BYTES_AT_A_TIME = 2**22
_OUTPUT_VALUES = 2**22


class RowAnswerer:
    """Takes batches that have the fields and `KEPT`, which is false for a row that could not be read."""

    def __init__(self, export: Export) -> None:
        self.manifest = export.manifest
        self._loaded = load_export(export)
        self.serve = self._loaded.root.signatures[export.signature]
        self.elements = ElementCells(export)
        width = sum(
            math.prod(size or 1 for size in spec.shape[1 + self.is_per_step(name) :])
            for name, spec in self.serve.structured_outputs.items()
        )
        self.most_rows = max(_OUTPUT_VALUES // width, 1)
        """Whose outputs may be held at a time."""
        has_shapes = not export.job.window and any(map(export.axes, export.job.heads.values()))
        self.rows_in_a_call = min(
            self.most_rows, examples_to_answer(self.manifest, _ROWS_AT_A_TIME) if has_shapes else _ROWS_AT_A_TIME
        )

    def answers(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        """All rows again, in order, with their outputs. Those of a row with no answer are null."""
        for batch in batches:
            most = min(_BYTES_AT_A_TIME * len(batch) // max(batch.nbytes, 1), self.rows_in_a_call)
            for start in range(0, len(batch), step := max(most, 1)):
                usable = np.flatnonzero((rows := batch.slice(start, step))[KEPT])
                yield rows, self.placed([(usable, self._cells(rows.take(usable)))] if len(usable) else [], len(rows))

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.manifest["outputs"] if name not in self.elements.left_out]

    def _cells(self, rows: pa.RecordBatch) -> Outputs:
        return (served := self.call(rows)) | self.elements(served, rows)

    def call(self, rows: pa.RecordBatch, steps: int | None = None) -> Outputs:
        """With `steps`, the rows are windows of that length, as `export_inputs` takes them."""
        return {name: each.numpy() for name, each in self.serve(**export_inputs(self.manifest, rows, steps)).items()}

    def windows_of(self, export: Export) -> Windows:
        window, specs = export.job.window, input_specs(self.serve)
        assert window
        takes_any = all(specs[alias].shape[1] is None for alias in self.manifest["signature_names"].values())
        return Windows(self.manifest, window.length, takes_any, window.remainder == "pad", steps_ahead(self.manifest))

    def placed(self, found: list[tuple[np.ndarray, Outputs]], count: int) -> Answers:
        """The outputs of `count` rows, from pairs of some of those rows and some of their outputs."""
        return {
            name: self._column(name, [(rows, served[name]) for rows, served in found if name in served], count)
            for name in self.outputs
        }

    def _column(self, name: str, found: list[tuple[np.ndarray, np.ndarray]], count: int) -> pa.Array:
        spec = self.serve.structured_outputs[name]
        kind, sizes = pa.type_for_alias(spec.dtype.name), spec.shape[1 + self.is_per_step(name) :].as_list()
        if name in self.elements.masks or None in sizes:
            kind = functools.reduce(lambda inner, size: pa.list_(inner, size or -1), reversed(sizes), kind)
            kind = pa.large_binary() if name in self.elements.masks else kind
            values = pa.concat_arrays([part for _, part in found] or [pa.array([], kind)])
        else:
            values = pa.concat_arrays([pa.array(part.ravel(), kind) for _, part in found] or [pa.array([], kind)])
            values = functools.reduce(pa.FixedSizeListArray.from_arrays, reversed(sizes), values)
        indices, rows = np.full(count, -1), np.concatenate([rows for rows, _ in found] or [np.empty(0, int)])
        indices[rows] = np.arange(len(rows))
        return values.take(pa.array(indices, mask=indices < 0))

    def is_per_step(self, output: str) -> bool:
        return output in self.manifest["per_step"]


def answerer_for(export: Export) -> RowAnswerer:
    return (WindowAnswerer if export.job.window else RowAnswerer)(export)


class WindowAnswerer(RowAnswerer):
    """Takes batches that also have `ENTITY`, in the order of their sequences."""

    def __init__(self, export: Export) -> None:
        super().__init__(export)
        self._windows = self.windows_of(export)

    def answers(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        # Rows wait until their window is whole, and the window before them stays as their history.
        waiting, done, length = None, 0, self._windows.length
        for batch in batches:
            waiting = batch if waiting is None else joined([waiting, batch])
            before, usable = Sequences.of(waiting).before, max(len(waiting) - self._windows.ahead, 0)
            ready = usable - (before[usable - 1] + 1) % length
            if ready > done:
                yield from self.answers_among(waiting, done, ready)
                done = length if before[ready - 1] % length == length - 1 else 0
                waiting = waiting[ready - done :]
        if waiting is not None:
            yield from self.answers_among(waiting, done, len(waiting))

    def answers_among(self, rows: pa.RecordBatch, start: int, stop: int) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        """The rows from `start` to `stop` with their outputs. The others are their history and their future."""
        sequences, is_row = Sequences.of(rows), are_rows(rows)
        kept = np.asarray(rows[KEPT]) & is_row
        for low in range(start, stop, step := max(self.most_rows, self._windows.length)):
            chosen = low + np.flatnonzero(kept[low : (high := min(low + step, stop))])
            found = [
                (answered - low, served)
                for per_step in (True, False)
                for answered, served in self._windows.answers(self.call, sequences, chosen, per_step)
            ]
            answers, own = self.placed(found, high - low), is_row[low:high]
            yield rows[low:high].filter(own), {name: values.filter(own) for name, values in answers.items()}
