"""The errors that a user can cause, and help with wording them."""

import difflib
from collections.abc import Iterable

KeyPath = tuple[str | int, ...]


class FullpassError(Exception):
    """A failure whose message names the place, the cause and the cure."""


class DataError(FullpassError):
    """The data, or a folder that an earlier command wrote, cannot be used."""


class DivergedError(DataError):
    """A training's loss is no longer finite."""


class StoreError(FullpassError):
    """An object store does not answer, or refuses. This says nothing of the file, so no row is rejected for it."""


class RunnerError(FullpassError):
    """A cluster or a service cannot run the job."""


class JobError(FullpassError, ValueError):
    """The job or a command's arguments are wrong."""


class JobKeyError(JobError):
    """Faults at known keys of a job, to which a job file adds line numbers."""

    def __init__(self, faults: list[tuple[KeyPath, str]]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(at_key(path, message) for path, message in self.faults)


def first_line(error: BaseException) -> str:
    """Of a library's message, to go into a sentence of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def at_key(path: KeyPath, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def quoted(value: object, limit: int = 60) -> str:
    """A user's value, shortened and with its control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def listed(values: Iterable[object], limit: int = 30) -> str:
    values = list(values)
    shown = ", ".join(quoted(value) for value in values[:limit])
    return shown + (f" and {len(values) - limit:,} more" if len(values) > limit else "")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A question that offers the nearest choice, or nothing where none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {quoted(nearest[0])}?" if nearest else ""
