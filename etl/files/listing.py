"""Finds the files that a source's paths name."""

import dataclasses
import glob
import itertools
import os
import re
from typing import Any

import pyarrow as pa

from etl.files.globs import Glob, readings, spellings
from etl.files.pairing import partners
from etl.files.path_fields import folder_values
from etl.files.tables import Table, tables_of
from fullpass_common.errors import DataError, suggestion
from fullpass_common.files import storage
from fullpass_common.files.stores.base import FileState
from transforms.artifacts.own_files import run_that_wrote
from transforms.job.sections import Source

_NOT_DATA = re.compile(
    r"\..*|~\$.*|_(SUCCESS|DONE|STARTED|READY)|_(common_)?metadata|_(started|committed)_.*|_temporary|_delta_log"
    r"|dataset_dict\.json|__MACOSX|.*\$folder\$|.*\.crc|Thumbs\.db|desktop\.ini|Icon\r|@eaDir|.*:Zone\.Identifier|"
)


@dataclasses.dataclass(frozen=True)
class InputFile:
    path: str
    size: int
    split: str
    """The split that it was given for. Files that are yet to be split count as `train`."""
    partners: tuple["InputFile", ...] = ()
    """The files that it is zipped with."""
    state: FileState | None = None
    """As it was when it was listed."""
    found_by: Glob = Glob("", "")  # noqa: RUF009
    partition: tuple[tuple[str, Any], ...] = ()
    """Columns with one value for all of its rows, which its folders or its table's log give."""
    table_schema: pa.Schema | None = None
    """That of the table which it is a part of. An older part may lack some of its columns."""
    working_directory: str | None = None
    """For a file that only carries the rows of `source.data` or of a Beam source."""

    @property
    def home(self) -> str:
        """The path to which those in its cells are relative."""
        return os.path.join(self.working_directory, "") if self.working_directory else self.path


def list_files(source: Source) -> list[InputFile]:
    if source.zipped:
        return zip_files([list_files(part) for part in source.zipped])
    found: dict[str, InputFile] = {}
    for split, paths in source.paths_by_split().items():
        for file in match_files(paths, split):
            earlier = found.setdefault(storage.resolved(file.path), file)
            if earlier.split != split:
                cause = f"source.path gives this file for both {earlier.split} and {split}"
                raise DataError(f"{storage.shown(file.path)}: {cause}. Give each split files of its own.")
    return list(found.values())


def zip_files(parts: list[list[InputFile]]) -> list[InputFile]:
    """Pair the files of several sources. One that holds labels may have no test files."""
    zipped = []
    for split in dict.fromkeys(file.split for files in parts for file in files):
        of_split = [[file for file in files if file.split == split] for files in parts]
        if split != "test" and not all(of_split):
            raise DataError(f"source: only some of the zipped sources have {split} files. Give them for each.")
        sides = [[(file.path, file.found_by) for file in files] for files in of_split if files]
        by_path = {file.path: file for files in of_split for file in files}
        for (path, _), *others in zip(sides[0], *(partners(sides[0], side) for side in sides[1:]), strict=True):
            zipped.append(dataclasses.replace(by_path[path], partners=tuple(by_path[other] for other in others)))
    return zipped


def match_files(paths: str | list[str], split: str = "train") -> list[InputFile]:
    """The files in the order of their patterns, and within each in `natural_order`."""
    patterns = [paths] if isinstance(paths, str) else paths
    urls = list(filter(storage.is_url, patterns))
    on_stores = dict(zip(urls, storage.for_each(_match, urls), strict=True))
    matches = [on_stores.get(pattern) or _match(pattern) for pattern in patterns]
    tables = tables_of(itertools.chain.from_iterable(states for _, states in matches))
    files = []
    for pattern, (found_by, states) in zip(patterns, matches, strict=True):
        if not states:
            folder = found_by.folder if found_by.rest != "**" else os.path.dirname(found_by.folder)
            hint = suggestion(os.path.basename(pattern), storage.names_in(folder))
            cure = "Check the path; in a job file it is relative to that file"
            raise DataError(f"{storage.shown(pattern)}: there is no such file.{hint} {cure}.")
        owners: dict[str, Table] = {}
        for table in tables:
            states = table.current(found_by, states)
            owners |= dict.fromkeys(filter(table.parts.__contains__, states), table)
        for path in sorted(states, key=natural_order):
            logged, schema = (owners[path].parts[path], owners[path].schema) if path in owners else ({}, None)
            partition, state = tuple((folder_values(path) | logged).items()), states[path]
            files.append(InputFile(path, state.size, split, (), state, found_by, partition, schema))
    return files


def require_unchanged(files: list[InputFile]) -> None:
    """A file that was written while it was read may have given half a row, or rows of two versions."""
    files = [each for file in files for each in (file, *file.partners) if each.state]
    for file, now in zip(files, storage.states_of(file.path for file in files), strict=True):
        if file.state and (now is None or (now.size, now.version) != (file.size, file.state.version)):
            cure = "Run the command again once nothing writes to it, or prepare from a copy"
            raise DataError(f"{storage.shown(file.path)} changed while it was being read. {cure}.")


def natural_order(name: str) -> tuple[Any, ...]:
    """A key that sorts as people count: `month_2` before `Month_10`."""
    pieces: list[Any] = re.split(r"(\d+)", name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, name


def would_match(pattern: str, path: str) -> bool:
    """Whether a file that is written at this path would be among the pattern's, by whichever links it is reached."""
    real = storage.resolved(path)
    for spelling in spellings(pattern):
        if real == storage.resolved(spelling):
            return True
        globs = readings(spelling)
        folder = globs[0].folder
        # What is no folder yet becomes one when the file is written into it.
        globs += [] if re.search(r"[*?]", globs[0].rest) else [Glob(spelling, "**")]
        links = [] if storage.is_url(folder) else [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
        for way in (folder, *links):
            if f"{real}/".startswith(f"{(root := storage.resolved(way).rstrip('/'))}/"):
                reached = way.rstrip("/") + real.removeprefix(root)
                if any(each.fits(reached) and not _is_marker(each.below(reached)) for each in globs):
                    return True
    return False


def _is_marker(below: str) -> bool:
    return any(map(_NOT_DATA.fullmatch, below.split("/")))


def _match(pattern: str) -> tuple[Glob, dict[str, FileState]]:
    """How the pattern is meant, and its data files. What exists is taken literally, so a name may have brackets."""
    for spelling in spellings(pattern):
        if (storage.is_url(spelling) or os.path.isfile(spelling)) and (state := storage.state_if_any(spelling)):
            return Glob(os.path.dirname(spelling), glob.escape(os.path.basename(spelling))), {spelling: state}
        for reading in readings(spelling):
            if states := reading.files():
                data = {
                    path: state
                    for path, state in states.items()
                    if not _is_marker(reading.below(path)) and (state.size or "." in os.path.basename(path))
                }
                # What a run has written is no raw data, unless the pattern asks for nothing else.
                return reading, {path: state for path, state in data.items() if not run_that_wrote(path)} or data
    return readings(pattern)[0], {}
