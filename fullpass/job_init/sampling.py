"""Draws rows from across a source, in bounded time and memory."""

import collections
import contextlib
import dataclasses
import itertools
import random
import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import WrongTypeError, simplified
from etl.columns.names import MissingColumnError
from etl.columns.nested import single_values
from etl.files.listing import InputFile
from etl.files.path_fields import fields_in_path
from etl.formats.base import Request, Rows, evenly
from etl.read.reading import Reading
from fullpass_common.errors import DataError

MOST_ROWS = 30_000
_MOST_BYTES = 2**26
_SECONDS = 20.0
BYTES_READ = 2**25
"""About as many are read of files in which a reader can seek, and a smaller source is read whole."""
_BATCHES_OF_A_FILE = 512
_FILES = 400
_FEW_CLASSES = 32


@dataclasses.dataclass(frozen=True)
class Piece:
    """Rows of one file, in their order."""

    file: InputFile
    rows: Rows
    draws: np.ndarray
    """For each row, a number from 0 to 1. The sample is the rows with the lowest."""

    def up_to(self, bar: float) -> "Piece":
        kept = np.flatnonzero(self.draws <= bar)
        columns = {name: _taken(column, kept) for name, column in self.rows.columns.items()}
        return Piece(self.file, Rows(columns, self.rows.row_numbers[kept]), self.draws[kept])

    @property
    def size(self) -> int:
        return sum(column.nbytes for column in self.rows.columns.values())


@dataclasses.dataclass
class Sample:
    pieces: list[Piece] = dataclasses.field(default_factory=list)
    rows_read: int = 0
    faults: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """Why rows were read and could not be sampled."""
    cut_short: InputFile | None = None
    """A file whose end there was no time to reach."""

    def __len__(self) -> int:
        return sum(len(piece.rows) for piece in self.pieces)


def draw_sample(files: list[InputFile], request: Request, labels: list[str]) -> Sample:
    """The same for the same files, unless time runs out. It has each value of a label that has few."""
    sample, generator, deadline = Sample(), np.random.default_rng(0), time.monotonic() + _SECONDS
    chosen = _chosen_files(files, request, labels)
    classes: dict[str, set[pa.Scalar]] = {request.column_of(request.fields[label]): set() for label in labels}
    spans = max(BYTES_READ // request.batch_bytes // len(chosen), 4)
    bar, held_rows, held_bytes = 1.0, 0, 0
    for number, file in enumerate(chosen):
        if (left := deadline - time.monotonic()) < 0 and sample.pieces:
            break
        for rows in _rows_of(file, request, spans, left / min(len(chosen) - number, 8), sample):
            draws = generator.random(len(rows))
            for name, seen in classes.items():
                draws[_first_of_new_values(rows.columns[name], seen)] = 0
            draws[list(rows.faults)] = np.inf
            sample.rows_read += len(rows)
            sample.faults.update(fault.reason for fault in rows.faults.values())
            if len((piece := Piece(file, rows, draws).up_to(bar)).rows):
                sample.pieces.append(piece)
                held_rows, held_bytes = held_rows + len(piece.rows), held_bytes + piece.size
            if held_rows > MOST_ROWS or held_bytes > _MOST_BYTES:
                bar = float(np.quantile(np.concatenate([piece.draws for piece in sample.pieces]), 0.7))
                sample.pieces = [kept for piece in sample.pieces if len((kept := piece.up_to(bar)).rows)]
                held_rows, held_bytes = len(sample), sum(piece.size for piece in sample.pieces)
    order = {file.path: index for index, file in enumerate(files)}
    sample.pieces.sort(key=lambda piece: order[piece.file.path])
    return sample


def _chosen_files(files: list[InputFile], request: Request, labels: list[str]) -> list[InputFile]:
    """One for each label that paths give, and then others, in an order that may be cut short anywhere."""
    shuffled = random.Random(0).sample(files, len(files))
    pattern, in_path = request.source.pattern or "", [label for label in labels if label in request.path_fields]
    by_label = {tuple(map(fields_in_path(pattern, file.path).get, in_path)): file for file in shuffled if in_path}
    first = [files[0], files[-1], *evenly(list(by_label.values()), _FILES // 2)]
    return list({file.path: file for file in [*first, *shuffled[:_FILES]]}.values())[:_FILES]


def _rows_of(file: InputFile, request: Request, spans: int, seconds: float, sample: Sample) -> Iterator[Rows]:
    try:
        converter = Reading(request, {}).open(file)
        parts = converter.reader.sampled_spans(spans)
        for span in parts:
            most = None if span is None else _BATCHES_OF_A_FILE // len(parts)  # a row group may be of any size
            deadline = time.monotonic() + seconds / len(parts)
            with contextlib.closing(converter.batches(span)) as batches:
                for number, rows in enumerate(itertools.islice(batches, most)):
                    yield rows
                    if number and time.monotonic() > deadline:
                        sample.cut_short = file if span is None else sample.cut_short
                        break
    except MissingColumnError as error:
        raise DataError(f"{error}\nThe first file has it. Give init only files with the same columns.") from None


def _first_of_new_values(column: pa.Array, seen: set[pa.Scalar]) -> list[int]:
    """Adds them to `seen`, until that has so many that one more would not change the head."""
    with contextlib.suppress(WrongTypeError, pa.ArrowException):
        if len(seen) <= _FEW_CLASSES:
            values = simplified(single_values(column)[0])[0]
            new = [value for value in values.unique().drop_null()[: 2 * _FEW_CLASSES] if value not in seen]
            seen.update(new)
            rows = [pc.index(values, value).as_py() for value in new] if len(seen) <= _FEW_CLASSES else []
            return [row for row in rows if row >= 0]
    return []


def _taken(column: pa.Array, rows: np.ndarray) -> pa.Array:
    """A copy, which does not keep the whole batch in memory."""
    taken = column.take(rows)
    return taken.dictionary_decode() if pa.types.is_dictionary(taken.type) else taken
