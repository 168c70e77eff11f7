"""The third pass: apply the saved graph to shuffled blocks of rows, and write the shards."""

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
from etl.shuffling import Block, ShardTask
from etl.splitting import Splitter
from transforms import storage
from transforms.graph import TransformGraph, to_tensor
from transforms.heads.base import LABELLED, NO_LABEL
from transforms.progress import advance
from transforms.sections import SPLITS

CHECK_ROWS, CHECK_RECORDS = "check.arrow", "check.tfrecord"
_CHECKED_ROWS = 64
_VALUES_AT_A_TIME = 2**21

_loading = threading.Lock()
_load_graph = functools.lru_cache(maxsize=1)(TransformGraph)


@dataclasses.dataclass
class Written:
    examples: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    """By split and shard."""
    sizes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """By split, in bytes before compression."""
    labels: collections.Counter[tuple[str, str, str]] = dataclasses.field(default_factory=collections.Counter)
    """By split, status key, and `missing` or `unseen`."""


@dataclasses.dataclass(frozen=True)
class ShardWriter:
    graph: str
    folder: str
    splitter: Splitter
    compression: str
    status_keys: list[str]

    def write(self, task: ShardTask) -> Written:
        written = Written()
        with contextlib.ExitStack() as stack:
            files: dict[str, IO[bytes]] = {}
            for split, name, batch in self._shuffled(task):
                encoded = self._transform(batch, split, written)
                if task.key == "train-000000" and not files:
                    self._keep_for_the_check(batch[:_CHECKED_ROWS], encoded[:_CHECKED_ROWS])
                if name not in files:
                    files[name] = self._create(name, stack)
                files[name].write(records.as_bytes(encoded))
                written.examples[split, name] += len(batch)
                written.sizes[split] += records.as_bytes(encoded).size
                advance(len(batch))
        return written

    def _shuffled(self, task: ShardTask) -> Iterator[tuple[str, str, pa.RecordBatch]]:
        """Batches of rows in random order, each with its split and its shard."""
        rng = np.random.default_rng(zlib.crc32(task.key.encode()))
        values_in_a_row = sum(math.prod(size or 1 for size in spec["shape"]) for spec in self.layout().values())
        step = max(_VALUES_AT_A_TIME // values_in_a_row, 1)
        for block in task.blocks:
            table, splits = self._load(block)
            for index, split in enumerate(SPLITS):
                order = rng.permutation(np.flatnonzero(splits == index))
                for name, rows in zip(self._names(task, split), np.array_split(order, len(task.numbers)), strict=True):
                    for start in range(0, len(rows), step):
                        yield split, name, table.take(rows[start : start + step])

    def layout(self) -> dict[str, Any]:
        """The type and shape of each stored value. A length that varies is null."""
        specs = self._graph().saved.transform_fn.structured_outputs
        return {
            key: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()[1:]} for key, spec in sorted(specs.items())
        }

    def _graph(self) -> TransformGraph:
        with _loading:
            return _load_graph(self.graph)

    def _load(self, block: Block) -> tuple[pa.RecordBatch, np.ndarray]:
        tables, splits = zip(*(file.load(self.splitter, parts) for file, parts in block), strict=True)
        return pa.concat_batches([batch for table in tables for batch in table.to_batches()]), np.concatenate(splits)

    def _names(self, task: ShardTask, split: str) -> list[str]:
        suffix = ".gz" if self.compression == "gzip" else ""
        return [f"{split}-{number:05}-of-{task.total:05}.tfrecord{suffix}" for number in task.numbers]

    def _create(self, name: str, stack: contextlib.ExitStack) -> Any:
        file = stack.enter_context(storage.create(f"{self.folder}/{name}"))
        if self.compression == "gzip":
            return stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0))
        return file

    def _transform(self, batch: pa.RecordBatch, split: str, written: Written) -> pa.Array:
        stored = self._graph()({name: to_tensor(batch[name]) for name in batch.column_names})
        for key in self.status_keys:
            status = stored[key].numpy()
            written.labels[split, key, "missing"] += int((status == NO_LABEL).sum())
            written.labels[split, key, "unseen"] += int((status > LABELLED).sum())
        return records.encode(stored)

    def _keep_for_the_check(self, rows: pa.RecordBatch, encoded: pa.Array) -> None:
        with storage.create(f"{self.folder}/{CHECK_ROWS}") as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_batch(rows)
        storage.write_bytes(f"{self.folder}/{CHECK_RECORDS}", records.as_bytes(encoded).to_pybytes())
