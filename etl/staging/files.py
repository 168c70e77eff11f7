"""Staged rows: checked fields in Arrow files, from which the later stages read.

A file is a row of parts, each a whole Arrow stream, so that one request to a store fetches a part. Its rows are in
random order, so that any choice of parts is a fair sample; or, for windows, in the order of their sequences.
"""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from etl.staging.row_keys import is_carried
from etl.staging.splitting import Splitter
from fullpass_common.files import storage
from transforms.job.sections import SPLITS
from transforms.ops.spelling import as_text

STAGED_BYTES = 12 * 2**20
_WRITTEN_AT_A_TIME = 2**20
_MAX_PARTS = 64
_MIN_PART_BYTES, _PART_BYTES_FOR_A_COLUMN = 2**17, 2**12


@dataclasses.dataclass(frozen=True)
class StagedFile:
    path: str
    split: str
    """The split that its source files were given for."""
    rows: int
    size: int
    part_rows: int
    columns: int
    bounds: tuple[int, ...] = dataclasses.field(compare=False, repr=False)
    """The byte at which each part begins, and the file's end."""
    position_offset: int = 0
    step_offset: int = 0
    """A task counts positions and steps from 0. These say what other tasks had counted before it."""

    @property
    def parts(self) -> int:
        return math.ceil(self.rows / self.part_rows)

    def load(self, parts: Iterable[int] | None = None, columns: Sequence[str] = ()) -> pa.Table:
        return pa.Table.from_batches(self.batches(parts, columns))

    def batches(self, parts: Iterable[int] | None = None, columns: Sequence[str] = ()) -> list[pa.RecordBatch]:
        """These parts or all, in these columns or all."""
        streams = self._streams(list(range(self.parts) if parts is None else parts))
        indices = list(map(pa.ipc.open_stream(streams[0]).schema.get_field_index, columns)) if columns else None
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=indices)
        return [pa.ipc.open_stream(part, options=options).read_next_batch() for part in streams]

    def _streams(self, parts: list[int]) -> list[pa.Buffer]:
        """Neighbours are fetched together."""
        runs = [[part for _, part in run] for _, run in itertools.groupby(enumerate(parts), lambda at: at[1] - at[0])]
        bounds, streams = self.bounds, []
        for run in runs:
            fetched = read_piece(self.path, first := bounds[run[0]], bounds[run[-1] + 1])
            streams += [fetched[bounds[part] - first : bounds[part + 1] - first] for part in run]
        return streams

    def splits(self, table: pa.Table | pa.RecordBatch, splitter: Splitter) -> np.ndarray:
        """For each row that was loaded, its index in `SPLITS`."""
        if self.split == "train":
            return splitter.assign(table, self.position_offset)
        return np.full(len(table), SPLITS.index(self.split), np.int8)


def widening(columns: int) -> float:
    """By how much batches of a wide table are larger, since each column of each batch has a fixed cost."""
    return min(max(columns / 100, 1), 2)


def fields_of(tables: Iterable[pa.Table]) -> pa.RecordBatch:
    carried = (table.select(list(filter(is_carried, table.column_names))) for table in tables)
    return joined([batch for table in carried for batch in table.to_batches()])


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """A column that is copied as it was given may be absent from some, or differ in type and then become text."""
    if any(batch.schema != batches[0].schema for batch in batches):
        batches = _with_one_schema(batches)
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def _with_one_schema(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    types: dict[str, set[pa.DataType]] = {}
    for field in (field for batch in batches for field in batch.schema):
        types.setdefault(field.name, set()).update({field.type} - {pa.null()})

    def column(batch: pa.RecordBatch, name: str) -> pa.Array:
        given = batch[name] if name in batch.column_names else pa.nulls(len(batch))
        if len(types[name]) > 1:
            return pa.array([None if cell is None else as_text(cell) for cell in given.to_pylist()], pa.string())
        return pa.nulls(len(batch), *types[name]) if given.type == pa.null() else given

    return [pa.record_batch({name: column(batch, name) for name in types}) for batch in batches]


def shuffled(rows: pa.RecordBatch, seed: str) -> pa.RecordBatch:
    return rows.take(np.random.default_rng(zlib.crc32(seed.encode())).permutation(len(rows)))


def write_staged(path: str, split: str, rows: pa.RecordBatch, fewest_rows: int = 1) -> StagedFile:
    """With parts of at least `fewest_rows`, where there are as many."""
    size = rows.nbytes
    parts = min(size // max(_MIN_PART_BYTES, _PART_BYTES_FOR_A_COLUMN * rows.num_columns), len(rows) // fewest_rows)
    part_rows = math.ceil(len(rows) / min(max(parts, 1), _MAX_PARTS))
    bounds = write_pieces(path, (rows.slice(start, part_rows) for start in range(0, len(rows), part_rows)))
    return StagedFile(path, split, len(rows), size, part_rows, rows.num_columns, bounds)


def write_pieces(path: str, batches: Iterable[pa.RecordBatch]) -> tuple[int, ...]:
    """Each as a stream of its own. Returns the byte at which each begins, and the file's end."""
    bounds = [0]
    with storage.create(path) as file:
        # Arrow would otherwise call into Python for each buffer of each column.
        buffered = pa.BufferedOutputStream(pa.PythonFile(file, "w"), _WRITTEN_AT_A_TIME)
        for batch in batches:
            with pa.ipc.new_stream(buffered, batch.schema) as writer:
                writer.write_batch(batch)
            bounds.append(buffered.tell())
        buffered.detach()
    return tuple(bounds)


def write_arrow_file(path: str, batch: pa.RecordBatch) -> None:
    with storage.create(path) as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def read_piece(path: str, start: int, stop: int) -> pa.Buffer:
    if storage.is_url(path):
        return pa.py_buffer(storage.read_range(path, start, stop))
    with pa.memory_map(path) as file:
        return file.read_buffer()[start:stop]
