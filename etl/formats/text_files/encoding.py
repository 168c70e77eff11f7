"""Text is UTF-8, or in the encoding that its byte order mark or the job states."""

import codecs
import contextlib
from typing import IO

import pyarrow as pa

from fullpass_common.errors import DataError
from fullpass_common.files import storage

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE_BYTES = 2**16

# Bytes that are no character stay invalid in UTF-8, so that `require_utf8` finds their line.
codecs.register_error("fullpass.keep_invalid", lambda error: ("\udcff", getattr(error, "end", 0)))


class EncodingError(DataError):
    """`sample` is the text from the first line that cannot be read."""

    def __init__(self, message: str, sample: bytes = b"") -> None:
        super().__init__(message)
        self.sample = sample


def encoding_of(head: bytes, stated: str | None) -> str:
    """By a file's first bytes."""
    marked = next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)
    return marked or (stated if stated not in (None, "utf-8-sig") else None) or "utf-8"


class Utf8Stream:
    """Reads a stream of another encoding as UTF-8."""

    def __init__(self, stream: IO[bytes], path: str, encoding: str) -> None:
        self._stream, self._path, self._encoding = stream, path, encoding
        self._decoder = codecs.getincrementaldecoder(encoding)("fullpass.keep_invalid")

    def read(self, size: int) -> bytes:
        while True:
            block = self._stream.read(size)
            _refuse_utf8(block, self._path, self._encoding)
            text = self._decoder.decode(block, final=len(block) < size)
            if text or not block:
                return text.encode(errors="surrogateescape")


def as_one_text(data: bytes) -> pa.Array:
    """Without a copy, and unchecked."""
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])


def require_utf8(data: bytes, path: str, first_line: int, encoding: str) -> None:
    try:
        as_one_text(data).validate(full=True)
    except pa.ArrowInvalid:
        try:
            data.decode()
        except UnicodeDecodeError as error:
            *above, own = data[: error.start + 1].splitlines()
            start = error.start + 1 - len(own)
            raise not_valid(path, first_line + len(above), encoding, data[start : start + _SAMPLE_BYTES]) from None


def not_valid(path: str, line: int, encoding: str, sample: bytes) -> EncodingError:
    cure = "State the file's `encoding` in the source, such as windows-1252, windows-1250 or shift_jis"
    return EncodingError(f"{storage.shown(path)}, line {line}: this is not {encoding.upper()} text. {cure}.", sample)


def whole_text(content: bytes, path: str, stated: str | None) -> str:
    """A small file's text, without a byte order mark."""
    _refuse_utf8(content, path, encoding := encoding_of(content, stated))
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise not_valid(path, content.count(b"\n", 0, error.start) + 1, encoding, content) from None


def _refuse_utf8(data: bytes, path: str, encoding: str) -> None:
    """An encoding of single bytes accepts UTF-8 too, and would make "Ã©" of each "é"."""
    if len("é".encode().decode(encoding, "replace")) == 2:
        with contextlib.suppress(UnicodeDecodeError):
            if not codecs.getincrementaldecoder("utf-8")().decode(data).isascii():
                cure = "State `encoding` as utf-8, or save all files in one encoding"
                raise DataError(f"{storage.shown(path)} has UTF-8 text, not {encoding.upper()}. {cure}.")
