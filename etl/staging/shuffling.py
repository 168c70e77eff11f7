"""Plans the shuffle: which staged parts meet in memory, and in which shard they end up.

Each block takes parts from many staged files. Nothing is gathered by key, so memory stays that of one block on
every runner, and the shards do not depend on the number of workers.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from etl.staging.files import StagedFile

_BLOCK_BYTES = 20 * 2**20
_ONE_SHARD_BYTES = 12 * 2**20
_WRITER_BYTES = 4 * 2**20  # less is not worth a task of its own
_SHARD_BYTES = 64 * 2**20  # of staged fields; as records, a table's take about twice that


@dataclasses.dataclass(frozen=True)
class Part:
    file: StagedFile
    index: int
    before: int = 0
    after: int = 0
    """For windows: the rows of its first sequence in earlier parts, and of its last in later ones."""
    following: tuple[tuple[StagedFile, int], ...] = ()
    """The later parts that its windows reach into."""
    windows: int = 0
    """Those of the sequences that begin in it."""

    @property
    def size(self) -> float:
        """The bytes that it brings into a block."""
        return sum(file.size / file.parts for file in [self.file, *(file for file, _ in self.following)])


@dataclasses.dataclass(frozen=True)
class ShardTask:
    """Writes, from these blocks, the shards with these numbers for each split that the blocks have rows of."""

    split: str
    numbers: range
    total: int
    blocks: list[list[Part]]

    @property
    def key(self) -> str:
        return f"{self.split}-{self.numbers[0]:06}"


def all_parts(staged: Sequence[StagedFile]) -> list[Part]:
    return [Part(file, index) for file in staged for index in range(file.parts)]


def plan_shards(parts: Sequence[Part], shards: int | None, growth: float = 1) -> list[ShardTask]:
    """`growth` is how many records a row ends up in."""
    tasks = []
    for split, of_split in itertools.groupby(parts, lambda part: part.file.split):
        mixed = _mixed(list(of_split))
        files = {part.file for part in mixed}
        size = sum(file.size for file in files) * growth
        total = shards or _shard_count(size)
        # With too few parts for each writer to see the whole input, one writer fills several shards.
        writers = max(min(total, len(mixed) // min(len(files), 16), math.ceil(size / _WRITER_BYTES)), 1)
        for numbers, share in zip(np.array_split(range(total), writers), _cut(mixed, writers), strict=True):
            blocks = _cut(share, math.ceil(sum(part.size for part in share) / _BLOCK_BYTES))
            tasks.append(ShardTask(split, range(numbers[0], numbers[-1] + 1), total, blocks))
    return tasks


def _shard_count(size: float) -> int:
    """One for small data, then enough to keep several cores busy, then as many as the size calls for."""
    if size <= 8 * _SHARD_BYTES:
        return min(2 ** max(math.ceil(math.log2(size / _ONE_SHARD_BYTES)), 0), 8)
    return math.ceil(size / _SHARD_BYTES / 4) * 4


def _mixed(parts: list[Part]) -> list[Part]:
    """The parts in an order in which every stretch draws evenly on all files."""
    rng = np.random.default_rng(0)
    counts = [len(list(of_file)) for _, of_file in itertools.groupby(parts, lambda part: part.file.path)]
    turns = np.concatenate([(rng.permutation(count) + rng.random(count)) / count for count in counts])
    return [parts[index] for index in np.argsort(turns)]


def _cut(parts: list[Part], count: int) -> list[list[Part]]:
    count = min(count, len(parts))
    return [parts[len(parts) * index // count : len(parts) * (index + 1) // count] for index in range(count)]
