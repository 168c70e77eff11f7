"""Opens a file as its plain content, whatever it is compressed with."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from transforms import storage
from transforms.errors import DataError, listed

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip")

_MAGIC = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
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
            yield plain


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
def explained(path: str) -> Iterator[None]:
    """Turn a failure to read a file into an error that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        cure = "Check that it is whole, readable, and of the format that the job says"
        raise DataError(f"{storage.shown(path)} cannot be read: {cause}. {cure}.") from error


def _only_member(archive: zipfile.ZipFile, path: str) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX)|/$", name)]
    if len(names) != 1:
        raise DataError(f"{storage.shown(path)} holds {len(names)} files: {listed(names, 5)}. Unpack it first.")
    try:
        return archive.open(names[0])
    except (RuntimeError, NotImplementedError) as error:
        raise DataError(f"{storage.shown(path)} cannot be opened: {error}. Unpack it first.") from None
