"""A folder that the driver and all workers see, through which work goes out, and results and errors come back."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import pickle
import socket
import sys
from collections.abc import Callable
from typing import Any

from fullpass_common.errors import FullpassError, RunnerError, StoreError
from fullpass_common.files import storage
from runners.stopping import as_a_task

_MUST_MATCH = ("fullpass", "apache-beam", "tensorflow-transform")


@dataclasses.dataclass(frozen=True)
class Scratch:
    folder: str

    @classmethod
    def start(cls, folder: str) -> "Scratch":
        storage.write_json(f"{folder}/versions.json", _versions())
        return cls(folder)

    def save(self, name: str, value: Any) -> None:
        storage.write_bytes(f"{self.folder}/{name}", pickle.dumps(value))

    def has(self, name: str) -> bool:
        return storage.exists(f"{self.folder}/{name}")

    def load(self, name: str) -> Any:
        return pickle.loads(storage.read_bytes(f"{self.folder}/{name}"))

    def make_group(self, group: str) -> None:
        storage.make_folder(f"{self.folder}/{group}")

    def names(self, group: str) -> list[str]:
        names = storage.names_in(f"{self.folder}/{group}")
        return [f"{group}/{name}" for name in names if not storage.is_partial(name)]

    def load_all(self, group: str) -> list[Any]:
        return storage.for_each(self.load, self.names(group))

    def guarded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function on a worker. A runner would bury a user's error in its own, so it is also left here."""
        _check_worker(self.folder)
        try:
            with as_a_task(self.folder):
                return function(*arguments)
        except StoreError:
            raise  # which another attempt may not meet
        except FullpassError as error:
            with contextlib.suppress(OSError, StoreError):  # which would hide the error itself
                self.save("error", error)
            raise

    def raise_any_error(self) -> None:
        if self.has("error"):
            raise self.load("error") from None


@functools.lru_cache(maxsize=8)
def _check_worker(folder: str) -> None:
    worker = f"the worker on {socket.gethostname()}"
    try:
        expected = storage.read_json(f"{folder}/versions.json")
    except FileNotFoundError:
        cure = "Put the source and the results on an object store, or on a disk that all workers mount at the same path"
        raise RunnerError(f"{worker} cannot see {folder}. {cure}.") from None
    for name, version in _versions().items():
        if version != expected[name]:
            cause = f"{worker} has {name} {version}, and the job was submitted with {expected[name]}"
            raise RunnerError(f"{cause}. Install the same version on both.")


def _versions() -> dict[str, str]:
    python = {"Python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    return python | {name: importlib.metadata.version(name) for name in _MUST_MATCH}
