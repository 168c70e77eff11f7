"""Keeps what libraries log off the terminal, without hiding what the user needs: their own warnings, and a crash."""

import contextlib
import io
import logging
import os
import site
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from typing import Any

from fullpass_common import packages
from fullpass_common.patching import replaced
from fullpass_common.terminal.progress import log

_TAIL = "import collections, sys; sys.stdout.buffer.writelines(collections.deque(sys.stdin.buffer, 20))"


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    with _native_output_held_back(), _only_our_log(), _only_the_users_warnings():
        yield


@contextlib.contextmanager
def _native_output_held_back() -> Iterator[None]:
    """TensorFlow writes to descriptor 2 before it reads any setting, so that is diverted, and `sys.stderr` is not.

    It goes to a small process, which prints the last lines unless it is killed first. So they show after a crash alone.
    """
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, terminal := os.dup(2))
        if sys.stderr is sys.__stderr__:
            stream = open(terminal, "w", 1, None, "backslashreplace", closefd=False)  # noqa: SIM115
            stack.enter_context(contextlib.redirect_stderr(stack.enter_context(stream)))
        command = [sys.executable, "-I", "-S", "-c", _TAIL]
        tail = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=terminal, start_new_session=True)
        assert tail.stdin is not None
        os.dup2(tail.stdin.fileno(), 2)
        stack.enter_context(tail)
        stack.callback(tail.kill)
        stack.callback(os.dup2, terminal, 2)
        yield


@contextlib.contextmanager
def _only_our_log() -> Iterator[None]:
    own = logging.StreamHandler()
    own.setFormatter(logging.Formatter("note: %(message)s"))
    with contextlib.ExitStack() as stack:
        for logger, handler in ((logging.getLogger(), logging.NullHandler()), (log, own)):
            logger.addHandler(handler)
            stack.callback(logger.removeHandler, handler)
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).addFilter(_never)
            stack.callback(logging.getLogger(name).removeFilter, _never)
        yield


def _never(record: logging.LogRecord) -> bool:
    return False


@contextlib.contextmanager
def _only_the_users_warnings() -> Iterator[None]:
    """Those that point into a library, or into fullpass, are nothing that the user can mend."""
    ours = [os.path.join(packages.FOLDER, name, "") for name in packages.NAMES]
    not_the_users = (*ours, sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<")
    show = warnings.showwarning

    def show_if_the_users(message: Any, category: type[Warning], filename: str, *rest: Any, **named: Any) -> None:
        if not filename.startswith(not_the_users):
            show(message, category, filename, *rest, **named)

    with replaced(warnings, showwarning=show_if_the_users):
        yield
