"""Reads the elements of one large JSON array without holding all of it."""

import json
import re
from collections.abc import Iterator

from etl.formats.text_files.text_file import TextFile, too_long
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms import limits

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
        batch, offset = [], 0
        while (start := _after_space(text, offset)) < len(text):
            line, offset = line + text.count("\n", offset, start), start
            if text[offset] in expected.replace("v", ""):
                expected, offset = {"[": "]v", ",": "v", "]": ""}[text[offset]], offset + 1
                continue
            try:
                end = decoder.raw_decode(text, offset)[1] if "v" in expected else None
            except RecursionError:
                cause = f"this element is nested more than {limits.JSON_DEPTH} levels deep"
                raise DataError(f"{storage.shown(file.path)}, line {line}: {cause}. Flatten it.") from None
            except ValueError:
                end = None
            if end is None or (block and _MAY_GO_ON.fullmatch(text, end)):
                break
            if end - offset > limits.LINE_BYTES:
                raise too_long(file.path, line)
            batch.append((line, text[offset:end]))
            line, offset, expected = line + text.count("\n", offset, end), end, ",]"
        text = text[offset:]
        if batch:
            yield batch
        if len(text) > limits.LINE_BYTES or (block is None and (expected or text.strip())):
            cause = f"this is not a valid JSON array, or has an element of over {limits.in_units(limits.LINE_BYTES)}"
            raise DataError(f"{storage.shown(file.path)}, line {line}: {cause}. Mend it, or check that it is whole.")
        if block is None:
            return


def _after_space(text: str, offset: int) -> int:
    found = _SPACE.match(text, offset)
    return found.end() if found else offset
