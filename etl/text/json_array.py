"""Reads the elements of one large JSON array without holding all of it."""

import json
import re
from collections.abc import Iterator

from etl.text.text_file import MAX_RECORD_BYTES, TextFile
from transforms import storage
from transforms.errors import DataError

_SPACE = re.compile(r"\s*")


def array_elements(file: TextFile, size: int) -> Iterator[list[tuple[int, str]]]:
    """Batches of elements, each as the line on which it begins and its text."""
    decoder = json.JSONDecoder()
    blocks = file.blocks(size)
    text, line, expected = "", 1, "["  # the marks that may come next, and `v` for a value
    while True:
        block = next(blocks, None)
        text += block or ""
        batch, place = [], 0
        while (start := _after_space(text, place)) < len(text):
            line, place = line + text.count("\n", place, start), start
            if text[place] in expected.replace("v", ""):
                expected, place = {"[": "]v", ",": "v", "]": ""}[text[place]], place + 1
                continue
            try:
                end = decoder.raw_decode(text, place)[1] if "v" in expected else None
            except (json.JSONDecodeError, RecursionError):
                end = None
            if end is None or end == len(text):
                break
            batch.append((line, text[place:end]))
            line, place, expected = line + text.count("\n", place, end), end, ",]"
        text = text[place:]
        if batch:
            yield batch
        if len(text) > MAX_RECORD_BYTES or (block is None and (expected or text.strip())):
            cause = "from here on, this is not a valid JSON array"
            raise DataError(f"{storage.shown(file.path)}, line {line}: {cause}. Mend it, or check that it is whole.")
        if block is None:
            return


def _after_space(text: str, place: int) -> int:
    found = _SPACE.match(text, place)
    return found.end() if found else place
