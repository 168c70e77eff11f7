"""Keeps a run from writing into a folder that another run writes or reads."""

import contextlib
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from fullpass_common.errors import DataError, StoreError
from fullpass_common.files import storage
from fullpass_common.files.stores.registry import store_of
from fullpass_common.terminal.progress import log

_BEAT_SECONDS = 5.0
_MISSED_BEATS = 4


@contextlib.contextmanager
def sole_writer(folder: str, shown: str | None = None) -> Iterator[Callable[[], None]]:
    """Gives a function that fails unless this run is still the folder's writer. Call it before publishing.

    `shown` is what errors name in place of the folder.
    """
    name = storage.shown(shown or folder)
    with _lease(folder, name) if storage.is_url(folder) else _system_lock(folder, name, fcntl.LOCK_EX) as confirm:
        yield confirm


@contextlib.contextmanager
def no_writer(folder: str) -> Iterator[None]:
    """For any number of readers. An object store has no such lock."""
    name = storage.shown(folder)
    with _system_lock(folder, name, fcntl.LOCK_SH) if os.path.isdir(folder) else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def locked(folder: str, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Raises `BlockingIOError` where another process has the lock. The system frees it if this one is killed."""
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, mode | fcntl.LOCK_NB)
        # Its last holder may have removed the folder between the two calls above.
        if not os.path.isdir(folder) or not os.path.samestat(os.fstat(handle), os.stat(folder)):
            raise BlockingIOError
        yield
    finally:
        os.close(handle)


@contextlib.contextmanager
def _system_lock(folder: str, name: str, mode: int) -> Iterator[Callable[[], None]]:
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(storage.make_folder(folder), mode))
        except BlockingIOError:
            raise _taken(name) from None
        except OSError as error:
            if error.filename:
                raise DataError(f"{name} cannot be written: {error.strerror}. Choose another folder.") from None
            log.warning(f"{name} is on a file system with no locks, so see that no other run uses it")
        yield lambda: None


@contextlib.contextmanager
def _lease(folder: str, name: str) -> Iterator[Callable[[], None]]:
    lease, ended = _Lease(f"{folder}/.writer"), threading.Event()

    def keep_beating() -> None:
        while not ended.wait(_BEAT_SECONDS):
            with contextlib.suppress(StoreError):
                if not lease.renew():
                    return

    def confirm() -> None:
        if not lease.renew():
            raise _taken(name)

    if not lease.take():
        raise _taken(name)
    (beating := threading.Thread(target=keep_beating, daemon=True)).start()
    try:
        yield confirm
    finally:
        ended.set()
        beating.join()
        lease.release()


class _Lease:
    """An object that its holder keeps changing. One that stays the same was left by a killed run, and is taken over.

    Each write is conditional on what was last read, so of two runs that have read the same, one alone gets it.
    """

    def __init__(self, url: str) -> None:
        self._url, self._owner = url, uuid.uuid4().hex.encode()

    def take(self) -> bool:
        version, deadline = self._read()[1], time.monotonic() + _BEAT_SECONDS * _MISSED_BEATS
        while version and time.monotonic() < deadline:
            time.sleep(_BEAT_SECONDS / 5)
            if (now := self._read()[1]) not in (version, None):
                return False
            version = now
        return self._write(version)

    def renew(self) -> bool:
        """If so, no other run can take it over until the beats that it may miss have passed."""
        content, version = self._read()
        return content.startswith(self._owner) and self._write(version)

    def release(self) -> None:
        if self.renew():
            storage.remove_file(self._url)

    def _read(self) -> tuple[bytes, str | None]:
        try:
            with store_of(self._url) as store:
                return store.read_with_version(self._url)
        except FileNotFoundError:
            return b"", None

    def _write(self, version: str | None) -> bool:
        with store_of(self._url) as store:
            store.write_if(self._url, b"%b %b" % (self._owner, uuid.uuid4().hex.encode()), version)
        # The store's answer does not tell: a write that the client has sent twice is refused the second time.
        return self._read()[0].startswith(self._owner)


def _taken(name: str) -> DataError:
    return DataError(f"{name} is in use by another run. Wait for it, or choose another place.")
