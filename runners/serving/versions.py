"""Keeps the newest export of a folder loaded."""

import contextlib
import ctypes
import gc
import threading
import weakref
from collections.abc import Iterator

from runners.serving.model import Model
from transforms import storage
from transforms.console import plain
from transforms.errors import DataError, FullpassError, StoreError
from transforms.exports import MODEL_FILE, export_numbers
from transforms.progress import log
from transforms.stores.base import FileState

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_LOOKS_AT_A_STORE = 10

_Files = dict[str, FileState | None]


class Versions:
    """`current` is the newest export that can be loaded. A request keeps the one that it began with."""

    current: Model

    def __init__(self, out: str) -> None:
        self._out = out
        self._files: _Files = {}
        self._damaged: dict[str, _Files] = {}
        """Each is tried again when its files change, as they do while it is being copied."""
        *newer, oldest = self._folders() or [out]
        if not any(map(self._take_up, newer)):
            self._load(oldest)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        stop = threading.Event()
        threading.Thread(target=self._watch, args=[stop], daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def refresh(self) -> None:
        """Take up a new export, or the one before where the newest has been removed."""
        for folder in self._folders():
            is_current = folder == self.current.folder
            if not (is_current and _files_of(folder) == self._files) and self._take_up(folder):
                log.warning(plain(f"now serving {storage.shown(folder)}"))
                return
            if is_current:
                return

    def _watch(self, stop: threading.Event) -> None:
        pause = _SECONDS_BETWEEN_LOOKS_AT_A_STORE if storage.is_url(self._out) else _SECONDS_BETWEEN_LOOKS
        served, is_unreachable = [weakref.ref(self.current)], False
        while not stop.wait(pause):
            try:
                self.refresh()
                is_unreachable = False
            except (OSError, StoreError) as error:
                if not is_unreachable:
                    log.warning(plain(f"cannot look for a new export: {error}"))
                is_unreachable = True
            if served[-1]() is not self.current:
                served.append(weakref.ref(self.current))
            if served[1:]:
                _release_memory()
                served = [model for model in served if model()]

    def _folders(self) -> list[str]:
        """Newest first."""
        numbered = [f"{self._out}/export/{number}" for number in reversed(export_numbers(self._out))]
        return numbered or [self._out] * storage.exists(f"{self._out}/{MODEL_FILE}")

    def _take_up(self, folder: str) -> bool:
        if (files := _files_of(folder)) == self._damaged.get(folder):
            return False
        try:
            self._load(folder)
        except DataError as error:
            if folder not in self._damaged:
                log.warning(plain(f"passing over a damaged export: {error}"))
            self._damaged[folder] = files
            return False
        self._damaged.pop(folder, None)
        return True

    def _load(self, folder: str) -> None:
        files = _files_of(folder) if storage.exists(f"{folder}/{MODEL_FILE}") else {}
        try:
            self.current, self._files = Model(folder), files
        except (DataError, StoreError):
            raise
        except Exception as error:  # of many kinds, depending on which of its files is damaged
            cause = str(error) if isinstance(error, FullpassError) else repr(error)
            raise DataError(f"{storage.shown(folder)} cannot be loaded: {cause.splitlines()[0]}") from error


def _files_of(folder: str) -> _Files:
    if storage.is_url(folder):
        return dict(storage.objects_at(f"{folder}/"))
    return {name: storage.state_if_any(f"{folder}/{name}") for name in storage.files_below(folder)}


def _release_memory() -> None:
    """A loaded export is full of cycles, and glibc keeps what is freed unless it is told otherwise."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
