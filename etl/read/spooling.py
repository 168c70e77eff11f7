"""Puts the rows that a PTransform gives into Arrow files, from which they are read and checked like any file's."""

import dataclasses
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.structs import paths_in
from etl.files.listing import InputFile
from etl.formats.beam import name_of_rows
from etl.read.in_memory import column_of_cells
from etl.staging.files import write_arrow_file
from fullpass_common.errors import DataError, JobError, listed, quoted
from transforms.job.sections import SPLITS, Source

SPLIT_COLUMN = "fullpass_split"
"""Where a source gives files by split, this column says which split's files a row is from."""

_FILE_BYTES = 8 * 2**20
_FIRST_ROWS = 64


@dataclasses.dataclass(frozen=True)
class SpooledFile:
    path: str
    size: int
    split: str
    columns: list[str]


def as_row(element: Any, source: Source) -> dict[str, Any]:
    """A copy, since a connector may use its dict again."""
    if isinstance(element, Mapping):
        return dict(element)
    if hasattr(element, "_asdict"):
        return element._asdict()
    cure = "Give a dict for each row, or Arrow record batches"
    raise JobError(f"{name_of_rows(source)} gave a {type(element).__name__}. {cure}.")


def batch_of_rows(rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {str(name): column_of_cells([row.get(name) for row in rows]) for name in names}
    return pa.record_batch(columns or {"": pa.nulls(len(rows))})  # a batch with no column has no rows


def column_names(rows: pa.RecordBatch) -> list[str]:
    """With those of nested keys."""
    return [name for name, _ in paths_in(rows.schema) if name]


def as_source(spooled: Iterable[SpooledFile], source: Source, home: str) -> tuple[list[InputFile], Source]:
    """The files to read, and the source with the names of all columns in them. Paths in cells start at `home`."""
    # The shapes of tensors are taken from the first file, so it should have every key, and many rows.
    ordered = sorted(spooled, key=lambda file: (SPLITS.index(file.split), -len(file.columns), -file.size, file.path))
    if not ordered:
        raise DataError(f"{name_of_rows(source)} gave no rows. Check its query, its pattern or its filter.")
    columns = list(dict.fromkeys(name for file in ordered for name in file.columns))
    files = [InputFile(file.path, file.size, file.split, working_directory=home) for file in ordered]
    return files, source.model_copy(update={"format": "beam", "columns": columns})


class Spooler:
    """Gathers the rows and record batches of one bundle into files."""

    def __init__(self, source: Source, folder: str) -> None:
        self._source, self._folder = source, folder
        self._rows: list[Mapping[str, Any]] = []
        self._rows_at_a_time = _FIRST_ROWS
        self._batches: list[pa.RecordBatch] = []
        self._held = 0

    def add(self, element: Any) -> list[SpooledFile]:
        """Returns the files that are now written."""
        if isinstance(element, pa.RecordBatch | pa.Table):
            return [file for batch in pa.table(element).to_batches() for file in self._add_batch(batch)]
        self._rows.append(as_row(element, self._source))
        return self._add_rows() if len(self._rows) > self._rows_at_a_time else []

    def flush(self) -> list[SpooledFile]:
        return self._add_rows() + self._write()

    def _add_rows(self) -> list[SpooledFile]:
        rows, self._rows = self._rows, []
        if not rows:
            return []
        batch = batch_of_rows(rows)
        self._rows_at_a_time = int(np.clip(_FILE_BYTES / 8 * len(rows) / max(batch.nbytes, 1), 1, 8192))
        return self._add_batch(batch)

    def _add_batch(self, batch: pa.RecordBatch) -> list[SpooledFile]:
        written = []
        step = max(_FILE_BYTES * len(batch) // max(batch.nbytes, 1), 1)
        for piece in (batch.slice(start, step) for start in range(0, len(batch), step)):
            self._batches.append(piece)
            self._held += piece.nbytes
            written += self._write() if self._held >= _FILE_BYTES else []
        return written

    def _write(self) -> list[SpooledFile]:
        by_schema: dict[pa.Schema, list[pa.RecordBatch]] = {}
        for batch in self._batches:
            by_schema.setdefault(batch.schema.remove_metadata(), []).append(batch)
        self._batches, self._held = [], 0
        parts = (part for batches in by_schema.values() for part in self._by_split(pa.concat_batches(batches)).items())
        return [self._write_file(rows, split) for split, rows in parts if len(rows)]

    def _by_split(self, rows: pa.RecordBatch) -> dict[str, pa.RecordBatch]:
        if (splits := list(self._source.paths_by_split())) == ["train"]:
            return {"train": rows}
        named = rows[SPLIT_COLUMN].cast(pa.string()) if SPLIT_COLUMN in rows.column_names else None
        if named is None or not set(named.unique().to_pylist()) <= set(splits):
            cause = f"source.path gives files by split, so each row needs one of {listed(splits)}"
            raise DataError(f"{cause} in the column {quoted(SPLIT_COLUMN)}. Pass that column on from ReadSource.")
        return {split: rows.filter(pc.equal(named, split)) for split in splits}

    def _write_file(self, rows: pa.RecordBatch, split: str) -> SpooledFile:
        path = f"{self._folder}/{uuid.uuid4().hex}.arrow"
        write_arrow_file(path, rows)
        return SpooledFile(path, rows.nbytes, split, column_names(rows))
