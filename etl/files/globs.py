"""Paths with wildcards: which files they name, and what the wildcards stand for in each."""

import dataclasses
import fnmatch
import functools
import glob
import itertools
import os
import re
import unicodedata

from fullpass_common.files import storage
from fullpass_common.files.stores.base import FileState

_WILDCARD = re.compile(r"[*?\[]")
_PIECE = re.compile(r"(?s)(?<![^/])\*\*(?:/|$)|\[!?\]?[^\]/]*\]|.")
_MEANINGS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclasses.dataclass(frozen=True)
class Glob:
    folder: str
    """The part that has no wildcard."""
    rest: str

    def files(self) -> dict[str, FileState]:
        if storage.is_url(self.folder):
            objects = storage.objects_at(f"{self.folder}/{_WILDCARD.split(self.rest)[0]}")
            return {url: state for url, state in objects.items() if self.fits(url)}
        names = glob.iglob(_in_any_case(self.rest), root_dir=self.folder, recursive=True)
        paths = (os.path.join(self.folder, name) for name in names)
        return {path: storage.state_of(path) for path in paths if os.path.isfile(path)}

    def below(self, path: str) -> str:
        return path.removeprefix(self.folder).lstrip("/")

    def fits(self, path: str) -> bool:
        is_below = path.startswith(f"{self.folder.rstrip('/')}/")
        return is_below and _compiled(_in_any_case(self.rest)).fullmatch(self.below(path)) is not None

    def wildcards_in(self, path: str) -> str:
        """What they stand for in a path that fits, without the file's extension."""
        name = self.below(path)
        found = _compiled(self.rest, re.IGNORECASE).fullmatch(name)
        text = "/".join(found.groups()) if found else name
        return os.path.splitext(text)[0] if self.rest.endswith("*") else text


def readings(pattern: str) -> list[Glob]:
    """What a pattern may mean, the likeliest first. A folder stands for all files below it."""
    folder = pattern
    if storage.is_url(pattern):
        while _WILDCARD.search(folder) and not storage.names_in(folder):
            folder = os.path.dirname(folder)
    else:
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
    rest = pattern.removeprefix(folder).lstrip("/") or "**"
    # Brackets that match nothing as a choice of letters are part of a name.
    return [Glob(folder, each) for each in dict.fromkeys([rest, rest.replace("[", "[[]")])]


def spellings(path: str) -> list[str]:
    """As it is; with Windows's separators turned; and with its accents composed or, as macOS writes them, not."""
    turned = path.replace("\\", "/")
    return list(dict.fromkeys([path, turned, *(unicodedata.normalize(form, turned) for form in ("NFC", "NFD"))]))


@functools.lru_cache
def _in_any_case(pattern: str) -> str:
    """`*.jpg` also matches `IMG_1.JPG`, which would otherwise be left out with no word."""

    def either(extensions: re.Match[str]) -> str:
        return re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", extensions[0])

    return re.sub(r"(\.[A-Za-z0-9]+)+$", either, pattern) if re.search(r"[*?]", pattern) else pattern


@functools.lru_cache
def _compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """With a group for each run of wildcards."""
    text = ""
    for is_wild, run in itertools.groupby(_PIECE.findall(pattern), lambda piece: piece in _MEANINGS or len(piece) > 1):
        meaning = "".join(_MEANINGS.get(piece) or fnmatch.translate(piece).removesuffix(r"\Z") for piece in run)
        text += f"({meaning})" if is_wild else meaning
    return re.compile(text, flags | re.DOTALL)
