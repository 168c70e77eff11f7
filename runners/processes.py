"""Processes for the local runner's tasks that run Python for each row, of which threads could do only one at a time."""

import contextlib
import contextvars
import io
import os
import pickle
import socket
import subprocess
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from fullpass_common import packages
from fullpass_common.errors import FullpassError, RunnerError
from runners.stopping import stop_if_asked

_SECONDS_TO_NOTICE = 0.1
_PROGRAM = """
import sys
descriptor, folder, *search_path = sys.argv[1:]
sys.path.insert(0, folder)
from fullpass_common import packages
packages.put_first()
sys.path[:] = search_path
from runners.processes import work
work(int(descriptor))
"""

_idle: dict[str, list["_Process"]] = {}
pool_being_built: contextvars.ContextVar[str] = contextvars.ContextVar("pool_being_built", default="")
"""By which a step finds its processes. On other runners there are none, since their workers are processes."""


@contextlib.contextmanager
def process_pool() -> Iterator[None]:
    """For the steps that are made inside it. A process is started when a worker first needs one."""
    token = pool_being_built.set(pool := uuid.uuid4().hex)
    _idle[pool] = []
    try:
        yield
    finally:
        pool_being_built.reset(token)
        for process in _idle.pop(pool):
            process.stop()


def in_a_process(pool: str, function: Callable[[Any], Iterable[Any]], task: Any) -> Iterator[Any]:
    """What the function yields, one item at a time."""
    idle = _idle[pool]
    try:
        process = idle.pop()
    except IndexError:
        process = _Process()
    try:
        yield from process.results(function, task)
    except BaseException:
        process.stop()
        raise
    idle.append(process)


class _Process:
    """It ends when its connection does, and so outlives this one by no more than the making of one item."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), packages.FOLDER, *sys.path]
            # In a session of its own, out of reach of Ctrl-C, which stops it by way of its worker.
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._connection = Connection(ours.detach())

    def results(self, function: Callable[[Any], Iterable[Any]], task: Any) -> Iterator[Any]:
        with self._explained():
            self._connection.send_bytes(cloudpickle.dumps((function, task)))
        while True:
            while not self._connection.poll(_SECONDS_TO_NOTICE):
                stop_if_asked()
            with self._explained():
                message = self._connection.recv_bytes()
            match pickle.loads(message):
                case "item", item:
                    yield item
                case "text", (stream, text):
                    getattr(sys, stream).write(text)
                case "warning", warning:
                    warnings.showwarning(*warning)
                case "error", error:
                    raise error
                case _:
                    return

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            cause = f"a process that was reading the source ended with the code {self._process.wait()}"
            raise RunnerError(f"{cause}. Check `decode` and the free memory, or run with --workers 1.") from None


class _Forwarded(io.TextIOBase):
    def __init__(self, stream: str, send: Callable[[str, Any], None]) -> None:
        self._stream, self._send = stream, send

    def write(self, text: str) -> int:
        self._send("text", (self._stream, text))
        return len(text)


def work(descriptor: int) -> None:
    """The other end. What the user's code prints shows where it would have in a thread."""
    connection = Connection(descriptor)

    def send(kind: str, content: Any) -> None:
        connection.send_bytes(cloudpickle.dumps((kind, content)))

    sys.stdout, sys.stderr = _Forwarded("stdout", send), _Forwarded("stderr", send)
    warnings.showwarning = lambda text, kind, path, line, *_: send("warning", (str(text), kind, path, line))
    with contextlib.suppress(EOFError, OSError):
        while True:
            message = connection.recv_bytes()
            try:
                function, task = pickle.loads(message)
                for item in function(task):
                    send("item", item)
                send("end", None)
            except Exception as error:
                send("error", _sendable(error))
    os._exit(0)


def _sendable(error: Exception) -> Exception:
    """An error of ours goes as its documented class, since a subclass may take other arguments."""
    if isinstance(error, FullpassError):
        return next(kind for kind in type(error).__mro__ if kind.__module__ == FullpassError.__module__)(str(error))
    return error if isinstance(error, OSError | MemoryError) else RuntimeError(traceback.format_exc())
