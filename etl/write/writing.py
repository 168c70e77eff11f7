"""Applies the saved graph to shuffled blocks of rows, and writes the shards."""

import collections
import contextlib
import dataclasses
import functools
import gzip
import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from etl.staging.shuffling import ShardTask
from etl.write.blocks import RowBlock, WindowBlock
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
        written = Written()
        with contextlib.ExitStack() as stack:
            files: dict[str, IO[bytes]] = {}
            writers: dict[str, IO[bytes]] = {}
            for block, examples, pieces in self._shuffled(task, written):
                stop_if_asked()
                stored = block.stored(examples)
                records = Records(packed := self.maker.packed(stored))
                if written.check is None:
                    written.check = f"{self.scratch}/{SPLITS.index(task.split)}-{task.key}"
                    _keep_for_the_check(written.check, packed, *block.for_the_check(examples))
                for split, name, piece in pieces:
                    if name not in files:
                        files[name] = stack.enter_context(storage.create(f"{self.folder}/{name}"))
                        writers[name] = self._writer(files[name], written.checksums.setdefault(name, Checksum()), stack)
                    for content in records.between(piece.start, piece.stop):
                        writers[name].write(content)
                        written.sizes[split] += len(content)
                    if not storage.is_url(self.folder):
                        write_behind(files[name])
                    written.examples[split, name] += piece.stop - piece.start
                    self._count_labels(stored, piece, split, written)
        return written

    def _shuffled(
        self, task: ShardTask, written: Written
    ) -> Iterator[tuple[RowBlock | WindowBlock, np.ndarray, list[tuple[str, str, slice]]]]:
        """Batches of a block's examples in random order, each with the split and the shard of each piece of it."""
        rng = np.random.default_rng(zlib.crc32(task.key.encode()))
        step, suffix = at_a_time(self.maker.layout()), ".gz" * (self.maker.job.output.compression == "gzip")
        shards = [
            (split, f"{split}-{n:05}-of-{task.total:05}.tfrecord{suffix}") for split in SPLITS for n in task.numbers
        ]
        for parts in task.blocks:
            block = self.maker.block(parts, functools.partial(self._profile, written))
            written.windowed += block.windowed
            for index, split in enumerate(SPLITS):
                hashes = block.row_hashes[block.row_splits == index]
                written.add_sample(split, RowSample.of(hashes, self.sample_limit))
            orders = (rng.permutation(np.flatnonzero(block.splits == index)) for index in range(len(SPLITS)))
            shares = [share for order in orders for share in np.array_split(order, len(task.numbers))]
            examples, bounds = np.concatenate(shares), np.cumsum([0, *map(len, shares)])
            for start in range(0, len(examples), step):
                pieces = itertools.starmap(slice, itertools.pairwise(np.clip(bounds - start, 0, step).tolist()))
                filled = [
                    (*shard, piece) for shard, piece in zip(shards, pieces, strict=True) if piece.stop > piece.start
                ]
                yield block, examples[start : start + step], filled
            advance(len(parts))

    def _profile(self, written: Written, batch: Transformed) -> dict[str, Any]:
        measures = self.profiler.measures(batch.fields, batch.stored)
        for index in np.flatnonzero(np.bincount(batch.splits + 1)[1:]):
            found = self.profiler.profiles(measures, batch.splits == index)
            written.add_profiles(SPLITS[index], found)
        return {}

    def _writer(self, file: IO[bytes], checksum: Checksum, stack: contextlib.ExitStack) -> Any:
        tee = Tee(checksum.add, file.write)
        if self.maker.job.output.compression == "gzip":
            return stack.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=tee, mtime=0))
        return tee

    def _count_labels(self, stored: dict[str, Tensor], piece: slice, split: str, written: Written) -> None:
        for name, head in self.maker.job.heads.items():
            status = stored[head.status_key][piece]
            status = np.asarray(status.values if isinstance(status, tf.RaggedTensor) else status)
            status = status[stored[WINDOW_MASK][piece] > 0] if WINDOW_MASK in stored and head.is_per_step else status
            written.labels[split, name, "present"] += int((status != NO_LABEL).sum())
            written.labels[split, name, "missing"] += int((status == NO_LABEL).sum())
            written.labels[split, name, "unseen"] += int((status > LABELLED).sum())


def _keep_for_the_check(path: str, stored: dict[str, Tensor], chosen: np.ndarray, rows: pa.RecordBatch) -> None:
    with storage.create(f"{path}.arrow") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_batch(rows)
    records = Records({key: _gathered(values, chosen) for key, values in stored.items()})
    storage.write_bytes(f"{path}.tfrecord", b"".join(records.between(0, len(chosen))))


def _gathered(values: Tensor, rows: np.ndarray) -> Tensor:
    return tf.gather(values, rows) if isinstance(values, tf.RaggedTensor) else np.asarray(values)[rows]
