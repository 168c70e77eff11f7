"""The prepared folder, where `etl` and `trainer` meet."""

import functools
import os
from typing import Any

from transforms import storage
from transforms.column import Column, Stats
from transforms.errors import DataError, listed, quoted
from transforms.job import Job
from transforms.job_file import load_job

FORMAT_VERSION = 1

Manifest = dict[str, Any]


def manifest_path(out: str) -> str:
    return f"{out}/data/manifest.json"


class Prepared:
    """What `prepare` left in a folder."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = storage.absolute(out)
        path = manifest_path(self.out)
        if not storage.exists(path):
            cure = f"Run `fullpass prepare JOB --out {storage.shown(self.out)}` first"
            raise DataError(f"{storage.shown(self.out)} holds no prepared data: data/manifest.json is missing. {cure}.")
        self.manifest: Manifest = read_versioned(path)

    def path(self, relative: str) -> str:
        return f"{self.out}/data/{relative}"

    @functools.cached_property
    def job(self) -> Job:
        return load_job(self.path(self.manifest["job"]))

    def stats(self, column: Column) -> Stats:
        return self.manifest[column.section][column.name]

    def examples(self, split: str) -> int:
        return self.manifest["splits"].get(split, {}).get("examples", 0)

    def require_split(self, split: str) -> None:
        if not self.examples(split):
            present = listed(name for name in self.manifest["splits"] if self.examples(name))
            raise DataError(f"{storage.shown(self.out)} has no examples in a split {quoted(split)}. It has {present}.")

    def shards(self, split: str) -> list[str]:
        self.require_split(split)
        files = [self.path(name) for name in self.manifest["splits"][split]["files"]]
        for file, exists in zip(files, storage.for_each(storage.exists, files), strict=True):
            if not exists:
                raise DataError(f"{storage.shown(file)}: this shard is missing. Run `fullpass prepare` again.")
        return files


def read_versioned(path: str) -> dict[str, Any]:
    """A JSON file of ours, in a format version that this release reads."""
    try:
        content = storage.read_json(path)
        version = content["format_version"]
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{storage.shown(path)} is damaged, or was not written by fullpass.") from None
    if version != FORMAT_VERSION:
        cause = f"has format version {version}, and this fullpass reads version {FORMAT_VERSION}"
        raise DataError(f"{storage.shown(path)} {cause}. Upgrade fullpass.")
    return dict(content)
