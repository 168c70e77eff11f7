"""The rows of totals and subtotals in a spreadsheet's table, each of which would pass for one very large example."""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.files.listing import InputFile

REASON = "it is a row of totals"
MOST_COLUMNS = 256
SHEET_ROWS = 2**20

_WORD = (
    r"(?:(?:sub|grand)?tota(?:l|ls|le|al|ux)|sum|suma|somme|(?:zwischen|gesamt)?summe|gesamt|(?:gesamt)?ergebnis"
    r"|razem|toplam|итого|всего|[合小总總][计計])"
)
_MOST_LABELS = 2000
_COMPARED_TOTALS = 1000
_ROUNDING = 0.005

Table = Iterable[tuple[np.ndarray, Sequence[pa.Array]]]
"""Batches of rows: their row numbers, and the texts of each column."""


def label_pattern(border: str = "") -> str:
    """A cell that begins or ends with a word such as "Total". `border` are the characters between cells, if any."""
    start, end = (f"(?:^|[{border}])", f"(?:[{border}]|$)") if border else ("^", "$")
    return rf"""(?i){start}[ "*]*{_WORD}(?:[ ":*.(-]|{end})|[ -]{_WORD}[ ":*]*{end}"""


def is_label(cell: object) -> bool:
    return isinstance(cell, str) and bool(re.search(label_pattern(), cell))


@dataclasses.dataclass(frozen=True)
class _Labelled:
    """A row with such a word. Its numbers are read with either decimal mark, so they have the shape [2, columns]."""

    row_number: int
    label: str
    numbers: np.ndarray
    above: np.ndarray
    """The sums and the counts of the numbers in all unlabelled rows above it."""


@dataclasses.dataclass(frozen=True)
class Search:
    """For the totals of one table. The search ends where `most_rows`, or very many labels, have shown none."""

    file: InputFile
    layout: str
    """Tells the table from any other that can be read from the file."""
    most_rows: float
    read: Callable[[], Table] = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=8)  # each part of a file asks, and the answer takes a pass over all of it
def totals_in(search: Search) -> frozenset[int]:
    """The numbers of the rows that have such a word and hold the sums of the rows above or below them."""
    labelled: list[_Labelled] = []
    running, rows, has_some = np.zeros(()), 0, False
    for row_numbers, columns in search.read():
        numbers = np.stack([np.stack([_numbers(texts, mark) for texts in columns], -1) for mark in ".,"], 1)
        labels = pc.coalesce(*(pc.if_else(pc.match_substring_regex(c, label_pattern()), c, None) for c in columns))
        found = pc.indices_nonzero(labels.is_valid()).to_numpy().astype(np.int64)
        amounts = _amounts(numbers)
        amounts[found] = 0
        sums = running + np.cumsum(amounts, axis=0)
        labelled += map(
            _Labelled, row_numbers[found].tolist(), labels.drop_null().to_pylist(), numbers[found], sums[found]
        )
        running, rows = sums[-1], rows + len(row_numbers)
        is_long = rows > search.most_rows or len(labelled) > _MOST_LABELS
        if is_long and not (has_some := has_some or bool(_totals(labelled[:_MOST_LABELS], running))):
            return frozenset()
    return _totals(labelled, running)


def _totals(labelled: list[_Labelled], whole: np.ndarray) -> frozenset[int]:
    upwards = [dataclasses.replace(row, above=whole - row.above) for row in reversed(labelled)]
    row_numbers = _closing_rows(labelled) | _closing_rows(upwards)
    # A word that mostly stands in ordinary rows is a value like any other, and the sum was chance.
    lead: collections.Counter[str] = collections.Counter()
    for row in labelled:
        lead[row.label] += 1 if row.row_number in row_numbers else -1
    return frozenset(row.row_number for row in labelled if row.row_number in row_numbers and lead[row.label] >= 0)


def _closing_rows(labelled: list[_Labelled]) -> set[int]:
    """Those that add up the rows since the start, or since an earlier such row."""
    if not labelled:
        return set()
    row_numbers, ordinary = set(), np.zeros_like(labelled[0].above)
    starts = ordinary[None]
    for row in labelled:
        if _adds_up(row.numbers, row.above + ordinary - starts):
            row_numbers.add(row.row_number)
            starts = np.concatenate([starts[:1], starts[1:][-_COMPARED_TOTALS:], [row.above + ordinary]])
        else:
            ordinary = ordinary + _amounts(row.numbers)
    return row_numbers


def _adds_up(numbers: np.ndarray, stretches: np.ndarray) -> bool:
    """For any of these stretches of rows. Beside its sums, a row of totals may have means, and ratios."""
    sums, counts = stretches[..., 0], stretches[..., 1]
    is_sum = np.isclose(numbers, sums, _ROUNDING, 1e-9)
    is_mean = np.isclose(numbers * counts, sums, _ROUNDING, 1e-9)
    needed = np.isfinite(numbers).sum(-1) * np.where(counts.max(-1) > 1, 1 / 3, 1)
    return bool(((is_sum & (numbers != 0)).any(-1) & ((is_sum | is_mean).sum(-1) >= needed)).any())


def _amounts(numbers: np.ndarray) -> np.ndarray:
    """What they add to sums and to counts."""
    return np.stack([np.nan_to_num(numbers), np.isfinite(numbers)], -1)


def _numbers(texts: pa.Array, decimal: str) -> np.ndarray:
    """Without signs, units and thousands separators. NaN for any other text."""
    figures = pc.replace_substring_regex(texts, rf"[\pZ\p{{Sc}}%')+{',' if decimal == '.' else '.'}]", "")
    figures = pc.replace_substring(pc.replace_substring(figures, "(", "-"), ",", ".")
    figures = pc.if_else(pc.match_substring_regex(figures, r"^-?(?:\d{1,30}\.?\d*|\.\d+)$"), figures, None)
    return figures.cast(pa.float64()).to_numpy(zero_copy_only=False)
