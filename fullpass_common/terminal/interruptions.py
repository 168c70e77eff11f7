"""What can end a run from outside: a signal, a full disk, or the end of memory."""

import contextlib
import errno
import os
import signal
import threading
from collections.abc import Iterator

from fullpass_common.errors import FullpassError
from fullpass_common.files import storage

# TensorFlow, HDF5 and Beam each pass the system's words on inside an error of their own.
_NO_ROOM = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))


class ExhaustionError(FullpassError):
    """The disk or the memory has run out."""


@contextlib.contextmanager
def terminated_as_interrupted() -> Iterator[None]:
    """A scheduler ends a command with SIGTERM, which would leave its jobs running and its drafts behind."""
    is_ours = _is_main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """For steps that belong together. Ctrl-C takes effect after them, and a second one at once."""
    received: list[int] = []

    def hold(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    signals = (signal.SIGINT, signal.SIGTERM) if _is_main_thread() else ()
    earlier = {number: signal.signal(number, hold) for number in signals}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def exhaustion_explained(target: str) -> Iterator[None]:
    """`target` is what is being written."""
    try:
        yield
    except Exception as error:
        whole = "The earlier result, if any, is whole"
        for cause in _causes(error):
            if isinstance(cause, MemoryError):
                cure = "Give the run more memory or fewer --workers"
                raise ExhaustionError(f"{storage.shown(target)}: the memory ran out. {whole}. {cure}.") from error
            if words := next((words for words in _NO_ROOM if words in str(cause)), None):
                cure = "Make room there and in the temporary folder (TMPDIR), and run the same command again"
                problem = f"{storage.shown(target)} cannot be written: {words.lower()}"
                raise ExhaustionError(f"{problem}. {whole}. {cure}.") from error
        raise


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Those of our own errors are left out, whose words may quote the user's data."""
    while error is not None:
        if not isinstance(error, FullpassError):
            yield error
        error = error.__cause__ or error.__context__


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
