"""Finds the files that a source's paths name."""

import dataclasses
import fnmatch
import glob
import os
import re
import unicodedata

from transforms.errors import DataError, suggestion
from transforms.files import storage
from transforms.files.stores.base import FileState
from transforms.sections import Source

_WILDCARD = re.compile(r"[*?\[]")
_NOT_DATA = re.compile(
    r"\..*|~\$.*|_(SUCCESS|DONE|STARTED|READY)|_(common_)?metadata|_(started|committed)_.*|_temporary"
    r"|__MACOSX|.*\$folder\$|.*\.crc|Thumbs\.db|desktop\.ini|Icon\r|@eaDir|.*:Zone\.Identifier|"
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
    state: FileState | None = None
    """As it was when it was listed."""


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
    on_stores = dict(zip(urls, storage.for_each(_match, urls), strict=True))
    for pattern in patterns:
        folder, states = on_stores.get(pattern) or _match(pattern)
        matched, named = [], spellings(pattern)
        for path, state in sorted(states.items()):
            below, is_named = path.removeprefix(folder).lstrip("/"), path in named
            if is_named or not _is_marker(below, state):
                identity = "" if is_named and isinstance(paths, str) else below
                matched.append(InputFile(path, state.size, split, identity, state=state))
        if not matched:
            hint = suggestion(os.path.basename(pattern), storage.names_in(folder))
            cure = "Check the path; in a job file it is relative to that file"
            raise DataError(f"{storage.shown(pattern)}: there is no such file.{hint} {cure}.")
        files += matched
    return files


def spellings(path: str) -> list[str]:
    """As it is; with Windows's separators turned; and with its accents composed or, as macOS writes them, not."""
    turned = path.replace("\\", "/")
    return list(dict.fromkeys([path, turned, *(unicodedata.normalize(form, turned) for form in ("NFC", "NFD"))]))


def _is_marker(below: str, state: FileState) -> bool:
    parts = below.split("/")
    return any(map(_NOT_DATA.fullmatch, parts)) or (not state.size and "." not in parts[-1])


def _match(pattern: str) -> tuple[str, dict[str, FileState]]:
    """The pattern's fixed folder, and the files. What exists is taken literally, so a name may have brackets."""
    folders = []
    for spelling in spellings(pattern):
        if (storage.is_url(spelling) or os.path.isfile(spelling)) and (state := storage.state_if_any(spelling)):
            return os.path.dirname(spelling), {spelling: state}
        folder, rest = _fixed_part(spelling)
        # Brackets that match nothing as a choice of letters are part of a name.
        for below in dict.fromkeys([rest, rest.replace("[", "[[]")]):
            if states := _files_matching(folder, _in_any_case(below)):
                return folder, states
        folders.append(folder if rest != "**" else os.path.dirname(folder))
    return folders[0], {}


def _fixed_part(pattern: str) -> tuple[str, str]:
    """A folder stands for all files below it."""
    folder = pattern
    if storage.is_url(pattern):
        while _WILDCARD.search(folder) and not storage.names_in(folder):
            folder = os.path.dirname(folder)
    else:
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
    return folder, pattern.removeprefix(folder).lstrip("/") or "**"


def _in_any_case(pattern: str) -> str:
    """`*.jpg` also matches `IMG_1.JPG`, which would otherwise be left out with no word."""

    def either(extensions: re.Match[str]) -> str:
        return re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", extensions[0])

    return re.sub(r"(\.[A-Za-z0-9]+)+$", either, pattern) if re.search(r"[*?]", pattern) else pattern


def _files_matching(folder: str, pattern: str) -> dict[str, FileState]:
    if not storage.is_url(folder):
        paths = (os.path.join(folder, name) for name in glob.iglob(pattern, root_dir=folder, recursive=True))
        return {path: storage.state_of(path) for path in paths if os.path.isfile(path)}
    objects = storage.objects_at(f"{folder}/{_WILDCARD.split(pattern)[0]}").items()
    return {url: state for url, state in objects if _fits(url[len(folder) + 1 :].split("/"), pattern.split("/"))}


def _fits(names: list[str], pattern: list[str]) -> bool:
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return not pattern[1:] or any(_fits(names[skipped:], pattern[1:]) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _fits(names[1:], pattern[1:])
