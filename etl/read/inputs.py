"""What a source holds as a run begins, and whether it still does."""

import dataclasses
import functools
import hashlib
import os
from typing import Any

import pyarrow as pa

from etl.files import streams
from etl.files.listing import InputFile, list_files
from etl.read.in_memory import serialize, table_of
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.files.checksums import Tee
from transforms.artifacts.own_files import run_that_wrote
from transforms.job.sections import Source

_HASHED_BYTES = 2**28
_HASHED_FILES = 10_000


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Neither files nor a table for a Beam source, whose rows only its own read knows."""

    files: list[InputFile] = dataclasses.field(default_factory=list)
    table: pa.Table | None = None

    @classmethod
    def of(cls, source: Source, out: str | None) -> "Inputs":
        if source.data is not None:
            return cls(table=table_of(source))
        return cls() if source.is_beam else cls(source_files(source, out))

    def digest(self) -> str | None:
        """Of the content where that is quick to read, so that a file which is saved again counts as unchanged."""
        digest = hashlib.sha256()
        if self.table is not None:
            serialize(self.table, Tee(digest.update))
            digest.update(os.getcwdb())  # where the paths in its cells start
        elif not self.files:
            return None
        for file in self.files:
            digest.update(ascii((file.path, self.fingerprints(file)[-1])).encode())
        return digest.hexdigest()[:32]

    def fingerprints(self, file: InputFile) -> list[str]:
        """By its state, and then by its content where that is known. It is unchanged if either is."""
        files = (file, *file.partners)
        ways: list[list[Any]] = [[each.state for each in files]]
        if all(each.path in self._content_hashes for each in files):
            ways.append([self._content_hashes[each.path] for each in files])
        paths = [(each.path, each.split) for each in files]
        return [hashlib.sha256(ascii((paths, way)).encode()).hexdigest()[:24] for way in ways]

    @functools.cached_property
    def _content_hashes(self) -> dict[str, str]:
        files = [each for file in self.files for each in (file, *file.partners)]
        is_small = len(files) <= _HASHED_FILES and sum(file.size for file in files) <= _HASHED_BYTES
        return {file.path: _content_hash(file.path) for file in files if is_small and not storage.is_url(file.path)}


def source_files(source: Source, out: str | None) -> list[InputFile]:
    """Without those that an earlier run has written into `out`."""
    files = [file for file in list_files(source) if not (out and _is_result(file.path, out))]
    if not files:
        raise DataError("source.path names only files that this run would replace. Choose another --out.")
    return files


def _is_result(path: str, out: str) -> bool:
    return (run := run_that_wrote(path)) is not None and storage.resolved(run) == storage.resolved(out)


def _content_hash(path: str) -> str:
    with streams.explained(path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
