"""Files, on the local disk or at any URL that Beam's file systems read."""

import concurrent.futures
import contextlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

from transforms.stores import store_of
from transforms.stores.ranged_file import RangedFile

PARTIAL = ".partial-"
"""Begins the name of what is still being written, or was left by a killed process."""

_REQUESTS_AT_A_TIME = 8

Result = TypeVar("Result")


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", path) is not None


def absolute(path: str | os.PathLike[str], base: str = "") -> str:
    path = os.fspath(path)
    path = path if is_url(path) else os.path.join(base, os.path.expanduser(path))
    if not is_url(path):
        return os.path.abspath(path)
    scheme, _, rest = path.partition("://")
    return f"{scheme}://{os.path.normpath(rest)}"


def shown(path: str) -> str:
    """The shorter of a path's absolute and relative forms, for messages."""
    return path if not os.path.isabs(path) else min(path, os.path.relpath(path), key=len)


def open_file(path: str) -> IO[bytes]:
    return io.BufferedReader(RangedFile(path)) if is_url(path) else open(path, "rb")


@contextlib.contextmanager
def create(path: str) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all. Its folder must exist."""
    if is_url(path):
        with tempfile.TemporaryFile() as spooled:
            yield spooled
            spooled.seek(0)
            with store_of(path) as store:
                store.upload(spooled, path)
        return
    partial = os.path.join(os.path.dirname(path), PARTIAL + uuid.uuid4().hex)
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def read_bytes(path: str) -> bytes:
    if is_url(path):
        with store_of(path) as store:
            return store.read(path)
    with open(path, "rb") as file:
        return file.read()


def write_bytes(path: str, content: bytes) -> None:
    with create(path) as file:
        file.write(content)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(content, indent=indent, allow_nan=False).encode() + b"\n")


def size_of(path: str) -> int:
    if not is_url(path):
        return os.path.getsize(path)
    with store_of(path) as store:
        return store.size(path)


def exists(path: str) -> bool:
    """On an object store only files exist, and no folders."""
    if not is_url(path):
        return os.path.exists(path)
    try:
        return path.count("/") > 2 and size_of(path) >= 0
    except FileNotFoundError:
        return False


def make_folder(path: str) -> str:
    if not is_url(path):
        os.makedirs(path, exist_ok=True)
    return path


def objects_at(prefix: str, deep: bool = True) -> dict[str, int]:
    """The sizes of the objects whose URLs begin so."""
    with store_of(prefix) as store:
        return dict(store.list(prefix, deep))


def names_in(folder: str) -> list[str]:
    """The files and folders directly inside a folder; none where it does not exist."""
    if is_url(folder):
        names = {url[len(folder) + 1 :].split("/")[0] for url in objects_at(f"{folder}/", deep=False)}
        return sorted(filter(None, names))
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def files_below(folder: str) -> list[str]:
    """By their paths from the folder."""
    if is_url(folder):
        below = (url[len(folder) + 1 :] for url in objects_at(f"{folder}/") if not url.endswith("/"))
        # An object may be named so that its copy would land outside the folder that it is copied to.
        return [name for name in below if ".." not in name.split("/")]
    return [os.path.relpath(f"{parent}/{name}", folder) for parent, _, names in os.walk(folder) for name in names]


def copy(source: str, target: str) -> None:
    make_folder(os.path.dirname(target))
    with open_file(source) as original, create(target) as copied:
        shutil.copyfileobj(original, copied, 2**23)


def copy_folder(source: str, target: str, names: Iterable[str] | None = None) -> None:
    """All files below a folder, or those with these paths from it."""
    for_each(lambda name: copy(f"{source}/{name}", f"{target}/{name}"), files_below(source) if names is None else names)


def move(source: str, target: str) -> None:
    """A file, within one disk or store, or from the disk to a store."""
    if not is_url(target):
        os.replace(source, target)
        return
    if is_url(source):
        with store_of(source) as store:
            store.copy(source, target)
    else:
        copy(source, target)
    remove_file(source)


def remove_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_url(path):
            with store_of(path) as store:
                store.delete(path)
        else:
            os.remove(path)


def remove_folder(folder: str) -> None:
    if is_url(folder):
        for_each(remove_file, objects_at(f"{folder}/"))
    else:
        shutil.rmtree(folder, ignore_errors=True)


def remove_partial(folder: str) -> None:
    """What killed writers left directly inside a folder."""
    for name in names_in(folder):
        if name.startswith(PARTIAL):
            (remove_folder if os.path.isdir(path := f"{folder}/{name}") else remove_file)(path)


def for_each(request: Callable[[str], Result], paths: Iterable[str]) -> list[Result]:
    """Several at a time, since a request to a store is mostly waiting."""
    with concurrent.futures.ThreadPoolExecutor(_REQUESTS_AT_A_TIME) as threads:
        return list(threads.map(request, paths))
