"""Staged rows: checked fields in Arrow files, from which the later passes read.

The rows of a file are in random order and cut into parts, so any choice of parts is a fair sample of their files.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from etl.splitting import POSITION, Splitter
from transforms import storage
from transforms.sections import SPLITS

_MAX_PARTS = 64
_MIN_PART_BYTES = 2**17


@dataclasses.dataclass(frozen=True)
class StagedFile:
    path: str
    split: str
    """The split that its source files were given for."""
    rows: int
    size: int
    parts: int
    offset: int = 0
    """The rows of its source file that other tasks read before it."""

    def load(self, splitter: Splitter, parts: Iterable[int] | None = None) -> tuple[pa.Table, np.ndarray]:
        """The fields of these parts, or of all, and each row's index in `SPLITS`."""
        with storage.open_file(self.path) if storage.is_url(self.path) else pa.OSFile(self.path) as file:
            reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
            table = pa.Table.from_batches(map(reader.get_batch, range(self.parts) if parts is None else parts))
        if self.split == "train":
            splits = splitter.assign(table[POSITION].to_numpy(), self.offset)
        else:
            splits = np.full(len(table), SPLITS.index(self.split), np.int8)
        return table.drop_columns(POSITION), splits


def write_staged(path: str, split: str, batches: list[pa.RecordBatch]) -> StagedFile:
    rows = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    seed = zlib.crc32(path.rpartition("/")[2].encode())
    rows = rows.take(np.random.default_rng(seed).permutation(len(rows)))
    size = rows.nbytes
    part_rows = math.ceil(len(rows) / min(max(size // max(_MIN_PART_BYTES, 2**12 * rows.num_columns), 1), _MAX_PARTS))
    with storage.create(path) as file, pa.ipc.new_file(file, rows.schema) as writer:
        for start in range(0, len(rows), part_rows):
            writer.write_batch(rows.slice(start, part_rows))
    return StagedFile(path, split, len(rows), size, math.ceil(len(rows) / part_rows))
