"""Follows a job that runs elsewhere, and says why it failed."""

import contextlib
import re
import time
from collections.abc import Callable

from apache_beam.runners.runner import PipelineState

from etl.engines.scratch import Scratch
from transforms.errors import StoreError
from transforms.interruptions import terminated_as_interrupted
from transforms.progress import progress_bar

_LAST_LINES = 6


def follow(
    name: str, scratch: Scratch, state: Callable[[], str], cancel: Callable[[], None], longest_pause: float
) -> str:
    """The state in which a pass's job ends. It is cancelled on Ctrl-C, and on an error that no retry can mend."""
    pause = 0.2
    try:
        with terminated_as_interrupted(), progress_bar(name.title(), None, " tasks") as bar:
            while not PipelineState.is_terminal(now := state()):
                with contextlib.suppress(StoreError):  # a bad moment of the store's is no reason to end hours of work
                    scratch.raise_any_error()
                    if not bar.disable:
                        bar.update(len(scratch.names(name)) - bar.n)
                time.sleep(pause := min(pause * 1.2, longest_pause))
    except BaseException:
        cancel()
        raise
    return now


def cause_in(message: str) -> str:
    """From a runner's message, which may wrap a worker's traceback in Java's, the lines that say what went wrong."""
    if "Traceback (most recent call last)" in message:
        after_frames = re.split(r'\n  File ".*(?:\n    .*)*', message)[-1]
        message = re.split(r"\n\s+at |\n\npassed through", after_frames)[0]
    message = re.sub(r"\s*\[while running '.*'\]|transforms\.errors\.\w+: ", "", message)
    return "\n".join(message.strip().splitlines()[:_LAST_LINES]).rstrip(".")
