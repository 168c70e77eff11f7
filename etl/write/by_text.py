"""Applies the saved graph once to each distinct text of a category or a class, and keeps what it gave for later rows.

No step of the graph joins such a field with another, so it takes one of any length beside the others.
"""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import flags
from transforms.artifacts.graph import TransformGraph, to_tensor
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.lazy import Tensor, tf
from transforms.preprocessing import fields_of_only, token_columns

_CHECKED_ROWS, _CHECKED_ONE_IN = 64, 64


@dataclasses.dataclass(frozen=True)
class Known:
    """Some texts of a field, and by key what is stored of each."""

    texts: pa.Array = dataclasses.field(default_factory=lambda: pa.array([], pa.string()))
    stored: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def positions(self, cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """Of each cell among these texts and the new ones after them, which come second."""
        found = pc.index_in(cells, self.texts)
        if not found.null_count:
            return found.to_numpy(), cells[:0]
        is_new, positions = flags(found.is_null()), found.fill_null(0).to_numpy(zero_copy_only=False, writable=True)
        new = cells.filter(is_new).dictionary_encode()
        positions[is_new] = new.indices.to_numpy() + len(self.texts)
        return positions, new.dictionary

    def with_more(self, texts: pa.Array, stored: dict[str, np.ndarray]) -> "Known":
        joined = {key: np.concatenate([self.stored.get(key, new[:0]), new]) for key, new in stored.items()}
        return Known(pa.concat_arrays([self.texts, texts]), joined)


@dataclasses.dataclass(frozen=True)
class GraphByText:
    graph: TransformGraph
    fields: dict[str, Field]
    keys: dict[str, list[str]]
    """By each field that goes by text, what is stored of it."""
    known: dict[str, Known]
    """The same way. It is shared by all workers of a process, and never changes a result."""

    @classmethod
    def of(cls, graph: TransformGraph, known: dict[str, Known], job: Job, fields: dict[str, Field]) -> "GraphByText":
        # The graph fills a field that is absent, such as a label, to the length of the others.
        has_all = graph.input_specs.keys() <= fields.keys()
        columns = [column for column in token_columns(job, fields) if column.keys_by_text] if has_all else []
        keys: dict[str, list[str]] = {name: [] for name in fields_of_only(job, columns)}
        for column in columns:
            keys.get(column.sources[0], []).extend(column.keys_by_text)
        return cls(graph, fields, keys, known)

    def plainly(self, rows: pa.RecordBatch) -> dict[str, Tensor]:
        return self.graph(self._tensors(rows, self.fields))

    def of_texts(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        """What each row has under `keys`. For the first rows, that is checked against the graph's plain answer."""
        if not self.keys:
            return {}
        known = {name: self.known.get(name, Known()) for name in self.keys}
        placed = {name: known[name].positions(rows[name]) for name in self.keys}
        others = self._tensors(rows[:1], self.fields.keys() - self.keys.keys())
        of_new = self.graph(others | {name: to_tensor(new) for name, (_, new) in placed.items()})
        stored: dict[str, np.ndarray] = {}
        for name, (positions, new) in placed.items():
            grown = known[name].with_more(new, {key: np.asarray(of_new[key]) for key in self.keys[name]})
            stored |= {key: values.take(positions, axis=0) for key, values in grown.stored.items()}
            if len(grown.texts) <= len(rows):  # Arrow hashes them all again for each search
                self.known[name] = grown
        expected = self.plainly(first := rows[: min(len(rows) // _CHECKED_ONE_IN + 1, _CHECKED_ROWS)])
        for key in (key for key in stored if not np.array_equal(stored[key][: len(first)], expected[key])):
            raise RuntimeError(f"the graph gives other values of {key!r} for distinct texts than for rows")
        return stored

    def of_others(self, rows: pa.RecordBatch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The other fields as tensors, and what is stored of them. What goes by text is empty."""
        tensors = self._tensors(rows, self.fields.keys() - self.keys.keys())
        return tensors, self.graph(tensors | dict.fromkeys(self.keys, tf.zeros([0], tf.string)))

    def _tensors(self, rows: pa.RecordBatch, names: Iterable[str]) -> dict[str, Tensor]:
        return {name: to_tensor(rows[name], self.fields[name].tensor_shape) for name in names}
