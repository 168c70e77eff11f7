"""Tells whether a file is still as it was written."""

import dataclasses
import io
from collections.abc import Callable
from typing import Any

from fullpass_common.files import storage

_BLOCK_BYTES = 2**22


@dataclasses.dataclass
class Checksum:
    bytes: int = 0
    crc32: int = 0

    @classmethod
    def of(cls, path: str) -> "Checksum":
        checksum = cls()
        with storage.open_file(path) as file:
            while block := file.read(_BLOCK_BYTES):
                checksum.add(block)
        return checksum

    def add(self, data: Any) -> None:
        from imagecodecs import deflate_crc32  # zlib's value, at four times its speed

        if size := memoryview(data).nbytes:
            self.bytes, self.crc32 = self.bytes + size, deflate_crc32(data, self.crc32)


class Tee(io.RawIOBase):
    """A file that hands what is written to each of these functions."""

    def __init__(self, *takers: Callable[[Any], object]) -> None:
        self._takers = takers

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        for take in self._takers:
            take(data)
        return memoryview(data).nbytes


def damage_to(path: str, expected: Checksum, by_content: bool) -> str | None:
    """What is wrong with a file, in words that follow its name."""
    if (state := storage.state_if_any(path)) is None:
        return "is missing"
    if state.size != expected.bytes:
        return f"is damaged: it has {state.size:,} bytes, and was written with {expected.bytes:,}"
    if by_content and Checksum.of(path) != expected:
        return "is damaged: its content is not what was written"
    return None
