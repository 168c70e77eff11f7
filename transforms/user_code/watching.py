"""Notes what the user's code reads, so that what it has made is not reused once any of that has changed."""

import contextlib
import functools
import glob
import importlib.util
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from fullpass_common import packages
from fullpass_common.files import storage
from fullpass_common.files.stores.base import FileState

OTHER_PROGRAMS = "what the job's code asks of a database or another program"
"""Stands among the paths, with a state that no file has."""
_OF_THE_SYSTEM = ("/dev/", "/proc/", "/sys/")
_LISTS_A_FOLDER = ("os.listdir", "os.scandir")
_EVENTS = frozenset(("open", *_LISTS_A_FOLDER, "socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system"))

_thread = threading.local()
_read: dict[str, FileState | None] = {}
"""As each was when it was first opened. By any job's code, since jobs in one process may share a module."""
_written: set[str] = set()


@contextlib.contextmanager
def watched(is_on: bool = True) -> Iterator[None]:
    """For what this thread opens."""
    _listen()
    was_watched, _thread.is_watched = is_watched(), is_on
    try:
        yield
    finally:
        _thread.is_watched = was_watched


def is_watched() -> bool:
    return getattr(_thread, "is_watched", False)


def note(path: str) -> None:
    """That a file is read, or a folder is listed."""
    if path not in _read and not path.startswith(_OF_THE_SYSTEM) and not is_installed(f"{path}/"):
        _read[path] = storage.state_if_any(path)


def files_read() -> dict[str, FileState | None]:
    """Without those that the code has written itself, or that have come or gone meanwhile, as temporary ones do."""
    read = ((path, then) for path, then in dict(_read).items() if path not in _written)
    return {path: then for path, then in read if path == OTHER_PROGRAMS or bool(then) == storage.exists(path)}


def add(read: dict[str, FileState | None]) -> None:
    """What `files_read` has given in another process."""
    for path, then in read.items():
        _read.setdefault(path, then)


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
    folders += [sysconfig.get_path("stdlib"), *(f"{packages.FOLDER}/{package}" for package in packages.NAMES)]
    return tuple(f"{folder}/" for folder in folders)


@functools.cache
def _listen() -> None:
    """Python cannot remove such a hook, so a process that runs no code of the user's gets none."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not is_watched() or isinstance(arguments[0], int):
        return
    with watched(False):  # what follows lists folders too
        if event == "open":
            _on_open(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])
        elif event in _LISTS_A_FOLDER and _is_users_doing():
            note(os.path.abspath(os.fsdecode(arguments[0] or ".")))
        elif _is_users_doing():
            _read[OTHER_PROGRAMS] = FileState(-1)


def _is_users_doing() -> bool:
    """As opposed to that of Python's search for a module, or of a library that is being imported."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if file.startswith("<frozen importlib") or not (file.startswith("<") or is_installed(file)):
            return not file.startswith("<")
    return False


def _on_open(path: str, flags: int) -> None:
    if flags & (os.O_WRONLY | os.O_CREAT):
        _written.add(path)
        return
    with contextlib.suppress(ValueError):  # it is no compiled module
        path = importlib.util.source_from_cache(path)
    if not os.path.isdir(path):
        note(path)
