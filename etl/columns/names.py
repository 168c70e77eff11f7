"""Matches the names in a job to those in a file."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from fullpass_common.errors import DataError, listed, quoted, suggestion
from fullpass_common.files import storage


class MissingColumnError(DataError):
    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column
        self.others: list[MissingColumnError] = []
        """For the further columns that the file lacks, since finding that out may take a search of all of it."""


def loose_name(name: str) -> str:
    """What is left of a name without its letter case and its way of separating words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" \ufeff")


def find_columns(wanted: Mapping[str, str], present: Sequence[str], path: str) -> dict[str, int]:
    """Where each wanted column is, leaving out those that are absent. `wanted` also says which key wants each."""
    if not present:
        return {}
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for index, name in enumerate(present):
        exact.setdefault(name, []).append(index)
        if name not in wanted:
            loose.setdefault(loose_name(name), []).append(index)
    found = {}
    for name, user in wanted.items():
        indices = exact.get(name) or loose.get(loose_name(name), [])
        if len(indices) > 1:
            columns = " and ".join(str(position + 1) for position in indices)
            cure = "Rename one; for a CSV, `columns` with `skip: 1` does that"
            raise DataError(f"{storage.shown(path)}: columns {columns} are both {quoted(name)} ({user}). {cure}.")
        if indices:
            found[name] = indices[0]
    return found


def missing_column(name: str, user: str, present: Sequence[str], path: str, advice: str = "") -> MissingColumnError:
    cause = f"{storage.shown(path)} has no column {quoted(name)}, which {user} needs."
    return MissingColumnError(f"{cause}{suggestion(name, present)}\nIts columns are: {listed(present)}.{advice}", name)
