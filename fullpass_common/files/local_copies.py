"""Bridges between object stores and the libraries that read and write only local paths."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator

from fullpass_common.files import storage


class LocalCopy:
    """A file or a folder at a local `path`. What had to be fetched stays for as long as this object does."""

    def __init__(self, source: str) -> None:
        self.path, self._folder = source, None
        if not storage.is_url(source):
            return
        self._folder = tempfile.TemporaryDirectory(prefix="fullpass-")
        self._removal = weakref.finalize(self, self._folder.cleanup)
        self.path = f"{self._folder.name}/{source.rpartition('/')[2]}"
        if storage.exists(source):
            storage.copy(source, self.path)
        else:
            storage.copy_folder(source, self.path)

    def __enter__(self) -> str:
        return self.path

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._removal()


@contextlib.contextmanager
def draft_folder(folder: str) -> Iterator[str]:
    """A local folder to write in, from which things can be moved into `folder` in one step."""
    if storage.is_url(folder):
        with tempfile.TemporaryDirectory(prefix="fullpass-") as draft:
            yield draft
        return
    try:
        yield storage.make_folder(draft := storage.partial_in(folder))
    finally:
        storage.remove_folder(draft)


@contextlib.contextmanager
def written_locally(target: str) -> Iterator[str]:
    """A local path to write a file to, which then becomes the target in one step."""
    folder, name = os.path.split(target)
    with draft_folder(folder) as local:
        yield f"{local}/{name}"
        storage.move(f"{local}/{name}", target)
