"""Tells whether a table's first row is a header, and names the columns where it cannot."""

import re
from typing import Any

from etl.columns.arrays import simplified
from etl.columns.names import loose_name
from etl.formats.base import Reader
from etl.read.reading import first_rows
from fullpass.job_init.opening import opened
from transforms.ops.spelling import NO_NUMBER, is_word

_FIGURES = re.compile(r"[-+(]?[$€£¥]?[.,]?\d[\d.,:/ eET+-]*[)Z%€]?")
_COMPARED_ROWS = 1000


def numbered(count: int) -> list[str]:
    return [f"column_{number}" for number in range(1, count + 1)]


def header_keys(reader: Reader, keys: dict[str, Any], labels: list[str]) -> dict[str, Any]:
    """`columns` and `skip`, where the first row is data or has a name twice."""
    names = [column.name for column in reader.list_columns()]
    indices = numbered(len(names))
    below = keys | {"columns": indices, "skip": reader.lines_above_rows}
    if not (rows := first_rows(opened(reader.file, below, indices).read(None))):
        return {}
    columns = (simplified(rows.columns[position][:_COMPARED_ROWS])[0].fill_null("").to_pylist() for position in indices)
    later = ([cell.strip().lstrip("\ufeff") for cell in row] for row in zip(*columns, strict=True))
    # Files that were joined have their header again.
    if _is_data(names, [row for row in later if row != names], labels):
        titles = opened(reader.file, keys).detected.get("skip")
        return {"columns": indices} | ({"skip": titles} if titles else {})
    if len(set(filter(None, names))) == len(list(filter(None, names))):
        return {}
    unique = [
        name if name and name not in names[:index] else f"{name or 'column'}_{index + 1}"
        for index, name in enumerate(names)
    ]
    return {"columns": unique, "skip": reader.lines_above_rows}


def _is_data(first: list[str], rows: list[list[str]], labels: list[str]) -> bool:
    if first == list(map(str, range(len(first)))):
        return False  # as pandas writes a table without names
    wanted, is_like_its_column = set(map(loose_name, labels)), False
    for position, cell in enumerate(first):
        values = [row[position] for row in rows if row[position].lower() not in NO_NUMBER]
        if cell.lower() in NO_NUMBER or not values:
            continue
        # A small number in --predict counts the columns.
        if loose_name(cell) in wanted and (cell not in values if is_word(cell) else float(cell) > len(first)):
            return False
        has_figures = sum(bool(_FIGURES.fullmatch(value)) for value in values) > 0.8 * len(values)
        if has_figures and not _FIGURES.fullmatch(cell) and cell not in values:
            return False
        is_like_its_column |= has_figures or cell in values
    return is_like_its_column
