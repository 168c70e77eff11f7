"""Finds where records end, so that a file can be cut between them and each row knows its line."""

import dataclasses
import functools
import re

import numpy as np
import pyarrow as pa

_QUOTE, _LF, _CR = b'"\n\r'


@dataclasses.dataclass(frozen=True)
class Syntax:
    delimiter: bytes | None = None
    """Between cells that may be quoted. Without it, every line is a record."""
    comment: bytes | None = None


@dataclasses.dataclass(frozen=True)
class TextRecords:
    """The whole records at the start of some bytes."""

    data: bytes
    bounds: np.ndarray
    """Record i is `data[bounds[i]:bounds[i + 1]]`, with its line end."""
    lines: np.ndarray
    """For each bound, how many lines come before it."""
    unclosed: np.ndarray
    """The records in which a quote opens and is not closed. Such a record ends with its line."""
    irregular: bool = False
    """Whether some quotes are not where RFC 4180 puts them."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def as_array(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)


def find_records(data: bytes, syntax: Syntax, final: bool) -> TextRecords:
    """`data` begins with a record. Unless it is `final`, an unfinished last record is left out."""
    ends = _line_ends(data, final)
    opens = closes = stray = np.empty(0, np.int64)
    irregular = False
    if syntax.delimiter and b'"' in data:
        paired = _regular_quotes(data, syntax, final)
        irregular = paired is None
        opens, closes, stray = (*paired, stray) if paired else _any_quotes(data, syntax, final)
    outside = np.flatnonzero(np.searchsorted(opens, ends) == np.searchsorted(closes, ends))
    bounds = np.concatenate([[0], ends[outside]])
    unclosed = np.searchsorted(bounds, stray[stray < bounds[-1]], "right") - 1
    return TextRecords(data, bounds, np.concatenate([[0], outside + 1]), unclosed, irregular)


def without_space_before_quotes(data: bytes, syntax: Syntax) -> bytes:
    """So that `a, "b, c"` is two cells."""
    return _quote_pattern(syntax, True).sub(lambda found: found[0].lstrip(b" "), data) if b' "' in data else data


def _line_ends(data: bytes, final: bool) -> np.ndarray:
    """The offset just past each LF, CRLF or lone CR."""
    view = np.frombuffer(data, np.uint8)
    is_end = view == _LF
    if b"\r" in data:
        is_end[:-1] |= (view[:-1] == _CR) & ~is_end[1:]
    if final and data:
        is_end[-1] = True
    return np.flatnonzero(is_end) + 1


def _regular_quotes(data: bytes, syntax: Syntax, final: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """Where quotes open and close, if they simply take turns, as they do in a well-formed file."""
    if syntax.comment and syntax.comment in data:
        return None
    view = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(view == _QUOTE)
    opens, closes = quotes[::2], quotes[1::2]
    borders_a_cell = np.zeros(256, bool)
    borders_a_cell[[_QUOTE, _LF, _CR, *(syntax.delimiter or b"")]] = True
    neighbours = np.concatenate([view[opens[opens > 0] - 1], view[closes[closes < len(view) - 1] + 1]])
    return (opens, closes) if borders_a_cell[neighbours].all() and not (final and len(quotes) % 2) else None


def _any_quotes(data: bytes, syntax: Syntax, final: bool) -> tuple[np.ndarray, ...]:
    """Where quoted cells open and close, and where stray quotes open."""
    opens, closes, stray = [], [], []
    for found in _quote_pattern(syntax, final).finditer(data):
        if found.lastgroup == "stray":
            stray.append(found.start())
        elif found.lastgroup:
            opens.append(found.start())
            closes.append(found.end() - 1 if found.lastgroup == "closed" else len(data))
    return tuple(np.array(offsets, np.int64) for offsets in (opens, closes, stray))


@functools.cache
def _quote_pattern(syntax: Syntax, final: bool) -> re.Pattern[bytes]:
    border = re.escape(syntax.delimiter or b"") + rb"\r\n"
    spaces = b"" if syntax.delimiter == b" " else b" *+"
    comment = rb"(?<![^\r\n])" + re.escape(syntax.comment) + rb"[^\r\n]*|" if syntax.comment else b""
    body = rb'"(?:[^"]++|"")*+'
    # A cell may span lines only if its closing quote ends it. Otherwise one stray quote would swallow other rows.
    closed = body + b'"(?=' + spaces + b"(?:[" + border + rb']|\Z))|"(?:[^"\r\n]++|"")*+"'
    unfinished = b"" if final else b"(?P<unfinished>" + body + rb"\Z)|"
    cell = b"(?P<closed>" + closed + b")|" + unfinished + rb'(?P<stray>"[^\r\n]*)'
    return re.compile(comment + b"(?<![^" + border + b"])" + spaces + b"(?:" + cell + b")")
