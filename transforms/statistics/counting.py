"""Counts texts exactly. Past a few megabytes the counts go to disk, so that memory does not follow their number."""

import dataclasses
import math
import uuid
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fullpass_common.files import storage
from transforms import limits

_HELD_BYTES = 12 * 2**20
_RANKED_BYTES = 48 * 2**20
_PARTS = 256


class TooMuchTextError(Exception):
    """The texts to be kept pass the limit on vocabularies."""


@dataclasses.dataclass(frozen=True)
class Ranking:
    counts: dict[str, int]
    """The texts that were kept: most frequent first, ties by value."""
    distinct: int
    present: int
    missing: int


@dataclasses.dataclass(frozen=True)
class Counts:
    """How often each text occurs, as Arrow tables that are added up only once there is enough to gain."""

    tables: tuple[Any, ...]
    files: tuple[tuple[str, int], ...] = ()
    """Tables on disk, with their sizes. A text is in the same part of each, so a part can be added up alone."""

    @classmethod
    def of(cls, texts: np.ndarray, counts: np.ndarray) -> "Counts":
        import pyarrow as pa

        return cls((pa.table({"text": pa.array(texts, pa.large_binary()), "count": pa.array(counts, pa.int64())}),))

    @classmethod
    def merge(cls, parts: Sequence["Counts"]) -> "Counts":
        tables = tuple(table for part in parts for table in part.tables)
        sizes = [len(table) for table in tables]
        is_due = sum(sizes) > 4 * max(sizes, default=0) or len(sizes) > 64
        return cls((_added_up(tables),) if is_due else tables, tuple(file for part in parts for file in part.files))

    def spilled(self, folder: str) -> "Counts":
        """The same counts, of which few are in memory."""
        import pyarrow as pa

        if sum(table.nbytes for table in self.tables) <= _HELD_BYTES:
            return self
        table = _added_up(self.tables)
        if table.nbytes <= _HELD_BYTES / 2:
            return Counts((table,), self.files)
        path = f"{storage.make_folder(folder)}/{uuid.uuid4().hex}.arrow"
        with storage.create(path) as file, pa.ipc.new_file(file, table.schema) as writer:
            for part in _in_parts(table):
                writer.write_batch(part)
        return Counts((), (*self.files, (path, table.nbytes)))

    def ranked(self, limit: int | None = None, min_count: int = 1) -> Ranking:
        import pyarrow as pa
        import pyarrow.compute as pc

        best: list[Any] = []
        distinct = present = total = 0
        for table in self._totals():
            filled = table.filter((pc.field("text") != b"") & (pc.field("count") > 0))
            distinct += len(filled)
            present += pc.sum(filled["count"], min_count=0).as_py()
            total += pc.sum(table["count"], min_count=0).as_py()
            filled = filled.filter(pc.field("count") >= min_count) if limit != 0 else filled[:0]
            if best and limit and len(best[0]) == limit:
                (last,) = best[0][-1:].to_pylist()
                is_tied = (pc.field("count") == last["count"]) & (pc.field("text") < last["text"])
                filled = filled.filter((pc.field("count") > last["count"]) | is_tied)
            joined = pa.concat_tables([*best, filled])
            best = [joined.take(pc.sort_indices(joined, [("count", "descending"), ("text", "ascending")])[:limit])]
            if best[0]["text"].nbytes - 8 * len(best[0]) > limits.VOCABULARY_BYTES:
                raise TooMuchTextError
        counts = dict(zip(best[0]["text"].cast("large_string").to_pylist(), best[0]["count"].to_pylist(), strict=True))
        return Ranking(counts, distinct, present, total - present)

    def _totals(self) -> Iterator[Any]:
        """Tables that have no text in common."""
        import pyarrow as pa

        if not self.files:
            yield _added_up(self.tables)
            return
        held = _in_parts(_added_up(self.tables)) if self.tables else []
        rounds = min(math.ceil(sum(size for _, size in self.files) / _RANKED_BYTES), _PARTS)
        for parts in np.array_split(range(_PARTS), rounds):
            batches = held[parts[0] : parts[-1] + 1]
            for path, _ in self.files:
                with storage.open_file(path) as file:
                    batches += map(pa.ipc.open_file(file).get_batch, parts)
            yield _added_up([pa.Table.from_batches(batches)])


def _added_up(tables: Sequence[Any]) -> Any:
    import pyarrow as pa

    totals = pa.concat_tables(tables).group_by("text", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"text": totals["text"], "count": totals["count_sum"]})


def _in_parts(table: Any) -> list[Any]:
    import pyarrow as pa

    rows = pa.record_batch({name: table[name].combine_chunks() for name in table.column_names})
    parts = np.fromiter(map(zlib.crc32, rows["text"].to_numpy(zero_copy_only=False)), np.uint32, len(rows)) % _PARTS
    rows, sizes = rows.take(np.argsort(parts.astype(np.uint8), kind="stable")), np.bincount(parts, minlength=_PARTS)
    return [rows.slice(end - size, size) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]
