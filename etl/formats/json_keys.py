"""The keys that rows of JSON have, which only the rows themselves tell."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from etl.columns.structs import Path
from etl.formats.base import HOLDS_LISTED_OBJECTS, HOLDS_MAPS, ListedColumn
from transforms import limits

_MOST_KEYS = 200
"""An object with more is taken for a map, whose keys are data."""


@dataclasses.dataclass
class Key:
    below: "Keys" = dataclasses.field(default_factory=dict)
    kinds: set[type] = dataclasses.field(default_factory=set)
    """Of its values other than null."""


Keys = dict[str, Key]


def note_keys(value: Any, keys: Keys, depth: int = 0) -> None:
    """Add those of an object, or of the objects in a list."""
    if depth == limits.JSON_DEPTH:
        return
    if isinstance(value, dict):
        for name, inner in value.items():
            key = keys.get(name) or keys.setdefault(name, Key())
            if inner not in (None, [], {}):
                key.kinds.add(type(inner))
                note_keys(inner, key.below, depth + 1)
    elif depth and isinstance(value, list) and value and isinstance(value[0], dict | list | None):
        for item in value:
            note_keys(item, keys, depth + 1)


def paths_of(keys: Keys) -> dict[str, Path]:
    """By their names with dots, the outer ones first."""
    paths: dict[str, Path] = {name: (name,) for name in keys}
    for name, key in keys.items():
        for inner, path in paths_of(key.below).items():
            paths.setdefault(f"{name}.{inner}", (name, *path))
    return paths


def listed_columns(keys: Keys, start: str = "") -> Iterator[ListedColumn]:
    """With an object's keys in its place."""
    for name, key in keys.items():
        if key.below and (list in key.kinds or len(key.below) > _MOST_KEYS):
            yield ListedColumn(start + name, obstacle=HOLDS_LISTED_OBJECTS if list in key.kinds else HOLDS_MAPS)
        else:
            yield from listed_columns(key.below, f"{start}{name}.") if key.below else [ListedColumn(start + name)]


def lies_in_a_null(name: str, keys: Keys) -> bool:
    """Whether it is within a key that has never had a value."""
    outer, dot, inner = name.partition(".")
    return bool(dot) and outer in keys and (not keys[outer].kinds or lies_in_a_null(inner, keys[outer].below))


def like_key(name: str) -> str:
    """A pattern for the lines that may have this key, however it is escaped, nested or spaced."""
    letters = re.sub(r"[^A-Za-z0-9]+", '[^"]*', name.rpartition(".")[2])
    return rf'[".]\s*{letters}\s*"\s*:'
