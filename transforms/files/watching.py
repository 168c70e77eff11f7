"""Notes which files the user's code opens, so that what it has made is not reused once one of them has changed."""

import contextlib
import functools
import glob
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from typing import Any

from transforms.files import storage
from transforms.files.stores.base import FileState

OUR_PACKAGES = ("etl", "runners", "trainer", "transforms")
OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OF_THE_SYSTEM = ("/dev/", "/proc/", "/sys/")

_thread = threading.local()
_read: dict[str, FileState | None] = {}
"""As each was when it was first opened. By any job's code, since jobs in one process may share a module."""
_written: set[str] = set()


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """For what this thread opens."""
    _listen()
    was_watched, _thread.is_watched = is_watched(), True
    try:
        yield
    finally:
        _thread.is_watched = was_watched


def is_watched() -> bool:
    return getattr(_thread, "is_watched", False)


def note(path: str) -> None:
    """That a file is read."""
    if path not in _read and not path.startswith(_OF_THE_SYSTEM) and not is_installed(path) and not os.path.isdir(path):
        _read[path] = storage.state_if_any(path)


def files_read() -> dict[str, FileState | None]:
    """Without those that the code has written itself, or that have come or gone meanwhile, as temporary ones do."""
    read = dict(_read).items()
    return {path: then for path, then in read if path not in _written and bool(then) == storage.exists(path)}


def start_anew_if_changed() -> list[str]:
    """If any of the files that were read has changed since, returns them all and forgets them."""
    if all(path in _written or storage.state_if_any(path) == then for path, then in dict(_read).items()):
        return []
    paths = list(_read)
    _read.clear()
    return paths


def is_installed(path: str) -> bool:
    """Whether a file is part of Python, of a library or of fullpass."""
    return path.startswith(_libraries(tuple(sys.path)))


@functools.lru_cache(16)
def _libraries(search_path: tuple[str, ...]) -> tuple[str, ...]:
    folders = [os.path.abspath(each) for each in search_path if glob.glob("*.dist-info", root_dir=each or None)]
    folders += [sysconfig.get_path("stdlib"), *(f"{OUR_FOLDER}/{package}" for package in OUR_PACKAGES)]
    return tuple(f"{folder}/" for folder in folders)


@functools.cache
def _listen() -> None:
    """Python cannot remove such a hook, so a process that runs no code of the user's gets none."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not is_watched() or isinstance(arguments[0], int):
        return
    path = os.path.abspath(os.fsdecode(arguments[0]))
    if arguments[2] & (os.O_WRONLY | os.O_CREAT):
        _written.add(path)
        return
    with contextlib.suppress(ValueError):  # it is no compiled module
        path = importlib.util.source_from_cache(path)
    note(path)
