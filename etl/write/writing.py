"""Applies the saved graph to shuffled blocks of rows, and writes the shards."""

import collections
import contextlib
import dataclasses
import functools
import gzip
import itertools
import zlib
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from etl.staging.files import write_arrow_file
from etl.staging.shuffling import Part, ShardTask
from etl.write.blocks import Block
from etl.write.examples import ExampleMaker, Transformed, at_a_time
from etl.write.records import Records
from fullpass_common.files import storage
from fullpass_common.files.checksums import Checksum, Tee
from fullpass_common.files.syncing import write_behind
from fullpass_common.terminal.progress import advance
from runners.stopping import stop_if_asked
from transforms.features.base import WINDOW_MASK
from transforms.heads.scores import LABELLED, NO_LABEL
from transforms.job.sections import SPLITS
from transforms.lazy import Tensor, tf
from transforms.statistics.profiles import Profiler, Profiles, added
from transforms.statistics.row_samples import RowSample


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
    profiles: dict[str, Profiles] = dataclasses.field(default_factory=dict)
    """By split."""
    row_samples: dict[str, RowSample] = dataclasses.field(default_factory=dict)
    """By split."""
    windowed: int = 0
    check: str | None = None
    """With `.arrow` and `.tfrecord` after it: a few of its examples, as rows and as records."""
    tasks: int = 1

    @classmethod
    def merge(cls, parts: Iterable["Written"]) -> "Written":
        whole = cls(tasks=0)
        for part in parts:
            whole.examples.update(part.examples)
            whole.sizes.update(part.sizes)
            whole.labels.update(part.labels)
            whole.checksums |= part.checksums
            for split, profiles in part.profiles.items():
                whole.add_profiles(split, profiles)
            for split, sample in part.row_samples.items():
                whole.add_sample(split, sample)
            whole.windowed += part.windowed
            whole.check = min(filter(None, (whole.check, part.check)), default=None)
            whole.tasks += part.tasks
        return whole

    def add_profiles(self, split: str, profiles: Profiles) -> None:
        self.profiles[split] = added([self.profiles.get(split, {}), profiles])

    def add_sample(self, split: str, sample: RowSample) -> None:
        self.row_samples[split] = (
            RowSample.merge([self.row_samples[split], sample]) if split in self.row_samples else sample
        )


@dataclasses.dataclass(frozen=True)
class ShardWriter:
    maker: ExampleMaker
    profiler: Profiler
    folder: str
    scratch: str
    sample_limit: int

    def write(self, task: ShardTask) -> Written:
        written, rng = Written(), np.random.default_rng(zlib.crc32(task.key.encode()))
        with _Shards(self.folder, self.maker.job.output.compression, task, written) as shards:
            for parts in task.blocks:
                # In a call of its own, so that a block is gone before the next is loaded.
                self._write_block(parts, rng, shards, written)
                advance(len(parts))
        return written

    def _write_block(self, parts: list[Part], rng: np.random.Generator, shards: "_Shards", written: Written) -> None:
        """Its examples go in random order, and each shard of a split gets an equal share."""
        block = self.maker.block(parts, functools.partial(self._profile, written))
        written.windowed += block.windowed
        for index, split in enumerate(SPLITS):
            written.add_sample(split, RowSample.of(block.row_hashes[block.row_splits == index], self.sample_limit))
        orders = (rng.permutation(np.flatnonzero(block.splits == index)) for index in range(len(SPLITS)))
        shares = [share for order in orders for share in np.array_split(order, len(shards.task.numbers))]
        examples, bounds = np.concatenate(shares), np.cumsum([0, *map(len, shares)])
        for start in range(0, len(examples), step := at_a_time(self.maker.layout())):
            stop_if_asked()
            self._write_batch(block, examples[start : start + step], np.clip(bounds - start, 0, step), shards, written)

    def _write_batch(
        self,
        block: Block,
        examples: np.ndarray,
        bounds: np.ndarray,
        shards: "_Shards",
        written: Written,
    ) -> None:
        """`bounds` cut the examples into a piece for each shard."""
        records = Records(packed := self.maker.packed(stored := block.stored(examples)))
        if written.check is None:
            written.check = f"{self.scratch}/{SPLITS.index(shards.task.split)}-{shards.task.key}"
            _keep_for_the_check(written.check, packed, *block.for_the_check(examples))
        for (split, name), (start, stop) in zip(shards.names, itertools.pairwise(bounds.tolist()), strict=True):
            if stop > start:
                written.sizes[split] += shards.append(name, records.between(start, stop))
                written.examples[split, name] += stop - start
                self._count_labels(stored, slice(start, stop), split, written)

    def _profile(self, written: Written, batch: Transformed) -> dict[str, Any]:
        measures = self.profiler.measures(batch.fields, batch.stored)
        for index in np.flatnonzero(np.bincount(batch.splits + 1)[1:]):
            found = self.profiler.profiles(measures, batch.splits == index)
            written.add_profiles(SPLITS[index], found)
        return {}

    def _count_labels(self, stored: dict[str, Tensor], piece: slice, split: str, written: Written) -> None:
        for name, head in self.maker.job.heads.items():
            status = stored[head.status_key][piece]
            status = np.asarray(status.values if isinstance(status, tf.RaggedTensor) else status)
            status = status[stored[WINDOW_MASK][piece] > 0] if WINDOW_MASK in stored and head.is_per_step else status
            written.labels[split, name, "present"] += int((status != NO_LABEL).sum())
            written.labels[split, name, "missing"] += int((status == NO_LABEL).sum())
            written.labels[split, name, "unseen"] += int((status > LABELLED).sum())


class _Shards(contextlib.ExitStack):
    """The files of a task. Each is made when it gets its first record."""

    def __init__(self, folder: str, compression: str | None, task: ShardTask, written: Written) -> None:
        super().__init__()
        self.task, self._folder, self._checksums = task, folder, written.checksums
        ending = f"of-{task.total:05}.tfrecord" + ".gz" * (compression == "gzip")
        self.names = [(split, f"{split}-{number:05}-{ending}") for split in SPLITS for number in task.numbers]
        self._open: dict[str, tuple[IO[bytes], Any]] = {}

    def append(self, name: str, contents: Iterable[memoryview]) -> int:
        """Returns their size."""
        file, writer = self._open.get(name) or self._open.setdefault(name, self._created(name))
        size = sum(map(writer.write, contents))
        if not storage.is_url(self._folder):
            write_behind(file)
        return size

    def _created(self, name: str) -> tuple[IO[bytes], Any]:
        file = self.enter_context(storage.create(f"{self._folder}/{name}"))
        tee = Tee(self._checksums.setdefault(name, Checksum()).add, file.write)
        if name.endswith(".gz"):
            return file, self.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=tee, mtime=0))
        return file, tee


def _keep_for_the_check(path: str, stored: dict[str, Tensor], chosen: np.ndarray, rows: pa.RecordBatch) -> None:
    write_arrow_file(f"{path}.arrow", rows)
    records = Records({key: _gathered(values, chosen) for key, values in stored.items()})
    storage.write_bytes(f"{path}.tfrecord", b"".join(records.between(0, len(chosen))))


def _gathered(values: Tensor, rows: np.ndarray) -> Tensor:
    return tf.gather(values, rows) if isinstance(values, tf.RaggedTensor) else np.asarray(values)[rows]
