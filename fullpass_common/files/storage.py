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
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, TypeVar

from fullpass_common.errors import JobError
from fullpass_common.files import syncing
from fullpass_common.files.stores.base import FileState
from fullpass_common.files.stores.ranged_file import RangedFile
from fullpass_common.files.stores.registry import store_of

_PARTIAL = re.compile(r"\.partial-[0-9a-f]{32}")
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


def resolved(path: str) -> str:
    """Without links, so that two paths to one place are equal."""
    return path if is_url(path) else os.path.realpath(path)


def shown(path: str) -> str:
    """The shorter of a path's absolute and relative forms, for messages."""
    return path if not os.path.isabs(path) else min(path, os.path.relpath(path), key=len)


def open_file(path: str) -> IO[bytes]:
    return io.BufferedReader(RangedFile(path)) if is_url(path) else open(path, "rb")


def partial_in(folder: str) -> str:
    """A new path for what is still being written. `remove_partial` clears it if its process is killed."""
    return os.path.join(folder, f".partial-{uuid.uuid4().hex}")


def is_partial(name: str) -> bool:
    return _PARTIAL.fullmatch(name) is not None


@contextlib.contextmanager
def create(path: str, synced: bool = False) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all; if `synced`, after a power cut too. Its folder must exist."""
    if is_url(path):
        with tempfile.TemporaryFile() as spooled:
            yield spooled
            spooled.seek(0)
            with store_of(path) as store:
                store.upload(spooled, path)
        return
    partial = partial_in(os.path.dirname(path))
    try:
        with open(partial, "wb") as file:
            yield file
        (move if synced else os.replace)(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def read_bytes(path: str) -> bytes:
    if is_url(path):
        with store_of(path) as store:
            return store.read(path)
    with open(path, "rb") as file:
        return file.read()


def read_range(url: str, start: int, stop: int) -> bytes:
    """Bytes of an object, in one request."""
    with store_of(url) as store:
        return store.read(url, start, stop)


def write_bytes(path: str, content: bytes, synced: bool = False) -> None:
    with create(path, synced) as file:
        file.write(content)


def write_unless_equal(path: str, content: bytes) -> None:
    if not exists(path) or read_bytes(path) != content:
        write_bytes(path, content, synced=True)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any, indent: int | None = 1, synced: bool = True) -> None:
    write_bytes(path, json.dumps(content, indent=indent, allow_nan=False).encode() + b"\n", synced)


def state_of(path: str) -> FileState:
    if not is_url(path):
        status = os.stat(path)
        return FileState(status.st_size, str(status.st_mtime_ns), str(status.st_ctime_ns))
    with store_of(path) as store:
        return store.state(path)


def state_if_any(path: str) -> FileState | None:
    try:
        return None if is_url(path) and path.count("/") <= 2 else state_of(path)
    except JobError:  # the store's client is not installed, which says nothing of the file
        raise
    except (OSError, ValueError):
        return None


def exists(path: str) -> bool:
    """On an object store only files exist, and no folders."""
    return state_if_any(path) is not None


def make_folder(path: str) -> str:
    if not is_url(path):
        os.makedirs(path, exist_ok=True)
    return path


def objects_at(prefix: str, deep: bool = True) -> dict[str, FileState]:
    """The objects whose URLs begin so."""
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


def states_below(folder: str) -> Mapping[str, FileState | None]:
    """What changes when any file below a folder does."""
    if is_url(folder):
        return objects_at(f"{folder}/")
    return {name: state_if_any(f"{folder}/{name}") for name in files_below(folder)}


def copy(source: str, target: str) -> None:
    make_folder(os.path.dirname(target))
    with open_file(source) as original, create(target) as copied:
        shutil.copyfileobj(original, copied, 2**23)


def copy_folder(source: str, target: str, names: Iterable[str] | None = None) -> None:
    """All files below a folder, or those with these paths from it."""
    for_each(lambda name: copy(f"{source}/{name}", f"{target}/{name}"), files_below(source) if names is None else names)


def move(source: str, target: str) -> None:
    """A file, within one disk or store, or from the disk to a store; or a folder, within one disk.

    After a power cut, the target is whole or as it was before.
    """
    if not is_url(target):
        syncing.sync_content(source)
        os.replace(source, target)
        syncing.sync_name(target)
        return
    if is_url(source):
        with store_of(source) as store:
            store.copy(source, target)
    else:
        copy(source, target)
    remove_file(source)


def sync(path: str) -> None:
    """Returns once a file, or a folder with all in it, would outlast a power cut. An object does from its upload."""
    if not is_url(path):
        syncing.sync_content(path)
        syncing.sync_name(path)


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


def remove(path: str) -> None:
    """A file or a folder. A link is removed, and not followed."""
    if is_url(path) or (os.path.isdir(path) and not os.path.islink(path)):
        remove_folder(path)
    remove_file(path)


def remove_partial(folder: str) -> None:
    """What killed writers left directly inside a folder."""
    for name in filter(is_partial, names_in(folder)):
        remove(f"{folder}/{name}")


def remove_if_empty(folder: str) -> None:
    if not is_url(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def for_each(request: Callable[[str], Result], paths: Iterable[str]) -> list[Result]:
    """Several at a time, since a request to a store is mostly waiting."""
    with concurrent.futures.ThreadPoolExecutor(_REQUESTS_AT_A_TIME) as threads:
        return list(threads.map(request, paths))


def states_of(paths: Iterable[str]) -> list[FileState | None]:
    paths = list(paths)
    return for_each(state_if_any, paths) if any(map(is_url, paths)) else list(map(state_if_any, paths))
