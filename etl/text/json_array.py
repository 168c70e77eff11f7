"""Reads the elements of one large JSON array without holding all of it."""

import json
import re
from collections.abc import Iterator

from etl.text.text_file import TextFile, too_long
from transforms import limits
from transforms.errors import DataError
from transforms.files import storage

_SPACE = re.compile(r"\s*")
_MAY_GO_ON = re.compile(r"[.eE]?[+-]?")  # a number that the end of a block has cut


def array_elements(file: TextFile, size: int) -> Iterator[list[tuple[int, str]]]:
    """Batches of elements, each as the line on which it begins and its text."""
    decoder = json.JSONDecoder(parse_int=len, object_pairs_hook=len)  # only the end of a value matters here
    blocks = file.blocks(size)
    text, line, expected = "", 1, "["  # the marks that may come next, and `v` for a value
    while True:
        # An element that is not yet whole is parsed again, so its text must grow by more than a block at a time.
        wanted, read = len(text) // 2, [block := next(blocks, None)]
        while block and (wanted := wanted - len(block)) > 0:
            read.append(block := next(blocks, None))
        text += "".join(filter(None, read))
        batch, place = [], 0
        while (start := _after_space(text, place)) < len(text):
            line, place = line + text.count("\n", place, start), start
            if text[place] in expected.replace("v", ""):
                expected, place = {"[": "]v", ",": "v", "]": ""}[text[place]], place + 1
                continue
            try:
                end = decoder.raw_decode(text, place)[1] if "v" in expected else None
            except RecursionError:
                cause = f"this element is nested more than {limits.JSON_DEPTH} levels deep"
                raise DataError(f"{storage.shown(file.path)}, line {line}: {cause}. Flatten it.") from None
            except ValueError:
                end = None
            if end is None or (block and _MAY_GO_ON.fullmatch(text, end)):
                break
            if end - place > limits.LINE_BYTES:
                raise too_long(file.path, line)
            batch.append((line, text[place:end]))
            line, place, expected = line + text.count("\n", place, end), end, ",]"
        text = text[place:]
        if batch:
            yield batch
        if len(text) > limits.LINE_BYTES or (block is None and (expected or text.strip())):
            cause = f"this is not a valid JSON array, or has an element of over {limits.in_units(limits.LINE_BYTES)}"
            raise DataError(f"{storage.shown(file.path)}, line {line}: {cause}. Mend it, or check that it is whole.")
        if block is None:
            return


def _after_space(text: str, place: int) -> int:
    found = _SPACE.match(text, place)
    return found.end() if found else place
