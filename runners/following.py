"""Follows a job that runs elsewhere, and says why it failed."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.runners.runner import PipelineState

from fullpass_common import errors
from fullpass_common.errors import FullpassError
from fullpass_common.terminal.interruptions import terminated_as_interrupted, uninterrupted
from fullpass_common.terminal.progress import progress_bar

_LAST_LINES = 6
# Beam prints the error twice, and adds the step's name the second time.
_OUR_ERROR = re.compile(r"(?s).*fullpass_common\.errors\.((?:Data|Job|Runner)Error): (.*?) \[while running '")


@contextlib.contextmanager
def submitted(submit: Callable[[], Any], cancel: Callable[[Any], None]) -> Iterator[Any]:
    """A job that is cancelled on Ctrl-C or an error. Ctrl-C waits for the submission, or the job could not be found."""
    result = None
    with terminated_as_interrupted():
        try:
            with uninterrupted():
                result = submit()
            yield result
        except BaseException:
            if result is not None:
                cancel(result)
            raise


def follow(name: str, state: Callable[[], str], longest_pause: float) -> str:
    """The state in which a job ends."""
    pause = 0.2
    with progress_bar(f"Running {name}", None, "", bar_format="{desc}: {elapsed}") as bar:
        while not PipelineState.is_terminal(now := state()):
            bar.update(1)
            time.sleep(pause := min(pause * 1.2, longest_pause))
    return now


def error_in(message: str) -> FullpassError | None:
    """An error of ours that no retry can mend, from a runner's message with a worker's traceback."""
    found = _OUR_ERROR.match(message)
    return getattr(errors, found[1])(found[2]) if found else None


def cause_in(message: str) -> str:
    """From a runner's message, which may wrap a worker's traceback in Java's, the lines that say what went wrong."""
    if "Traceback (most recent call last)" in message:
        after_frames = re.split(r'\n  File ".*(?:\n    .*)*', message)[-1]
        message = re.split(r"\n\s+at |\n\npassed through", after_frames)[0]
    message = re.sub(r"\s*\[while running '.*'\]|fullpass_common\.errors\.\w+: ", "", message)
    return "\n".join(message.strip().splitlines()[:_LAST_LINES]).rstrip(".")
