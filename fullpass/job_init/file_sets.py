"""Sorts the files of an input into those of one kind, finds their splits, and names them by few globs."""

import collections
import contextlib
import glob
import os
import re
from typing import Any

from etl.files.listing import InputFile, match_files
from etl.files.path_fields import fields_in_path, fits_pattern
from etl.formats.files import SOUNDS
from etl.formats.registry import format_by_extension
from fullpass.job_init.names import words_in
from fullpass_common.errors import DataError
from transforms.job.sections import PATTERN_FIELD, SPLITS

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ABOUT_THE_DATA = re.compile(
    r"(?i)(readme|licen[cs]e|copying|notice|citation|changelog|authors)([-_.].*)?|.*\.(md|names|pdf|html|ya?ml|py|ipynb)"
)

FilesBySplit = dict[str, list[InputFile]]


def kinds_of_files(files: list[InputFile], pattern: str | None) -> list[list[InputFile]]:
    """The files of each format that may hold data, the most numerous first."""
    data = [file for file in files if not _ABOUT_THE_DATA.fullmatch(os.path.basename(file.path))] or files
    if pattern:
        fitting = [file for file in data if fits_pattern(pattern, file.path)]
        fields_in_path(pattern, (fitting or data)[0].path)
        data = fitting
    kinds = collections.defaultdict(list)
    for file in data:
        kinds[format_by_extension(file.path), file.path.lower().endswith(SOUNDS)].append(file)
    return sorted(kinds.values(), key=lambda kind: (len(kind), sum(file.size for file in kind)), reverse=True)


def all_files(splits: FilesBySplit) -> list[InputFile]:
    return [file for files in splits.values() for file in files]


def path_values(file: InputFile, pattern: str | None) -> dict[str, Any]:
    """The fields that its `key=value` folders and the pattern give."""
    return dict(file.partition) | (fields_in_path(pattern, file.path) if pattern else {})


def partition_keys(files: list[InputFile]) -> list[str]:
    """Those that all of these files have, and in which they differ."""
    partitions = [dict(file.partition) for file in files]
    shared = [key for key in partitions[0] if all(key in each for each in partitions)]
    return [key for key in shared if len({each[key] for each in partitions}) > 1]


def parts_below_root(files: list[InputFile]) -> tuple[str, dict[str, list[str]]]:
    """The folder that holds them all, and by each file's path the names that lead from there to it."""
    root = os.path.dirname(_common_start([file.path for file in files])).rstrip("/")
    return root, {file.path: file.path[len(root) + 1 :].split("/") for file in files}


def split_named(name: str) -> str | None:
    return next((SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS), None)


def by_split(files: list[InputFile], by_file_name: bool) -> FilesBySplit:
    """Where folders or files are named for splits. Beside such ones, a file that is named for none is left out."""
    _, parts = parts_below_root(files)
    found: dict[str | None, list[InputFile]] = collections.defaultdict(list)
    for file in files:
        names = parts[file.path] if by_file_name else parts[file.path][:-1]
        found[next(filter(None, map(split_named, names)), None)].append(file)
    others = found.pop(None, [])
    if "train" not in found and len(others) == 1 and by_file_name:
        found["train"], others = others, []
    # A class may be named `train` too, but then most files are in other classes.
    if "train" not in found or len(found) < 2 or (2 * len(others) > len(files) and not by_file_name):
        return {"train": files}
    return {split: found[split] for split in SPLITS if split in found}


def path_of(splits: FilesBySplit, given: list[str], pattern: str | None) -> Any:
    """A `source.path` that names exactly these files."""
    paths = {split: _shortest(files, given, pattern) for split, files in splits.items()}
    return paths if len(paths) > 1 else paths["train"]


def _shortest(files: list[InputFile], given: list[str], pattern: str | None) -> str | list[str]:
    paths = [file.path for file in files]
    # A folder is not named as it is, since a job and its results may come to lie in it. A table's files come and go.
    candidates = [given] if len(given) == 1 and ("*" in given[0] or files[0].table_schema) else []
    for globs in candidates + (_globs(files, pattern) if len(files) > 2 else []):
        with contextlib.suppress(DataError):
            if sorted(file.path for file in match_files(globs)) == sorted(paths):
                paths = globs
                break
    return paths if len(paths) > 1 else paths[0]


def _common_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _globs(files: list[InputFile], pattern: str | None) -> list[list[str]]:
    """Ways to name the files, the widest first."""
    root, parts = parts_below_root(files)
    levels = [set(names) for names in zip(*(each[:-1] for each in parts.values()), strict=False)]
    steps = [glob.escape(names.pop()) if len(names) == 1 else "*" for names in levels]
    folder = "/".join([root, *steps, *["**"] * (len(set(map(len, parts.values()))) > 1)])
    names = [each[-1] for each in parts.values()]
    endings = sorted({glob.escape(os.path.splitext(name)[1].lower()) for name in names})
    start = glob.escape(_common_start(names).rstrip("0123456789"))
    end = glob.escape(_common_start([name[::-1] for name in names])[::-1])
    choices = [[f"*{ending}" for ending in endings], [f"{start}*{end}"]]
    choices += [[re.sub(PATTERN_FIELD, "*", os.path.basename(pattern))]] if pattern else []
    return [[f"{folder}/{name}" for name in choice] for choice in choices]
