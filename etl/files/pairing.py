"""Finds which files of two zipped sources belong together."""

import collections
import itertools
import os
import re
from collections.abc import Hashable, Sequence

from etl.files.globs import Glob
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage

Found = list[tuple[str, Glob]]
"""Paths, each with the glob that found it."""


def partners(files: Found, others: Found) -> list[str]:
    """Each file's partner. The entries of two lists of paths go together in order, and their files by name."""
    entries = [[list(own) for _, own in itertools.groupby(side, lambda file: file[1])] for side in (files, others)]
    if len(entries[0]) != len(entries[1]):
        return _by_name(files, others)
    return [partner for own, theirs in zip(*entries, strict=True) for partner in _by_name(own, theirs)]


def _by_name(files: Found, others: Found) -> list[str]:
    matched = [[glob.wildcards_in(path) for path, glob in side] for side in (files, others)]
    if len(files) == len(others) == 1 and [""] in matched:
        return [others[0][0]]
    names = [
        [text or os.path.splitext(os.path.basename(path))[0] for text, (path, _) in zip(texts, side, strict=True)]
        for texts, side in zip(matched, (files, others), strict=True)
    ]
    keys: Sequence[Sequence[Hashable]]
    for keys in (names, [_telling_words(side) for side in names]):
        by_key = {key: path for key, (path, _) in zip(keys[1], others, strict=True)}
        if set(keys[0]) == by_key.keys() and len(files) == len(by_key) == len(others):
            return [by_key[key] for key in keys[0]]
    own, theirs = map(collections.Counter, keys)
    unpaired = zip([*files, *others], [*names[0], *names[1]], [*keys[0], *keys[1]], strict=True)
    path, name = next((path, name) for (path, _), name, key in unpaired if (own[key], theirs[key]) != (1, 1))
    cause = f"zipped files are paired by name, and the other source has no one partner for {quoted(name)}"
    cure = "Make the wildcards of both paths match the same names, or list the files of both in order"
    raise DataError(f"{storage.shown(path)}: {cause}. {cure}.")


def _telling_words(names: list[str]) -> list[tuple[int | str, ...]]:
    """The numbers, and the words that not all of these have: `scan_01` goes with `mask_1`."""
    words = [re.findall(r"\d+|[^\W\d_]+", name.casefold()) for name in names]
    shared = set(words[0]).intersection(*words)
    return [
        tuple(int(word) if word.isdecimal() else word for word in own if word.isdecimal() or word not in shared)
        for own in words
    ]
