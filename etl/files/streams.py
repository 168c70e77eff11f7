"""Opens a file as its plain content, whatever it is compressed with."""

import bz2
import contextlib
import gzip
import io
import lzma
import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, cast

import pyarrow as pa

from fullpass_common.errors import DataError, listed
from fullpass_common.files import storage
from transforms import limits

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip")

_BLOCK_BYTES = 2**24
_SAMPLED_BYTES = 2**21
_READ_AHEAD = 2**17
_FAULTS = (
    *(OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException),
    *(zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError),
)
_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",  # pzstd begins with a frame that is skipped
    "zip": rb"PK\x03\x04",
}


def compression_of(path: str) -> str | None:
    """Found from the content, since file names lie."""
    with explained(path), storage.open_file(path) as file:
        head = file.read(10)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, head)), None)


@contextlib.contextmanager
def open_plain(path: str, compression: str | None) -> Iterator[IO[bytes]]:
    with explained(path), storage.open_file(path) as file:
        openers: dict[str | None, Any] = {
            None: contextlib.nullcontext,
            "gzip": gzip.open,
            "bzip2": bz2.open,
            "xz": lzma.open,
            "zstd": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
            "zlib": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "gzip")),  # Arrow's codec reads both
            "zip": lambda file: _only_member(zipfile.ZipFile(file), path),
        }
        with openers[compression](file) as plain:
            yield cast(IO[bytes], Unpacked(plain, file, path)) if compression else plain


class Unpacked(io.BufferedIOBase):
    """A compressed file's content, which may not grow out of all proportion to what has been read of the file."""

    def __init__(self, plain: IO[bytes], packed: IO[bytes], path: str) -> None:
        self._plain, self._packed, self._path = plain, packed, path
        self._offset = 0

    def read(self, size: int | None = -1) -> bytes:
        blocks, wanted = [], math.inf if size is None or size < 0 else size
        while wanted and (block := self._plain.read(int(min(wanted, _BLOCK_BYTES)))):
            blocks.append(block)
            wanted, self._offset = wanted - len(block), self._offset + len(block)
            check_unpacking(self._path, self._offset, self.packed_bytes)
        return b"".join(blocks)

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset < self._offset:
            self._offset = self._plain.seek(0)
        while self._offset < offset and self.read(min(offset - self._offset, _BLOCK_BYTES)):
            pass
        return self._offset

    @property
    def packed_bytes(self) -> int:
        """How far the file has been read."""
        return self._packed.tell()


def check_unpacking(path: str, unpacked: int, packed: int, cure: str = "If it is meant so, unpack it first") -> None:
    if limits.unpacks_too_far(unpacked, packed):
        cause = f"unpacks to more than {limits.UNPACKED_RATIO:,} times its size, which real data does not"
        raise DataError(f"{storage.shown(path)} {cause}. {cure}.")


def refuse_a_bomb(path: str, compression: str | None) -> None:
    """Unpacks for as long as the file looks like one, which is far quicker than reading its rows up to the limit."""
    with open_plain(path, compression) as stream:
        while isinstance(stream, Unpacked) and stream.read(_SAMPLED_BYTES):
            if stream.tell() < (stream.packed_bytes - _READ_AHEAD) * limits.UNPACKED_RATIO:
                break


def estimated_count(path: str, compression: str | None, counts: Callable[[IO[bytes]], Iterable[int]]) -> float:
    """How many things a file holds, going by its first megabytes. `counts` gives their number in piece after piece."""
    count, used = 0, 1
    with open_plain(path, compression) as stream:
        for more in counts(stream):
            count, used = count + more, getattr(stream, "packed_bytes", stream.tell())
            if used > _SAMPLED_BYTES or stream.tell() > 32 * _SAMPLED_BYTES:
                break
    return count * storage.state_of(path).size / max(used, 1)


def inner_name(path: str) -> str | None:
    """That of the one file in a zip file."""
    if compression_of(path) != "zip":
        return None
    with explained(path), storage.open_file(path) as file, _only_member(zipfile.ZipFile(file), path) as member:
        return member.name


@contextlib.contextmanager
def open_seekable(path: str, compression: str | None) -> Iterator[IO[bytes]]:
    """For formats that are read out of order. A compressed file is unpacked into a temporary one."""
    with open_plain(path, compression) as plain:
        if compression is None:
            yield plain
            return
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(plain, unpacked)
            unpacked.seek(0)
            yield unpacked


@contextlib.contextmanager
def explained(path: str, *others: type[Exception]) -> Iterator[None]:
    """Turn a failure to read a file into an error that names it. `others` are those that one library raises."""
    try:
        yield
    except (*_FAULTS, *others) as error:
        if isinstance(error, MemoryError):
            raise
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        cure = "Check that it is whole, readable, and of the format that the job says"
        raise DataError(f"{storage.shown(path)} cannot be read: {cause}. {cure}.") from error


def _only_member(archive: zipfile.ZipFile, path: str) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", name)]
    if len(names) != 1:
        raise DataError(f"{storage.shown(path)} holds {len(names)} files: {listed(names, 5)}. Unpack it first.")
    return open_member(archive, names[0], path)


def open_member(archive: zipfile.ZipFile, name: str, path: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except (RuntimeError, ValueError) as error:
        raise DataError(f"{storage.shown(path)} cannot be opened: {error}. Unpack it first.") from None
