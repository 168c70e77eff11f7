"""Stages chunks as files, and puts together what is known of all staged rows."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.read.chunks import Chunk, ChunkHeader, ReadReport
from etl.read.ledger import write_lines
from etl.read.reading import Reading
from etl.staging import borders, sorting
from etl.staging.files import StagedFile, shuffled, write_staged
from etl.staging.repeats import Variety
from etl.staging.row_keys import CONTENT, COPIED, INPUTS, KEPT, is_field
from etl.staging.splitting import POSITION, Splitter
from transforms.job.every import Every

_WINDOWS_IN_A_PART = 4


@dataclasses.dataclass
class StagedChunk:
    header: ChunkHeader
    rejected_file: str | None = None
    listed_file: str | None = None
    file: StagedFile | None = None
    counts_positions: bool = False
    """Whether its rows' positions are their numbers, which its task has counted from 0."""
    part_keys: list[sorting.Key] = dataclasses.field(default_factory=list)
    filled_fields: set[str] = dataclasses.field(default_factory=set)
    order_sketch: borders.Sketch | None = None
    wide_fields: set[str] = dataclasses.field(default_factory=set)
    """Those that are no arrays of whole numbers from 0 to 255."""


@dataclasses.dataclass(frozen=True)
class Inventory:
    """Of any number of staged chunks."""

    chunks: list[StagedChunk]
    variety: Variety = dataclasses.field(default_factory=Variety)

    @classmethod
    def merge(cls, given: Iterable["Inventory"]) -> "Inventory":
        parts = list(given)
        return cls([chunk for part in parts for chunk in part.chunks], Variety.merge([part.variety for part in parts]))


@dataclasses.dataclass(frozen=True)
class Staged:
    """All rows of a source, as references to their files. Each stage up to the split returns it with more known."""

    reading: Reading
    report: ReadReport
    files: list[StagedFile]
    rejected_files: list[str]
    listed_files: list[str]
    """These two by their names in the run's folder."""
    filled_fields: frozenset[str]
    """Those with a value in some training row."""
    known: frozenset[str]
    """The paths of the staged files whose rows an earlier run has analyzed."""
    part_keys: dict[str, list[sorting.Key]]
    """Until the rows are sorted."""
    order_sketches: list[borders.Sketch]
    """Until they are split."""
    wide_fields: frozenset[str] = frozenset()
    spreads_repeats: bool = False
    """Whether some equal rows are taken for separate events, and so may be in different splits."""
    splitter: Splitter = Splitter(("train",), ())  # noqa: RUF009
    every: Every = Every()  # noqa: RUF009
    blanks: int = 0
    """The rows among them that stand for steps without one."""

    @property
    def training(self) -> list[StagedFile]:
        return [file for file in self.files if file.split == "train"]

    @property
    def byte_fields(self) -> set[str]:
        """The arrays whose every value, in all splits, is a whole number from 0 to 255."""
        return set() if self.blanks else self.reading.fields.keys() - self.wide_fields - self.reading.derived

    @classmethod
    def of(cls, reading: Reading, report: ReadReport, chunks: list[StagedChunk]) -> "Staged":
        """`chunks` are in the order of the source."""
        return cls(
            reading,
            report,
            _with_offsets([chunk for chunk in chunks if not chunk.header.source]),
            rejected_files=[chunk.rejected_file for chunk in chunks if chunk.rejected_file],
            listed_files=[chunk.listed_file for chunk in chunks if chunk.listed_file],
            filled_fields=frozenset(name for chunk in chunks for name in chunk.filled_fields),
            known=frozenset(chunk.file.path for chunk in chunks if chunk.file and chunk.header.is_known),
            part_keys={chunk.file.path: chunk.part_keys for chunk in chunks if chunk.file and chunk.part_keys},
            order_sketches=[chunk.order_sketch for chunk in chunks if chunk.order_sketch],
            wide_fields=frozenset(name for chunk in chunks for name in chunk.wide_fields),
        )


def stage_chunk(chunk: Chunk, staging_folder: str, run_folder: str, stride: int = 0) -> Inventory:
    """Its files are named after it, so a chunk that a runner stages twice is there once. `stride` is the windows'."""
    name, keys, variety = chunk.header.name, chunk.keys, Variety()
    staged = StagedChunk(chunk.header, counts_positions=keys.splits_in_order)
    staged.rejected_file = write_lines(chunk.rejected, run_folder, f"rejected-{name}.jsonl")
    staged.listed_file = write_lines(chunk.listed, run_folder, f"listed-{name}.jsonl")
    if (rows := chunk.rows) is None:
        return Inventory([staged])
    kept = rows.filter(rows[KEPT]) if keys.needs_sorting else rows
    staged.wide_fields = {name for name in filter(is_field, kept.column_names) if not _holds_bytes(kept[name])}
    if chunk.split == "train" and len(kept):
        staged.filled_fields = {name for name in filter(is_field, kept.column_names) if _has_a_value(kept[name])}
        if POSITION in keys.fields and pa.types.is_floating(kept[POSITION].type):
            staged.order_sketch = borders.sketch(kept[POSITION].to_numpy())
        if keys.splits_by_content:
            variety = Variety.of(kept[CONTENT].to_numpy(), kept[INPUTS].to_numpy())
    rows = rows.drop_columns([INPUTS, *(column for column in rows.column_names if column.startswith(COPIED))])
    if keys.needs_sorting:
        rows = sorting.in_order(rows)
    elif not keys.is_windowed:
        rows = shuffled(rows, name)
    # The rows that a part's last window takes from the next are transformed twice.
    fewest_rows = 1 if keys.needs_sorting else max(_WINDOWS_IN_A_PART * stride, 1)
    staged.file = write_staged(f"{staging_folder}/{name}.arrow", chunk.split, rows, fewest_rows)
    staged.part_keys = sorting.part_keys(rows, staged.file) if keys.needs_sorting else []
    return Inventory([staged], variety)


def _holds_bytes(column: pa.Array) -> bool:
    if not pa.types.is_nested(column.type):
        return False
    values = column.flatten().to_numpy()
    with np.errstate(invalid="ignore"):
        return all(np.array_equal(some, some.astype(np.uint8)) for some in (values[:256], values))


def _has_a_value(column: pa.Array) -> bool:
    values = column.flatten() if pa.types.is_nested(column.type) else column
    if pa.types.is_floating(values.type):
        return bool(pc.any(pc.is_finite(values[:64])).as_py() or pc.any(pc.is_finite(values)).as_py())
    return bool(pc.max(pc.binary_length(values[:64])).as_py() or pc.max(pc.binary_length(values)).as_py())


def _with_offsets(chunks: list[StagedChunk]) -> list[StagedFile]:
    """A task learns only now how many rows came before it, in its file and in the source."""
    files, kept = [], 0
    read: collections.Counter[int] = collections.Counter()
    for task, grouped in itertools.groupby(chunks, lambda chunk: chunk.header.task):
        of_task = list(grouped)
        offsets: dict[str, Any] = {
            "position_offset": kept * of_task[0].counts_positions,
            "step_offset": read[task.group],
        }
        files += [dataclasses.replace(chunk.file, **offsets) for chunk in of_task if chunk.file]
        read[task.group] += sum(chunk.header.report.rows_read for chunk in of_task)
        kept += sum(chunk.header.report.rows_kept for chunk in of_task)
    return files
