"""The sizes that an Arrow file or stream states for its batches, which pyarrow tells only after it has unpacked them.

The numbers of the fields are those in Arrow's File.fbs and Message.fbs.
"""

import dataclasses
import io
import struct
from collections.abc import Iterator
from typing import IO, Any

_TAIL = struct.Struct("<i6s")  # the footer's length, and the file's magic word
_VERSION_5 = 4
_DICTIONARY, _RECORD_BATCH = 2, 3
CONTINUATION = b"\xff" * 4
"""What each message, and so a stream, has begun with since Arrow 0.15."""


class StoredBatch:
    """A batch of rows, or a dictionary, of which only the header has been read."""

    def __init__(self, stream: IO[bytes], start: int, position: int) -> None:
        """`position` is what the reader finds it by."""
        header, self._body = _header_at(stream, start)
        message = _Table.root_of(header)
        if (kind := message.number(1, "<B")) not in (_DICTIONARY, _RECORD_BATCH) or message.number(3, "<q") < 0:
            raise OSError("the header of a batch is damaged")
        self._stream, self.position, self.is_dictionary = stream, position, kind == _DICTIONARY
        self.size = message.number(3, "<q")
        self.end = self._body + self.size
        self._batch = message.table(2).table(1) if self.is_dictionary else message.table(2)
        if self._batch.offset_of(3) and message.number(0, "<h") < _VERSION_5:
            # pyarrow writes such files, and reads their compressed bytes as values.
            raise OSError("it is compressed and of metadata version 4, which do not go together")
        self._is_compressed = bool(self._batch.offset_of(3)) or b"ARROW:experimental_compression" in header
        self.rows = self._batch.number(0, "<q")

    def unpacked_size(self) -> int:
        """0 where it is not compressed. Each compressed buffer begins with its size."""
        starts = [start for start, size in self._batch.structs(2, "<qq") if size and self._is_compressed]
        return sum(max(_unpack("<q", _read(self._stream, self._body + start, 8), 0), 0) for start in starts)


def batches_of_file(stream: IO[bytes], first: int) -> Iterator[StoredBatch]:
    """All dictionaries, and then the batches from the one with this number."""
    end = stream.seek(0, io.SEEK_END) - _TAIL.size
    size, _ = _TAIL.unpack(_read(stream, end, _TAIL.size))
    footer = _Table.root_of(_read(stream, end - size, size))
    for field, skipped in ((2, 0), (3, first)):
        for number, (start,) in enumerate(footer.structs(field, "<q16x")[skipped:], skipped):
            yield StoredBatch(stream, start, number)


def batches_of_stream(stream: IO[bytes], start: int) -> Iterator[StoredBatch]:
    """Dictionaries and batches as they come, from this byte."""
    end = stream.seek(0, io.SEEK_END)
    while start < end:
        header, after = _header_at(stream, start)
        if not header:
            if after < end:
                raise OSError("it goes on after the end of its stream, as files that were joined do")
            return
        if (stored := StoredBatch(stream, start, start)).end > end:
            raise OSError("it is cut short")
        yield stored
        start = stored.end


def _header_at(stream: IO[bytes], start: int) -> tuple[bytes, int]:
    """A message's header, which is empty at the end of a stream, and where its body begins."""
    prefix = _read(stream, start, 8)
    skipped = 4 * prefix.startswith(CONTINUATION)
    size, start = _unpack("<i", prefix, skipped), start + skipped + 4
    if len(header := _read(stream, start, size)) < size:
        raise OSError("it is cut short")
    return header, start + size


@dataclasses.dataclass(frozen=True)
class _Table:
    """One of FlatBuffers."""

    data: bytes
    start: int

    @classmethod
    def root_of(cls, data: bytes) -> "_Table":
        return cls(data, _unpack("<I", data, 0))

    def offset_of(self, field: int) -> int:
        """0 where the field is left out."""
        index, entry = self.start - _unpack("<i", self.data, self.start), 4 + 2 * field
        offset = _unpack("<H", self.data, index + entry) if entry < _unpack("<H", self.data, index) else 0
        return offset and self.start + offset

    def number(self, field: int, layout: str) -> int:
        return (position := self.offset_of(field)) and _unpack(layout, self.data, position)

    def table(self, field: int) -> "_Table":
        return _Table(self.data, self._target(field))

    def structs(self, field: int, layout: str) -> list[Any]:
        if not self.offset_of(field):
            return []
        start, size = self._target(field), struct.calcsize(layout)
        count = _unpack("<I", self.data, start)
        return list(struct.iter_unpack(layout, _unpack(f"{count * size}s", self.data, start + 4)))

    def _target(self, field: int) -> int:
        position = self.offset_of(field)
        return position + _unpack("<I", self.data, position)


def _read(stream: IO[bytes], start: int, size: int) -> bytes:
    if not 0 <= start <= start + size < 2**62:
        raise OSError("it points outside itself")
    stream.seek(start)
    return stream.read(size)


def _unpack(layout: str, data: bytes, position: int) -> Any:
    try:
        return struct.unpack_from(layout, data, position)[0]
    except struct.error:
        raise OSError("the header of a batch is damaged") from None
