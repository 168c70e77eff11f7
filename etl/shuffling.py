"""Plans the shuffle: which staged parts meet in memory, and in which shard they end up.

Each block takes parts from many staged files. Nothing is gathered by key, so memory stays that of one block on
every runner, and the shards do not depend on the number of workers.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from etl.staged import StagedFile

_BLOCK_BYTES = 12 * 2**20
_SHARD_BYTES = 64 * 2**20  # of staged fields; as records they take about twice that

Block = list[tuple[StagedFile, list[int]]]


@dataclasses.dataclass(frozen=True)
class ShardTask:
    """Writes, from these blocks, the shards with these numbers for each split that the blocks have rows of."""

    split: str
    numbers: range
    total: int
    blocks: list[Block]

    @property
    def key(self) -> str:
        return f"{self.split}-{self.numbers[0]:06}"


def plan_shards(staged: Sequence[StagedFile], shards: int | None) -> list[ShardTask]:
    tasks = []
    for split, of_split in itertools.groupby(staged, lambda file: file.split):
        files = list(of_split)
        size = sum(file.size for file in files)
        total = shards or _shard_count(size)
        parts = _mixed_parts(files)
        # With too few parts for each writer to see the whole input, one writer fills several shards.
        writers = max(min(total, len(parts) // min(len(files), 16), math.ceil(size / 2**22)), 1)
        for numbers, share in zip(np.array_split(range(total), writers), _cut(parts, writers), strict=True):
            blocks = [_by_file(block) for block in _cut(share, math.ceil(size / writers / _BLOCK_BYTES))]
            tasks.append(ShardTask(split, range(numbers[0], numbers[-1] + 1), total, blocks))
    return tasks


def _shard_count(size: int) -> int:
    """One for small data, then enough to keep several cores busy, then as many as the size calls for."""
    if size <= 8 * _SHARD_BYTES:
        return min(2 ** max(math.ceil(math.log2(size / _BLOCK_BYTES)), 0), 8)
    return math.ceil(size / _SHARD_BYTES / 4) * 4


def _mixed_parts(files: list[StagedFile]) -> list[tuple[StagedFile, int]]:
    """All parts, in an order in which every stretch draws evenly on all files."""
    rng = np.random.default_rng(0)
    parts = [(file, part) for file in files for part in range(file.parts)]
    turns = np.concatenate([(np.arange(file.parts) + rng.random(file.parts)) / file.parts for file in files])
    return [parts[index] for index in np.argsort(turns)]


def _cut(parts: list[tuple[StagedFile, int]], count: int) -> list[list[tuple[StagedFile, int]]]:
    count = min(count, len(parts))
    return [parts[len(parts) * index // count : len(parts) * (index + 1) // count] for index in range(count)]


def _by_file(parts: list[tuple[StagedFile, int]]) -> Block:
    block: dict[StagedFile, list[int]] = {}
    for file, part in parts:
        block.setdefault(file, []).append(part)
    return list(block.items())
