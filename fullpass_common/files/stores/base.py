"""What fullpass needs of an object store."""

import abc
from collections.abc import Iterator
from typing import IO, Any, ClassVar, NamedTuple


class FileState(NamedTuple):
    size: int
    version: str = ""
    """Changes when the file is written."""
    status: str = ""
    """On a disk, this also changes where a copy has kept its original's time."""


class Store(abc.ABC):
    cure: ClassVar[str]
    """What to check when it cannot be reached."""

    def __init__(self, options: Any) -> None:
        self.options = options

    @abc.abstractmethod
    def state(self, url: str) -> FileState: ...

    @abc.abstractmethod
    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes: ...

    @abc.abstractmethod
    def upload(self, file: IO[bytes], url: str) -> None:
        """The object appears whole or not at all."""

    @abc.abstractmethod
    def read_with_version(self, url: str) -> tuple[bytes, str]:
        """A small object, and a version for `write_if` that is no newer than this content."""

    @abc.abstractmethod
    def write_if(self, url: str, content: bytes, version: str | None) -> None:
        """Does nothing unless the object is still of this version or, for None, is still absent."""

    @abc.abstractmethod
    def copy(self, url: str, target: str) -> None: ...

    @abc.abstractmethod
    def list(self, prefix: str, deep: bool) -> Iterator[tuple[str, FileState]]:
        """By URL. Unless `deep`, what lies below a further slash may be given as one URL that ends with it."""

    @abc.abstractmethod
    def delete(self, url: str) -> None: ...

    @abc.abstractmethod
    def says_not_found(self, error: Exception) -> bool: ...


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
