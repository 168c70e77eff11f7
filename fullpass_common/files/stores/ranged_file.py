"""An object as a file that can be read in any order."""

import io
import os
from typing import Any

from fullpass_common.files.stores.registry import store_of

_LEAST_BYTES = 2**16
_MOST_AHEAD = 2**23


class RangedFile(io.RawIOBase):
    """It reads further ahead the longer it is read in order, so that a stream takes few requests, and a header or a
    range of rows takes little more than its own bytes."""

    def __init__(self, url: str) -> None:
        self._url = url
        with store_of(url) as store:
            self._size = store.state(url).size
        self._offset = self._held_from = self._in_order = 0
        self._held = b""

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._offset)
        if wanted <= 0:
            return 0
        start = self._offset - self._held_from
        if not 0 <= start < len(self._held):
            self._in_order = self._in_order + len(self._held) if start == len(self._held) else 0
            ahead = min(max(self._in_order // 2, _LEAST_BYTES), _MOST_AHEAD)
            with store_of(self._url) as store:
                self._held = store.read(self._url, self._offset, min(self._offset + max(wanted, ahead), self._size))
            self._held_from, start = self._offset, 0
        piece = memoryview(self._held)[start : start + wanted]
        buffer[: len(piece)] = piece
        self._offset += len(piece)
        return len(piece)

    def readall(self) -> bytes:
        rest = bytearray(max(self._size - self._offset, 0))
        view = memoryview(rest)
        while count := self.readinto(view):
            view = view[count:]
        return bytes(rest[: len(rest) - len(view)])

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._offset, os.SEEK_END: self._size}[whence]
        return self._offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
