"""Brings text in any encoding to UTF-8."""

import codecs
import re
from typing import IO

import pyarrow as pa

from transforms.errors import DataError
from transforms.files import storage

DAMAGE = "\ufdd0"
"""Stands for bytes that are no character. It is a noncharacter itself, so no real text has it."""

codecs.register_error("fullpass.mark", lambda error: (DAMAGE, getattr(error, "end", 0)))

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def declared_encoding(head: bytes) -> str | None:
    """The encoding that a file's first bytes give away."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if re.match(rb"(?s)([^\0]\0){4}", head):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?s)(\0[^\0]){4}", head) else None


class Utf8Stream:
    """Reads a stream of another encoding as UTF-8."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder(encoding)("fullpass.mark")

    def read(self, size: int) -> bytes:
        while True:
            block = self._stream.read(size)
            text = self._decoder.decode(block, final=len(block) < size)
            if text or not block:
                return text.encode()


def ensure_utf8(data: bytes, path: str, may_guess: bool) -> tuple[bytes, str]:
    """The data as valid UTF-8, and the encoding that it turned out to be in."""
    try:
        pa.array([data], pa.large_binary()).view(pa.large_string()).validate(full=True)
        return data, "utf-8"
    except pa.ArrowInvalid:
        text = data.decode("utf-8", "fullpass.mark")
    damaged = text.count(DAMAGE)
    intact = len(text) - len(text.encode("ascii", "ignore")) - damaged
    if intact >= damaged or not may_guess:
        return text.encode(), "utf-8"
    # Files that were joined may differ from line to line.
    lines = [(line, _is_utf8(line)) for line in (data.splitlines(keepends=True) if intact else [data])]
    # Western text has its accents one or two at a time; other scripts come in long runs.
    runs = (run for line, is_utf8 in lines if not is_utf8 for run in re.findall(rb"[\x80-\xff]{3,}", line))
    if 3 * sum(map(len, runs)) > damaged:
        cure = "State it as `encoding` in the source, such as windows-1251, shift_jis or gbk"
        raise DataError(f"{storage.shown(path)}: the text is in neither UTF-8 nor Windows-1252. {cure}.")
    decoded = (line if is_utf8 else line.decode("cp1252", "fullpass.mark").encode() for line, is_utf8 in lines)
    return b"".join(decoded), "windows-1252"


def whole_text(content: bytes, path: str, stated: str | None) -> str:
    """A small file's text, without a byte order mark."""
    encoding = stated or declared_encoding(content)
    text = content.decode(encoding, "fullpass.mark") if encoding else ensure_utf8(content, path, True)[0].decode()
    return text.removeprefix("\ufeff")


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line
