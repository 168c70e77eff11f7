"""The last pass: apply the saved graph to shuffled blocks of rows, and write the shards."""

import collections
import contextlib
import dataclasses
import functools
import gzip
import math
import threading
import zlib
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from etl import records
from etl.blocks import RowBlock, WindowBlock
from etl.shuffling import Part, ShardTask
from etl.splitting import Splitter
from etl.stopping import stop_if_asked
from etl.windows import Cutter
from transforms import storage
from transforms.checksums import Checksum, SummingWriter
from transforms.features.base import WINDOW_MASK
from transforms.fields import Field
from transforms.graph import TransformGraph, to_tensor
from transforms.heads.base import LABELLED, NO_LABEL
from transforms.job import Job
from transforms.lazy import Tensor
from transforms.progress import advance
from transforms.sections import SPLITS

_VALUES_AT_A_TIME = 2**21

_loading = threading.Lock()
_load_graph = functools.lru_cache(maxsize=1)(TransformGraph)

Layout = dict[str, dict[str, Any]]
"""The type and shape of each stored value. A length that varies is null."""


@dataclasses.dataclass
class Written:
    examples: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    """By split and shard."""
    sizes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """By split, in bytes before compression."""
    labels: collections.Counter[tuple[str, str, str]] = dataclasses.field(default_factory=collections.Counter)
    """By split, head, and `missing` or `unseen`."""
    checksums: dict[str, Checksum] = dataclasses.field(default_factory=dict)
    """By shard."""
    unwindowed: int = 0
    check: str | None = None
    """With `.arrow` and `.tfrecord` after it: a few of its examples, as rows and as records."""


@dataclasses.dataclass(frozen=True)
class ShardWriter:
    job: Job
    fields: dict[str, Field]
    splitter: Splitter
    graph: str
    folder: str
    scratch: str

    def write(self, task: ShardTask) -> Written:
        written = Written()
        with contextlib.ExitStack() as stack:
            files: dict[str, IO[bytes]] = {}
            for block, split, name, examples in self._shuffled(task, written):
                stop_if_asked()
                stored = block.stored(examples)
                encoded = records.encode(stored)
                if written.check is None:
                    written.check = f"{self.scratch}/check-{task.key}"
                    chosen, rows = block.for_the_check(examples)
                    _keep_for_the_check(written.check, rows, encoded.take(chosen))
                if name not in files:
                    files[name] = self._create(name, stack, written)
                files[name].write(records.as_bytes(encoded))
                written.examples[split, name] += len(examples)
                written.sizes[split] += records.as_bytes(encoded).size
                self._count_labels(stored, split, written)
        return written

    def layout(self) -> Layout:
        layout, cutter = self._row_layout(), Cutter.of(self.job)
        if cutter is None:
            return layout
        layout |= {WINDOW_MASK: {"dtype": "float32", "shape": []}} if cutter.pads else {}
        once = self._label_offsets()
        return {
            key: entry | {"shape": [cutter.length] * (key not in once) + entry["shape"]}
            for key, entry in layout.items()
        }

    def _row_layout(self) -> Layout:
        specs = sorted(self._graph().saved.transform_fn.structured_outputs.items())
        return {key: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()[1:]} for key, spec in specs}

    def _label_offsets(self) -> dict[str, int]:
        heads = [head for head in self.job.heads.values() if not head.is_per_step]
        return {key: head.ahead or 0 for head in heads for key in (head.label_key, head.status_key)}

    def _shuffled(
        self, task: ShardTask, written: Written
    ) -> Iterator[tuple[RowBlock | WindowBlock, str, str, np.ndarray]]:
        """Batches of a block's examples in random order, each with its split and its shard."""
        rng = np.random.default_rng(zlib.crc32(task.key.encode()))
        step, suffix = _examples_at_a_time(self.layout()), ".gz" * (self.job.output.compression == "gzip")
        for parts in task.blocks:
            block = self._load(parts)
            written.unwindowed += block.unwindowed
            for index, split in enumerate(SPLITS):
                order = rng.permutation(np.flatnonzero(block.splits == index))
                for number, examples in zip(task.numbers, np.array_split(order, len(task.numbers)), strict=True):
                    name = f"{split}-{number:05}-of-{task.total:05}.tfrecord{suffix}"
                    yield from ((block, split, name, examples[at : at + step]) for at in range(0, len(examples), step))
            advance(len(parts))

    def _load(self, parts: list[Part]) -> RowBlock | WindowBlock:
        if (cutter := Cutter.of(self.job)) is None:
            return RowBlock(parts, self.splitter, self._transform)
        step = _examples_at_a_time(self._row_layout())
        return WindowBlock(parts, self.splitter, self._transform, cutter, self._label_offsets(), step)

    def _graph(self) -> TransformGraph:
        with _loading:
            return _load_graph(self.graph)

    def _transform(self, rows: pa.RecordBatch) -> dict[str, Tensor]:
        return self._graph()({name: to_tensor(rows[name], field.tensor_shape) for name, field in self.fields.items()})

    def _create(self, name: str, stack: contextlib.ExitStack, written: Written) -> Any:
        file: Any = SummingWriter(stack.enter_context(storage.create(f"{self.folder}/{name}")))
        written.checksums[name] = file.checksum
        if self.job.output.compression == "gzip":
            return stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0))
        return file

    def _count_labels(self, stored: dict[str, Tensor], split: str, written: Written) -> None:
        for name, head in self.job.heads.items():
            status = np.asarray(stored[head.status_key])
            status = status[stored[WINDOW_MASK] > 0] if WINDOW_MASK in stored and status.ndim > 1 else status
            written.labels[split, name, "missing"] += int((status == NO_LABEL).sum())
            written.labels[split, name, "unseen"] += int((status > LABELLED).sum())


def _examples_at_a_time(layout: Layout) -> int:
    values = sum(math.prod(size or 1 for size in entry["shape"]) for entry in layout.values())
    return max(_VALUES_AT_A_TIME // values, 1)


def _keep_for_the_check(path: str, rows: pa.RecordBatch, encoded: pa.Array) -> None:
    with storage.create(f"{path}.arrow") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_batch(rows)
    storage.write_bytes(f"{path}.tfrecord", records.as_bytes(encoded).to_pybytes())
