"""Files, on the local disk or at any URL that Beam's file systems read."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", path) is not None


def absolute(path: str | os.PathLike[str], base: str = "") -> str:
    path = os.fspath(path)
    if is_url(path):
        return path
    path = os.path.join(base, os.path.expanduser(path))
    return path if is_url(path) else os.path.abspath(path)


def shown(path: str) -> str:
    """The shorter of a path's absolute and relative forms, for messages."""
    return path if is_url(path) else min(path, os.path.relpath(path), key=len)


def beam_files() -> Any:
    from apache_beam.io.filesystems import FileSystems

    return FileSystems


def open_file(path: str) -> IO[bytes]:
    return beam_files().open(path, compression_type="uncompressed") if is_url(path) else open(path, "rb")


@contextlib.contextmanager
def create(path: str) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all. Its folder must exist."""
    if is_url(path):
        with beam_files().create(path, compression_type="uncompressed") as file:
            yield file
        return
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def read_bytes(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def write_bytes(path: str, content: bytes) -> None:
    with create(path) as file:
        file.write(content)


def read_json(path: str) -> Any:
    return json.loads(read_bytes(path))


def write_json(path: str, content: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(content, indent=indent, allow_nan=False).encode() + b"\n")


def exists(path: str) -> bool:
    return bool(beam_files().exists(path)) if is_url(path) else os.path.exists(path)


def make_folder(path: str) -> str:
    if not is_url(path):
        os.makedirs(path, exist_ok=True)
    return path


def names_in(folder: str) -> list[str]:
    """The files and folders directly inside a folder; none where it does not exist."""
    if is_url(folder):
        prefix = folder.rstrip("/") + "/"
        found = beam_files().match([prefix + "**"])[0].metadata_list
        return sorted({entry.path.removeprefix(prefix).split("/")[0] for entry in found})
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


def remove_folder(folder: str) -> None:
    if not is_url(folder):
        shutil.rmtree(folder, ignore_errors=True)
    elif names_in(folder):
        beam_files().delete([folder.rstrip("/") + "/"])
