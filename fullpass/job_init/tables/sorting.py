"""Tells the files of the source from those of other tables, by their columns."""

import contextlib
import dataclasses
import os
import re

from etl.columns.names import loose_name
from etl.files.listing import InputFile, match_files
from etl.files.streams import inner_name
from etl.formats.registry import format_by_extension
from fullpass.job_init.file_sets import split_named
from fullpass.job_init.labels import names_in
from fullpass.job_init.opening import opened
from fullpass_common.errors import DataError

_FORMATS = ("csv", "xlsx", "jsonl", "parquet", "arrow", "avro")
_MOST_NAMES = 50


@dataclasses.dataclass(frozen=True)
class Table:
    files: list[InputFile]
    columns: list[str]

    @property
    def name(self) -> str:
        """What its files' names begin with, or else their folder's name."""
        folder, name = os.path.split(self.files[0].path)
        stem = re.sub(r"\W+", "_", re.split(r"[.\d]", name)[0]).strip("_")
        return stem if stem not in ("", "part", "data") else re.sub(r"\W+", "_", os.path.basename(folder)) or "table"


def source_and_tables(inputs: list[str], predict: str) -> tuple[list[InputFile], list[Table]]:
    """No tables, unless some files have the labels and others have not."""
    tables = _by_columns([file for file in match_files(inputs) if is_a_table(file)])
    labelled = [table for table in tables if _has_labels(table, predict)]
    # Test files may lack the labels.
    others = [table for table in tables if table not in labelled and not split_named(table.name)]
    if not (labelled and others):
        return [], []
    largest = max(labelled, key=lambda table: sum(file.size for file in table.files))
    others = [table for table in others if set(table.columns) - set(largest.columns)]
    by_split = [table for table in tables if table is not largest and split_named(table.name)]
    return [file for table in (largest, *by_split) for file in table.files], others


def is_a_table(file: InputFile) -> bool:
    is_archive = file.path.lower().endswith(".zip")
    with contextlib.suppress(DataError):
        return (
            format_by_extension(file.path) or format_by_extension((is_archive and inner_name(file.path)) or "")
        ) in _FORMATS
    return False


def _by_columns(files: list[InputFile]) -> list[Table]:
    """Of files whose paths differ only in numbers, one is opened."""
    alike: dict[str, list[InputFile]] = {}
    for file in files:
        alike.setdefault(re.sub(r"\d+", "0", file.path), []).append(file)
    tables: dict[frozenset[str], Table] = {}
    for own in alike.values() if 1 < len(alike) <= _MOST_NAMES else ():
        with contextlib.suppress(DataError):
            columns = [each.name for each in opened(own[0], {}).list_columns() if each.name and not each.obstacle]
            tables.setdefault(frozenset(columns), Table([], columns)).files.extend(own)
    return list(tables.values())


def _has_labels(table: Table, predict: str) -> bool:
    return set(map(loose_name, names_in(predict, table.columns))) <= set(map(loose_name, table.columns))
