"""What a column of texts is: a category, a list in each cell, free text, or only a row's name."""

import collections
import re

import numpy as np

from fullpass.job_init import names
from fullpass.job_init.draft import Entry
from fullpass.job_init.number_kinds import FEW, has_units
from fullpass.job_init.values import Values
from fullpass_common.errors import listed, quoted

SEPARATORS = (",", "|", ";")
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]|[^\s\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]+")
_TEXTS_COUNTED = 2000
_LARGE_VOCABULARY = 50


def text_feature(values: Values) -> Entry:
    counts, entry = values.counts, Entry(values.name, {"type": "category"})
    present = counts.total()
    if are_bracketed(counts):
        entry.options["type"] = "text"
        if not any(re.search(r"[^\W\deE]", text) for text in counts):
            entry.left_out = "numbers in brackets are read as a list only from JSON Lines or Parquet"
    elif separator := list_separator(counts):
        entry.options["separator"] = separator
    elif has_units(values):
        entry.left_out = f"a number is not read with a unit, as in {quoted(next(iter(counts)))}"
    elif is_free_text(counts):
        entry.options["type"] = "text"
    elif present > 8 and len(counts) > present * (0.5 if names.hints_at(values.name, names.IDENTIFIER) else 0.9):
        mixed = f"it mixes numbers with texts: {listed(values.words, 2)}"
        entry.left_out = mixed if (values.finite % 1).any() else "it names rows: few have the same value"
    elif len(counts) > _LARGE_VOCABULARY and min(counts.values()) < 3:
        # Rare values then share the id of unseen ones, which training would otherwise never meet.
        entry.options["min_count"] = 3
    return entry


def are_bracketed(counts: collections.Counter[str]) -> bool:
    """As Python's lists are once they are saved in a CSV."""
    return all(text[0] + text[-1] == "[]" for text in counts) and any(" " in text or "," in text for text in counts)


def list_separator(counts: collections.Counter[str]) -> str | None:
    """Lists are told by their short items, which are fewer than the cells that they make."""
    for separator in SEPARATORS:
        if sum(count for text, count in counts.items() if separator in text) > 0.05 * counts.total():
            lists = [[item.strip() for item in text.split(separator)] for text in counts]
            items = {item for each in lists for item in each if item}
            are_short = items and np.mean([len(item.split()) for item in items]) < 3
            if are_short and len(set(map(len, lists))) > 1 and len(items) <= 0.8 * len(counts):
                return separator
    return None


def is_free_text(counts: collections.Counter[str]) -> bool:
    """Sentences, or short phrases whose words come again in others."""
    if len(counts) <= min(2 * FEW, counts.total() / 4):
        return False
    texts = list(counts)[:: len(counts) // _TEXTS_COUNTED + 1]
    words = [word for text in texts for word in _WORD.findall(text[:1000].lower())]
    length, is_varied = len(words) / len(texts), len(counts) > counts.total() / 10
    return length >= 6 or (is_varied and (length >= 3 or (length > 1.5 and len(set(words)) < len(words) / 3)))
