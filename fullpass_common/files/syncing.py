"""Has the system write files to the disk. Left alone, it may write a name long before the content that it names."""

import errno
import os
from typing import IO

# A folder that may be passed but not read, and a file system that cannot sync one.
_NOT_POSSIBLE = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)


def sync_content(path: str) -> None:
    """A file, or a folder with all below it."""
    for folder, _, names in os.walk(path):
        for name in names:
            _sync(f"{folder}/{name}")
        if folder != path:
            _sync(folder)
    _sync(path)


def write_behind(file: IO[bytes]) -> None:
    """Has the disk start on what this file has got so far, and frees the pages that it has finished with.

    So a later sync has little to wait for, and a large file pushes nothing out of memory that will be read again.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync_name(path: str) -> None:
    """The folders on the way to it, any of which may be new."""
    folder = os.path.realpath(os.path.dirname(path))
    while not os.path.ismount(folder):
        _sync(folder)
        folder = os.path.dirname(folder)
    _sync(folder)


def _sync(path: str) -> None:
    try:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
    except OSError as error:
        if error.errno not in _NOT_POSSIBLE:
            raise
