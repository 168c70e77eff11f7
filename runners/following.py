"""Follows a job that runs elsewhere, and says why it failed."""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.runners.runner import PipelineState

from fullpass_common.errors import StoreError
from fullpass_common.terminal.interruptions import terminated_as_interrupted, uninterrupted
from fullpass_common.terminal.progress import progress_bar
from runners.scratch import Scratch

_LAST_LINES = 6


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


def follow(name: str, scratch: Scratch, state: Callable[[], str], longest_pause: float) -> str:
    """The state in which a pass's job ends. An error that no retry can mend is raised at once."""
    pause = 0.2
    with progress_bar(name.title(), None, " tasks") as bar:
        while not PipelineState.is_terminal(now := state()):
            with contextlib.suppress(StoreError):  # a bad moment of the store's is no reason to end hours of work
                scratch.raise_any_error()
                if not bar.disable:
                    bar.update(len(scratch.names(name)) - bar.n)
            time.sleep(pause := min(pause * 1.2, longest_pause))
    return now


def cause_in(message: str) -> str:
    """From a runner's message, which may wrap a worker's traceback in Java's, the lines that say what went wrong."""
    if "Traceback (most recent call last)" in message:
        after_frames = re.split(r'\n  File ".*(?:\n    .*)*', message)[-1]
        message = re.split(r"\n\s+at |\n\npassed through", after_frames)[0]
    message = re.sub(r"\s*\[while running '.*'\]|fullpass_common\.errors\.\w+: ", "", message)
    return "\n".join(message.strip().splitlines()[:_LAST_LINES]).rstrip(".")
