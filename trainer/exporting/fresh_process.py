"""A process with TensorFlow alone, in which to try an export.

The process that has made an export holds Python functions, operations and tables that no other has.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Iterator

import numpy as np

from fullpass_common.errors import DataError
from trainer.exporting import stock_answers

Batch = dict[str, np.ndarray]

_IDLE_SECONDS = 120


class FreshProcess:
    """It ends when its input does, and so never outlives this one by more than its import."""

    def __init__(self) -> None:
        settings = {"CUDA_VISIBLE_DEVICES": "-1", "KERAS_BACKEND": "tensorflow"}
        settings["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-P", stock_answers.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | settings,
            start_new_session=True,  # out of reach of a Ctrl-C that is meant for a notebook's cell
        )
        self.is_fresh = True

    def answers(self, folder: str, needs: list[str], calls: list[Batch]) -> list[Batch]:
        """What the export answers to each call, after importing the modules that it `needs`."""
        process, self.is_fresh = self._process, False
        assert process.stdin and process.stdout
        try:
            pickle.dump((folder, needs, calls), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            cause = f"the process that checks it ended with the code {process.wait()}"
            raise DataError(f"the export was not published: {cause}. See that there is memory for both.") from None
        self.is_fresh = not needs
        if isinstance(reply, str):
            cause = f"it fails in a process that has imported only {' and '.join(['tensorflow', *needs])}"
            cure = "See that the model and `preprocess` use only their operations, read no file, and take one row alone"
            raise DataError(f"the export was not published: {cause}: {_gist(reply)}. {cure}.")
        return reply

    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


_idle: list[FreshProcess] = []


@contextlib.contextmanager
def fresh_process() -> Iterator[FreshProcess]:
    """Its import takes seconds. So it runs beside the caller's work, and waits a while for the next export."""
    process = _take_idle() or FreshProcess()
    try:
        yield process
    finally:
        if process.is_fresh:
            _idle.append(process)
            (timer := threading.Timer(_IDLE_SECONDS, _stop_if_idle, [process])).daemon = True
            timer.start()
        else:
            process.stop()


def _take_idle() -> FreshProcess | None:
    with contextlib.suppress(IndexError):
        if (process := _idle.pop()).is_running():
            return process
    return None


def _stop_if_idle(process: FreshProcess) -> None:
    with contextlib.suppress(ValueError):
        _idle.remove(process)
        process.stop()


def _gist(error: str) -> str:
    """TensorFlow puts the cause of a failure between a traceback and the names of nodes."""
    lines = [
        line for line in error.splitlines() if line and not re.match(r"\s|Graph execution|Detected at|<stack", line)
    ]
    return re.split(r" in binary running|\. ", lines[0])[0].rstrip(".") if lines else error
