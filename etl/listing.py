"""Finds the files that a source's paths name."""

import dataclasses
import fnmatch
import glob
import os
import re

from transforms import storage
from transforms.errors import DataError, suggestion
from transforms.sections import Source

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = re.compile(
    r"\..*|~\$.*|_SUCCESS|_(common_)?metadata|_(started|committed)_.*|_temporary|__MACOSX|.*\$folder\$|.*\.crc"
    r"|Thumbs\.db|desktop\.ini|"
)


@dataclasses.dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    split: str
    """The split that it was given for. Files that are yet to be split count as `train`."""
    identity: str
    """Its path below the pattern's fixed folder, on which its rows' splits depend. Empty for a file named alone."""
    partners: tuple["InputFile", ...] = ()
    """The files that it is zipped with."""


def list_files(source: Source) -> list[InputFile]:
    if source.zipped:
        return zip_files([list_files(part) for part in source.zipped])
    found: dict[str, InputFile] = {}
    for split, paths in source.paths_by_split().items():
        for file in match_files(paths, split):
            earlier = found.setdefault(file.path if storage.is_url(file.path) else os.path.realpath(file.path), file)
            if earlier.split != split:
                cause = f"source.path gives this file for both {earlier.split} and {split}"
                raise DataError(f"{storage.shown(file.path)}: {cause}. Give each split files of its own.")
    return list(found.values())


def zip_files(parts: list[list[InputFile]]) -> list[InputFile]:
    """Pair the files of several sources in their order."""
    if any([file.split for file in files] != [file.split for file in parts[0]] for files in parts):
        counts = " and ".join(str(len(files)) for files in parts)
        raise DataError(f"source: zipped sources need the same number of files in each split, but have {counts}.")
    return [dataclasses.replace(first, partners=tuple(others)) for first, *others in zip(*parts, strict=True)]


def match_files(paths: str | list[str], split: str = "train") -> list[InputFile]:
    """The files in the order of their patterns, and sorted within each."""
    files = []
    patterns = [paths] if isinstance(paths, str) else paths
    urls = list(filter(storage.is_url, patterns))
    on_stores = dict(zip(urls, storage.for_each(_match_url, urls), strict=True))
    for pattern in patterns:
        folder, sizes = on_stores.get(pattern) or _match_local(pattern)
        matched = []
        for path, size in sorted(sizes.items()):
            below = path.removeprefix(folder).lstrip("/")
            if path == pattern or not any(_NOT_DATA.fullmatch(part) for part in below.split("/")):
                matched.append(InputFile(path, size, split, "" if path == paths else below))
        if not matched:
            hint = suggestion(os.path.basename(pattern), storage.names_in(folder))
            cure = "Check the path; in a job file it is relative to that file"
            raise DataError(f"{storage.shown(pattern)}: there is no such file.{hint} {cure}.")
        files += matched
    return files


def _match_local(pattern: str) -> tuple[str, dict[str, int]]:
    if os.path.isfile(pattern):
        return os.path.dirname(pattern), {pattern: os.path.getsize(pattern)}
    # What exists is taken literally, so a folder may have brackets in its name.
    folder = pattern
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    rest = pattern.removeprefix(folder).lstrip("/") or "**"
    paths = (os.path.join(folder, name) for name in glob.iglob(rest, root_dir=folder, recursive=True))
    return folder, {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}


def _match_url(pattern: str) -> tuple[str, dict[str, int]]:
    """As on a disk: what exists is taken literally, and a folder stands for all files below it."""
    if storage.exists(pattern):
        return os.path.dirname(pattern), {pattern: storage.size_of(pattern)}
    folder = pattern
    while _WILDCARD.search(folder) and not storage.names_in(folder):
        folder = os.path.dirname(folder)
    if folder == pattern:
        below = storage.objects_at(f"{folder}/")
        return folder if below else os.path.dirname(folder), below
    rest = pattern[len(folder) + 1 :]
    objects = storage.objects_at(f"{folder}/{_WILDCARD.split(rest)[0]}").items()
    return folder, {url: size for url, size in objects if _fits(url[len(folder) + 1 :].split("/"), rest.split("/"))}


def _fits(names: list[str], pattern: list[str]) -> bool:
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return not pattern[1:] or any(_fits(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])
