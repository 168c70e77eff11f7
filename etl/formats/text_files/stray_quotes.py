"""Finds a quote that opens a cell by mistake, and so makes one record of all rows up to the next such quote."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.formats.text_files.dialect import Dialect, cells_in
from etl.formats.text_files.records import TextRecords

_COMPARED_ROWS = 200
_NEARLY_ALL = 0.8
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")


def swallowing_record(records: TextRecords, dialect: Dialect) -> int | None:
    """The first record whose lines look like rows: in their number of cells, and in the columns that have a pattern."""
    broken = np.flatnonzero(np.diff(records.lines) > 1)
    if not len(broken):
        return None
    texts = records.as_array()
    lines = pc.split_pattern_regex(texts.take(broken).cast(pa.large_string()), r"[\r\n]+")
    owners, flat = pc.list_parent_indices(lines).to_numpy(), lines.flatten()
    if dialect.is_aligned:
        flat = pc.replace_substring_regex(pc.ascii_trim_whitespace(flat), r"[ \t]+", " ")
    is_filled = pc.binary_length(flat).to_numpy() > 0
    fits = is_filled & (pc.count_substring(flat, dialect.delimiter).to_numpy() == dialect.width - 1)
    filled, fitting = (np.bincount(owners, each, len(broken)) for each in (is_filled, fits))
    # Where line breaks in cells are usual, a few lines may fit by chance.
    are_usual = len(broken) > min(1 + len(records) / 20, 10)
    fewest = 4 if are_usual and dialect.width < 4 else 2
    if not len(suspects := np.flatnonzero((fitting >= fewest) & (2 * fitting > filled))):
        return None

    rows = (cells_in(text.decode(), dialect.delimiter) for text in texts[:_COMPARED_ROWS].to_pylist())
    patterns = _patterns([cells for cells in rows if len(cells) == dialect.width])
    if not patterns:
        # Only the number of cells tells then, and any line of prose has one cell, or two.
        if dialect.width == 1 and (are_usual or len(records) < 20):
            return None
        fewest = max(3, 10 // dialect.width) * (6 if are_usual else 1)
        suspects = np.flatnonzero((fitting >= fewest) & (fitting >= _NEARLY_ALL * filled))
    for suspect in suspects.tolist():
        own = flat.take(np.flatnonzero(fits & (owners == suspect))[:_COMPARED_ROWS]).to_pylist()
        alike = sum(_is_like_a_row(line.split(dialect.delimiter), patterns) for line in own)
        if alike >= fewest and 2 * alike > len(own):
            return int(broken[suspect])
    return None


def _shape(cell: str) -> str:
    return _NUMBER.sub("0", cell.strip())


def _patterns(rows: list[list[str]]) -> dict[int, set[str]]:
    """By column: the shapes of its cells, where they are numbers or dates, or few."""
    shapes = [{_shape(cell) for cell in column} for column in zip(*rows, strict=True)]
    return {
        index: found
        for index, found in enumerate(shapes)
        if 4 * len(found) <= len(rows) or not any(map(str.isalpha, "".join(found)))
    }


def _is_like_a_row(cells: list[str], patterns: dict[int, set[str]]) -> bool:
    matching = [_shape(cells[index]) in shapes for index, shapes in patterns.items() if '"' not in cells[index]]
    return sum(matching) >= _NEARLY_ALL * len(matching)
