"""Stops the local runner's threads together, on an error or on Ctrl-C. Left to Beam, each would finish its share."""

import concurrent.futures
import contextlib
import contextvars
import functools
import threading
import uuid
from collections.abc import Callable, Iterator

_PATIENCE_SECONDS = 20  # for a thread that is stuck in the user's code


class _Stopped(Exception):
    pass


class _Crew:
    """The tasks of one pipeline."""

    def __init__(self) -> None:
        self.is_stopped = False
        self.failure: Exception | None = None
        self.busy = 0
        self.changed = threading.Condition()


_crews: dict[str, _Crew] = {}
_own = threading.local()

run_being_built: contextvars.ContextVar[str] = contextvars.ContextVar("run_being_built", default="")
"""By which a step finds its crew, after Beam has pickled it."""


@contextlib.contextmanager
def stoppable() -> Iterator[Callable[..., None]]:
    """For the steps that are made inside it. Gives the function that runs their pipeline."""
    token = run_being_built.set(run := uuid.uuid4().hex)
    try:
        yield functools.partial(_run_stoppably, run)
    finally:
        run_being_built.reset(token)


def _run_stoppably(run: str, pipeline: Callable[[], object], meanwhile: Callable[[], object] = lambda: None) -> None:
    """Returns, or raises the first task's failure, only once no task of this run is at work."""
    crew = _crews[run] = _Crew()
    thread = concurrent.futures.ThreadPoolExecutor(1)
    running = thread.submit(pipeline)
    thread.shutdown(wait=False)
    try:
        meanwhile()
        running.result()
    except BaseException as error:
        # The crew stays listed, for a thread that comes to its next task later.
        crew.is_stopped = True
        concurrent.futures.wait([running], _PATIENCE_SECONDS)
        with crew.changed:
            crew.changed.wait_for(lambda: not crew.busy, _PATIENCE_SECONDS)
        if crew.failure is None or not isinstance(error, Exception):
            raise
    if crew.failure:
        raise crew.failure
    del _crews[run]


@contextlib.contextmanager
def as_a_task(run: str) -> Iterator[None]:
    """On another runner's worker this does nothing: there, the driver cancels the job."""
    if (crew := _crews.get(run)) is None:
        yield
        return
    with crew.changed:
        crew.busy += 1
    _own.crew = crew
    try:
        stop_if_asked()
        yield
    except Exception as error:
        if not crew.is_stopped:
            crew.failure, crew.is_stopped = error, True
        raise
    finally:
        _own.crew = None
        with crew.changed:
            crew.busy -= 1
            crew.changed.notify_all()


def stop_if_asked() -> None:
    """For a long task to call between its batches."""
    if (crew := getattr(_own, "crew", None)) and crew.is_stopped:
        raise _Stopped
