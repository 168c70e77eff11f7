"""Numbers that are written in one cell: `1 2 3`, `1,2,3`, `[[1, 2], [3, 4]]`, or as NumPy prints an array."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import Reasons, flags, matches, meant
from etl.columns.nested import Nested
from etl.parsing import numbers
from transforms import limits
from transforms.fields import Field

_CALL = r"(?:\w+\.)?(?:array|tensor|list)\("
_IN_BRACKETS = rf"(?s)\s*(?:{_CALL})?[\[({{].*[\])}}]\s*"
_FIRST_VALUE = r"(?:[+\x{2212}-]?\.?\d[\d.]*(?:e[+-]?\d+)?|[+-]?inf|nan?|n/a|null|none|true|false|\?|)"
_BARE = rf"(?is)\s*{_FIRST_VALUE}(?:[\s,;|][^/\\]*)?"
_FILE_NAME = r"(?s).*[^.]\.[a-dA-Df-zF-Z]\w*\s*"
_RESPELLINGS = (
    # What a cell must contain, the pattern, and its replacement.
    ("(", r"(?:np|numpy)\.[a-z]+\d+\(([^()]*)\)", r"\1"),
    ("(", rf"{_CALL}(\[[^()=]*\])(?:,\s*\w+=[^()]*)?\)", r"\1"),
    ("(", r"\(([^()]*?),\)", r"[\1]"),
    *((bracket, f"[{bracket}]", square) for bracket, square in zip("(){}", "[][]", strict=True)),
    ("'", "'", ""),
    ('"', '"', ""),
)


def are_lists(texts: pa.Array) -> np.ndarray:
    """Which cells are lists, and not the paths of files. One number is a list too, and so is an empty cell."""
    found = matches(texts, _IN_BRACKETS)
    if found.all():
        return found
    return found | flags(texts.is_null()) | (matches(texts, _BARE) & ~matches(texts, _FILE_NAME))


def read_lists(texts: pa.Array, field: Field, decimal: str | None = None) -> tuple[Nested, Reasons]:
    """A comma is a decimal mark only where the source states so."""
    texts = _in_square_brackets(texts)
    depths = pc.count_substring(pc.extract_regex(texts, r"^(?P<opening>[\[\s]*)").field(0), "[").to_numpy()
    depths = np.clip(depths, 1, limits.JSON_DEPTH)
    if decimal == ",":
        texts = pc.replace_substring_regex(texts, r"(\d),(\d)", r"\1.\2")
    has_mark = flags(pc.match_substring_regex(texts, r"[,;|]"))
    parts = []
    for depth, marked in sorted(set(zip(depths.tolist(), has_mark.tolist(), strict=True))):
        rows = np.flatnonzero((depths == depth) & (has_mark == marked))
        parts.append((rows, Nested.of(_split(texts.take(rows), depth, marked))))
    nested = Nested.joined(parts)
    words = pc.ascii_trim_whitespace(nested.values)
    values, unreadable = numbers.read_numbers(pc.if_else(pc.equal(words, "None"), "", words), field, ".")
    nested = dataclasses.replace(nested, values=pa.array(values))
    reasons = [(nested.rows_with(cells), f"a value in its list is {why}") for cells, why in unreadable]

    is_shortened = flags(pc.match_substring(texts, "..."))
    # 1,5 2,5 may be two numbers or two pairs, and 1,2;3,4 two numbers or a matrix.
    marks = sum(flags(pc.match_substring(texts, mark)).astype(int) for mark in ",;|")
    is_mixed = (marks > 1) | (has_mark & flags(pc.match_substring_regex(texts, r"[\w.]\s+[\w.+-]")))
    is_open = pc.not_equal(pc.count_substring(texts, "["), pc.count_substring(texts, "]"))
    return nested, [
        (is_shortened, "it was shortened with ... when it was printed, so values are lost"),
        (is_mixed, "its list has two kinds of separator; if one is a decimal comma, state `decimal`"),
        (flags(is_open), "its brackets do not match"),
        *reasons,
    ]


def _in_square_brackets(texts: pa.Array) -> pa.Array:
    """Without the names of types, and without the quotes around each value. A cell for "no value" becomes empty."""
    texts = meant(texts, {"None": ""}).fill_null("")
    for sign, pattern, replacement in _RESPELLINGS:
        if pc.any(pc.match_substring(texts, sign)).as_py():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _split(texts: pa.Array, depth: int, has_mark: bool) -> pa.Array:
    """Into lists that are nested this deep. A bracket that is out of place stays in a value, and makes it no number."""
    texts = pc.ascii_trim(texts, "[] \t\r\n")
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if depth > 1:
        lists = pc.split_pattern_regex(texts, r"\]\s*" * (depth - 1) + r"[,;|]?\s*" + r"\[\s*" * (depth - 1))
        return pa.ListArray.from_arrays(lists.offsets, _split(lists.values, depth - 1, has_mark))
    if not has_mark:
        return pc.ascii_split_whitespace(texts)
    return pc.split_pattern(pc.replace_substring(pc.replace_substring(texts, ";", ","), "|", ","), ",")
