"""Finds values that differ only in how they were typed."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import islice

from fullpass_common.errors import quoted

_COMPARED = 2000


def look_alike_notes(values: Iterable[str]) -> list[str]:
    """A warning about the first two values that differ only in case, spacing or a final full stop."""
    seen: dict[str, str] = {}
    for value in islice(values, _COMPARED):
        if (first := seen.setdefault(likeness(value), value)) != value:
            return [f"{quoted(first)} and {quoted(value)} count as two values; `replace` can join them"]
    return []


def likeness(value: str) -> str:
    """The same for values that look alike."""
    return re.sub(r"\s+", " ", unicodedata.normalize("NFKC", value).casefold()).rstrip(".\0")
