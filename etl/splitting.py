"""Which split a row belongs to."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence

import google_crc32c
import numpy as np
import pyarrow as pa

from etl.cells.texts import tidy
from transforms.fields import Field
from transforms.job import Job
from transforms.sections import SPLITS

POSITION = "\0position"
"""The staged column that a row's split is drawn from. No field can have this name."""

_SKETCH_POINTS = 1024


def split_field(job: Job, fields: dict[str, Field]) -> dict[str, Field]:
    """The field that the split needs, if any, to be read beside the others."""
    if job.split.by:
        return {POSITION: Field(job.split.by, "text", ("split.by",))}
    if name := job.split.order_by:
        like = fields.get(name, Field(name, "number"))
        words = dict.fromkeys(job.source.missing, "") | like.words
        unit = like.time_unit or "s"
        return {
            POSITION: Field(
                name, "number", ("split.order_by",), words=words, time_format=like.time_format, time_unit=unit
            )
        }
    return {}


def row_positions(identity: str, first: int, count: int) -> np.ndarray:
    """Row numbers, counted from a start that the file's identity gives."""
    start = int.from_bytes(hashlib.blake2b(identity.encode(errors="surrogateescape"), digest_size=8).digest()) >> 1
    return np.arange(first, first + count, dtype=np.uint64) + np.uint64(start)


def group_positions(groups: pa.Array) -> np.ndarray:
    distinct = tidy(groups).dictionary_encode()
    names = distinct.dictionary.cast(pa.binary()).to_pylist()
    return np.fromiter(map(google_crc32c.value, names), np.uint64, len(names))[distinct.indices.to_numpy()]


def sketch(order: np.ndarray) -> np.ndarray:
    """Evenly spaced order statistics, each standing for as many rows as the others."""
    ordered = np.sort(order)
    points = min(len(ordered), _SKETCH_POINTS)
    return ordered[(2 * np.arange(points) + 1) * len(ordered) // (2 * points)]


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Divides the rows of the training files."""

    splits: tuple[str, ...]
    cuts: tuple[float, ...]
    """Where each split but the first begins: a share, or a value of `order_by`."""
    by_time: bool = False

    @classmethod
    def by_hash(cls, shares: dict[str, float]) -> "Splitter":
        return cls(tuple(shares), tuple(itertools.accumulate(shares.values()))[:-1])

    @classmethod
    def by_order(cls, shares: dict[str, float], sketches: Sequence[tuple[np.ndarray, int]]) -> "Splitter":
        """Cut at the times that come nearest to the shares. Rows with the same time stay together."""
        weights = np.concatenate([np.full(len(points), rows / len(points)) for points, rows in sketches])
        times, index = np.unique(np.concatenate([points for points, _ in sketches]), return_inverse=True)
        through = np.cumsum(np.bincount(index, weights)) / weights.sum()
        after = np.append(times[1:], np.inf)
        cuts = (float(after[np.abs(through - share).argmin()]) for share in cls.by_hash(shares).cuts)
        return cls(tuple(shares), tuple(cuts), by_time=True)

    def assign(self, positions: np.ndarray, offset: int) -> np.ndarray:
        """Each row's index in `SPLITS`. `offset` is the number of rows in the file before those counted here."""
        draws = positions if self.by_time else _uniform(positions + np.uint64(offset))
        return np.array([SPLITS.index(split) for split in self.splits], np.int8)[
            np.searchsorted(self.cuts, draws, "right")
        ]


def _uniform(keys: np.ndarray) -> np.ndarray:
    """SplitMix64, as a share. Stored splits depend on this function never changing."""
    mixed = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
