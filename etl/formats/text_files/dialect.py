"""Works out the delimiter of a table, and which of its first lines is the header."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from etl.columns.names import loose_name
from etl.formats.text_files.spacing import single_spaced
from transforms import limits
from transforms.job.sections import Source

DELIMITERS = (",", ";", "\t", "|")
_SAMPLED_ROWS = 200
MAX_TITLE_ROWS = 50


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    width: int
    """Cells in a row. Those beyond `names` are empty."""
    skip: int
    """Lines before the first row of data."""
    title_lines: int = 0
    has_header: bool = True
    is_aligned: bool = False
    """Whether any run of spaces and tabs is one delimiter."""


class _Reading(NamedTuple):
    names_found: int
    fitting_rows: int
    dialect: Dialect

    def fit(self) -> tuple[int, int, int]:
        return self.names_found, self.fitting_rows, self.dialect.width * self.dialect.has_header


@dataclasses.dataclass(frozen=True)
class _Row:
    cells: list[str]
    first_line: int
    last_line: int


def detect_dialect(head: str, source: Source, wanted: Sequence[str], labels: Sequence[str]) -> Dialect:
    """The reading of a file's first lines that fits the job best. `labels` are columns that the file may lack."""
    lines = list(io.StringIO(head, newline=""))
    skip = source.skip or 0
    delimiters: Sequence[str] = DELIMITERS
    if skip < len(lines) and (declared := re.fullmatch(r'"?sep=([^\r\n])"?\s*', lines[skip], re.IGNORECASE)):
        delimiters, skip = [declared[1]], skip + 1

    def reading(of_lines: list[str], delimiter: str) -> _Reading:
        rows = _parse(of_lines, skip, delimiter, source.comment)
        if source.columns:
            return _with_given_names(rows, delimiter, skip, source.columns, labels)
        return _with_header(rows, delimiter, skip, wanted, search=source.skip is None)

    delimiters = [source.delimiter] if source.delimiter else delimiters
    best = max((reading(lines, delimiter) for delimiter in delimiters), key=_Reading.fit)
    if delimiters not in (DELIMITERS, [" "]):
        return best.dialect
    squeezed = single_spaced(pa.array(lines, pa.string())).cast(pa.string()).to_pylist()
    aligned = reading(squeezed, " ")
    if delimiters == [" "]:
        # Two spaces in a row may also have an empty cell between them.
        has_runs = any(line.rstrip("\r\n") != other[:-1] for line, other in zip(lines, squeezed, strict=True))
        is_better = has_runs and aligned[:2] >= best[:2]
    else:
        # Texts have spaces too, so these count only where no other delimiter does.
        has_more_rows = aligned.names_found == best.names_found and aligned.fitting_rows > 2 * best.fitting_rows
        is_table = 2 * aligned.fitting_rows > min(sum(map(bool, map(str.strip, lines[skip:]))), _SAMPLED_ROWS)
        is_better = is_table and (aligned.names_found > best.names_found or has_more_rows)
    return dataclasses.replace(aligned.dialect, is_aligned=True) if is_better else best.dialect


def cells_in(record: str, delimiter: str) -> list[str]:
    rows = _parse(list(io.StringIO(record, newline="")), 0, delimiter, None)
    return rows[0].cells if rows else []


def header_among(rows: list[list[str]], wanted: Sequence[str]) -> int:
    """The first row with most of the wanted names, and else with the usual number of cells, half of them filled."""
    usual = _usual_width(rows)
    fits = [
        (_found(cells, wanted), len(cells) == usual, 2 * sum(map(bool, cells)) >= usual)
        for cells in rows[:MAX_TITLE_ROWS]
    ]
    return fits.index(max(fits))


def _found(cells: list[str], wanted: Sequence[str]) -> int:
    longest = 4 * max(map(len, wanted), default=0) + 64
    return len(set(map(loose_name, wanted)) & {loose_name(cell) for cell in set(cells) if len(cell) <= longest})


def _parse(lines: list[str], skip: int, delimiter: str, comment: str | None) -> list[_Row]:
    rows: list[_Row] = []
    line = skip
    while line < len(lines) and len(rows) < _SAMPLED_ROWS:
        if not lines[line].strip() or (comment and lines[line].startswith(comment)):
            line += 1
            continue
        reader = csv.reader(
            itertools.islice(lines, line, None), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True
        )
        try:
            if lines[line].count(delimiter) > limits.COLUMNS:
                raise csv.Error
            cells, length = next(reader), reader.line_num
        except csv.Error:
            cells, length = [cell.strip().strip('"') for cell in lines[line].split(delimiter, limits.COLUMNS)], 1
        if any(cell.strip() for cell in cells):
            rows.append(_Row([cell.strip() for cell in cells], line + 1, line + length))
        line += length
    return rows


def _with_header(rows: list[_Row], delimiter: str, skip: int, wanted: Sequence[str], search: bool) -> _Reading:
    if not rows:
        return _Reading(0, 0, Dialect(delimiter, [], 0, skip))
    index = header_among([row.cells for row in rows], wanted) if search else 0
    header = rows[index]
    if delimiter == " " and header.cells[0] == "#" and len(rows[-1].cells) == len(header.cells) - 1 > 0:
        header = dataclasses.replace(header, cells=header.cells[1:])  # as NumPy writes it
    names = _without_trailing_blanks(header.cells)
    width = _width(rows[index + 1 :], len(names), len(header.cells))
    titles = header.first_line - 1 - skip if index else 0
    agreeing = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    return _Reading(_found(header.cells, wanted), agreeing, Dialect(delimiter, names, width, header.last_line, titles))


def _with_given_names(
    rows: list[_Row], delimiter: str, skip: int, columns: list[str], labels: Sequence[str]
) -> _Reading:
    if rows and set(map(loose_name, _without_trailing_blanks(rows[0].cells))) <= set(map(loose_name, columns)):
        return _with_header(rows, delimiter, skip, columns, search=False)
    unlabelled = [name for name in columns if name not in labels]
    names = unlabelled if rows and _usual_width([row.cells for row in rows]) == len(unlabelled) else columns
    width = _width(rows, len(names), len(names))
    fitting = sum(len(row.cells) == width for row in rows) if width > 1 or delimiter != " " else 0
    return _Reading(0, fitting, Dialect(delimiter, names, width, skip, has_header=False))


def _usual_width(rows: list[list[str]]) -> int:
    return collections.Counter(map(len, reversed(rows))).most_common(1)[0][0]


def _width(rows: list[_Row], named: int, in_header: int) -> int:
    """The rows' usual number of cells, if that differs from the header's only by empty columns at the end."""
    usual = _usual_width([row.cells for row in rows]) if rows else in_header
    spare_cells = (cell for row in rows if len(row.cells) == usual for cell in row.cells[named:])
    return usual if usual >= named and not any(spare_cells) else in_header


def _without_trailing_blanks(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
