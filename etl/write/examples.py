"""Makes staged rows into examples as they are stored, by way of the saved graph."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from etl.staging.row_keys import STORED
from etl.staging.shuffling import Part
from etl.staging.splitting import Splitter
from etl.staging.windows import Cutter
from etl.write.blocks import Block, RowBlock, Transformer, WindowBlock
from etl.write.by_text import GraphByText, Known
from etl.write.window_keys import WindowForm, window_keys
from transforms.artifacts.graph import TransformGraph
from transforms.artifacts.packing import Layout, Packer
from transforms.artifacts.series import Series
from transforms.features.base import KEPT_KEY, WINDOW_MASK
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.job.every import ANY
from transforms.lazy import Tensor

_VALUES_AT_A_TIME = 2**22
_loading = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Transformed:
    rows: pa.RecordBatch
    fields: dict[str, Tensor]
    """Both without the categories and classes."""
    stored: dict[str, Tensor]
    splits: np.ndarray


BatchHook = Callable[[Transformed], dict[str, Any]]
"""Is shown each batch of rows, and returns more values to keep with them."""


@dataclasses.dataclass(frozen=True)
class ExampleMaker:
    job: Job
    fields: dict[str, Field]
    splitter: Splitter
    graph: str
    window: dict[str, Any]
    flagged: list[str]
    """These two as in the manifest."""
    series: Series | None = None
    packer: Packer | None = None
    """For examples that are written. The values that it packs are then those for its `packed`."""

    def transformed(self, rows: pa.RecordBatch) -> dict[str, Tensor]:
        return self._graph().plainly(rows)

    def block(self, parts: list[Part], hook: BatchHook) -> Block:
        of_rows, form = functools.partial(self._transformer, hook), self._window_form()
        return WindowBlock(parts, self.splitter, of_rows, form) if form else RowBlock(parts, self.splitter, of_rows)

    def _transformer(self, hook: BatchHook, block: pa.RecordBatch) -> Transformer:
        graph = self._graph()
        of_texts, others = graph.of_texts(block), block.drop_columns(list(graph.keys))

        def transform(chosen: np.ndarray | slice, splits: np.ndarray) -> dict[str, Tensor]:
            rows = others[chosen] if isinstance(chosen, slice) else others.take(chosen)
            tensors, stored = graph.of_others(rows)
            stored |= {key: values[chosen] for key, values in of_texts.items()}
            stored |= {KEPT_KEY + name: rows[STORED + name].to_numpy(zero_copy_only=False) for name in self.job.keep}
            stored |= hook(Transformed(rows, tensors, stored, splits))
            return stored | (self.packer.narrowed(stored, tensors) if self.packer else {})

        return transform

    def layout(self) -> Layout:
        of_rows, form = self._row_layout(), self._window_form()
        if form is None:
            return of_rows
        length = form.cutter.length
        layout = {
            key: of_rows[taken.key] | {"shape": taken.shape(length, of_rows[taken.key]["shape"])}
            for key, taken in form.keys.items()
        }
        for key, name in form.spread_keys.items():
            layout[key] = {"dtype": "float32", "shape": [2, *of_rows[self.job.heads[name].label_key]["shape"]]}
        return layout | ({WINDOW_MASK: {"dtype": "float32", "shape": [length]}} if form.cutter.pads else {})

    def records(self) -> Layout:
        """As the shards have them."""
        return self.packer.records(self.layout()) if self.packer else self.layout()

    def packed(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        return self.packer.packed(stored) if self.packer else stored

    def _window_form(self) -> WindowForm | None:
        if (cutter := Cutter.of(job := self.job)) is None:
            return None
        of_rows, every = self._row_layout(), job.every(self.window.get("every", ANY))
        keys = window_keys(job, of_rows, self.window.get("past", {}), self.flagged)
        spread_keys = {job.heads[name].spread_key: name for name in (self.series.spreads if self.series else ())}
        ahead = job.reach if job.known_ahead else 0
        return WindowForm(cutter, every, keys, self.series, spread_keys, ahead, at_a_time(of_rows))

    def _row_layout(self) -> Layout:
        graph, _ = self._loaded()
        specs = sorted(graph.saved.transform_fn.structured_outputs.items())
        kept = {KEPT_KEY + name: {"dtype": "string", "shape": []} for name in self.job.keep}
        return {key: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()[1:]} for key, spec in specs} | kept

    def _graph(self) -> GraphByText:
        return GraphByText.of(*self._loaded(), self.job, self.fields)

    def _loaded(self) -> tuple[TransformGraph, dict[str, Known]]:
        with _loading:
            return _load_graph(self.graph)


@functools.lru_cache(maxsize=1)
def _load_graph(folder: str) -> tuple[TransformGraph, dict[str, Known]]:
    return TransformGraph(folder), {}


def forget_graph() -> None:
    """Once all examples are made. By the next time, its folder may hold another."""
    _load_graph.cache_clear()


def at_a_time(layout: Layout) -> int:
    """How many examples of this layout make a batch."""
    values = sum(math.prod(size or 1 for size in entry["shape"]) for entry in layout.values())
    return max(_VALUES_AT_A_TIME // values, 1)
