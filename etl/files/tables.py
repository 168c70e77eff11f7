"""Folders that say which of their files are data: Delta tables, and Hugging Face's saved data sets."""

import contextlib
import dataclasses
import os
import re
import tempfile
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from etl.files import streams
from etl.files.globs import Glob
from fullpass_common.errors import DataError, StoreError, listed
from fullpass_common.files import storage
from fullpass_common.files.stores.base import FileState

_PARTS = (".parquet", ".arrow", ".avro", ".orc")
_DELTA_LOG = "_delta_log"
_DELTA_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
"""Those that leave a file's values as they are, or that are checked on their own."""
_EXPORT_IT = "Export the table to plain Parquet files, or read it with `format: beam`"


@dataclasses.dataclass(frozen=True)
class Table:
    folder: str
    kind: str
    parts: dict[str, dict[str, Any]]
    """The files that hold its rows now, each with the values of its partition."""
    schema: pa.Schema | None = None
    own: str = ".*"
    """A pattern for the files in its folder that it has a say in."""

    def current(self, found_by: Glob, found: dict[str, FileState]) -> dict[str, FileState]:
        """What a glob has found, with the table's parts in place of whatever else lies in its folder."""
        is_own = re.compile(f"{re.escape(self.folder)}/(?:{self.own})").fullmatch
        others = {path: state for path, state in found.items() if not is_own(path)}
        if len(others) == len(found):
            return found
        wanted = list(filter(found_by.fits, self.parts))
        unlisted = [path for path in wanted if path not in found]
        states = found | dict(zip(unlisted, storage.states_of(unlisted), strict=True))
        table = f"the {self.kind} {storage.shown(self.folder)}"
        for path in wanted:
            if states[path] is None:
                raise DataError(f"{storage.shown(path)} is a part of {table}, and is not there. Copy the whole folder.")
        if not wanted and not others:
            raise DataError(f"{storage.shown(min(found))} is not among the current files of {table}. Name its folder.")
        return others | {path: state for path in wanted if (state := states[path])}


def tables_of(paths: Iterable[str]) -> list[Table]:
    """Those in whose folders these files lie, however deep."""
    nearest = {os.path.dirname(path) for path in paths if path.endswith(_PARTS)}
    folders = sorted({above for folder in nearest for above in _upwards(folder)})
    names = storage.for_each(_names_in, folders)
    return list(filter(None, map(_table_in, folders, names)))


def _upwards(folder: str) -> Iterator[str]:
    while os.path.basename(folder) and not folder.endswith(":"):
        yield folder
        folder = os.path.dirname(folder)


def _names_in(folder: str) -> set[str]:
    """One may be allowed to read files, and not the folders above them."""
    try:
        return set(storage.names_in(folder))
    except (PermissionError, StoreError) as error:
        if isinstance(error, StoreError) and not re.search(r"AccessDenied|Authorization|\b403\b", str(error)):
            raise
        return set()


def _table_in(folder: str, names: set[str]) -> Table | None:
    if _DELTA_LOG in names:
        return _delta_table(folder)
    is_iceberg = "metadata" in names and any(".metadata.json" in name for name in _names_in(f"{folder}/metadata"))
    if is_iceberg or ".hoodie" in names:
        cause = f"is {'an Iceberg' if is_iceberg else 'a Hudi'} table, whose files also hold deleted and replaced rows"
        raise DataError(f"{storage.shown(folder)} {cause}. {_EXPORT_IT}.")
    return _saved_data_set(folder) if {"state.json", "dataset_info.json"} <= names else None


def _saved_data_set(folder: str) -> Table:
    """Its folder also has descriptions, and the `cache-*.arrow` files that `map` and `filter` leave."""
    with streams.explained(state := f"{folder}/state.json", ValueError, LookupError):
        names = [file["filename"] for file in storage.read_json(state)["_data_files"]]
    parts: dict[str, dict[str, Any]] = {f"{folder}/{name}": {} for name in names}
    return Table(folder, "Hugging Face data set", parts, own=r"[^/]*\.arrow|state\.json|dataset_info\.json")


def _delta_table(folder: str) -> Table:
    name = f"{storage.shown(folder)} is a Delta table"
    try:
        import deltalake
    except ImportError:
        cause = "whose log says which of its rows are deleted. Reading that needs the package deltalake"
        raise DataError(f"{name}, {cause}. Install it: pip install 'fullpass[delta]'.") from None
    try:
        with _local_log(folder) as local:
            table = deltalake.DeltaTable(local)
            actions, schema = pa.table(table.get_add_actions()), pa.schema(table.schema().to_arrow())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{name}, whose log cannot be read: {cause}. Check that {_DELTA_LOG} is whole.") from None
    files = actions.select([key for key in ("path", "partition", "deletion_vector") if key in actions.column_names])
    adds = files.to_pylist()
    if any(add.get("deletion_vector") for add in adds):
        cure = "Have them applied with `REORG TABLE ... APPLY (PURGE)`"
        raise DataError(f"{name} with deletion vectors, which mark deleted rows inside its files. {cure}.")
    unknown = sorted(set(table.protocol().reader_features or ()) - _DELTA_FEATURES)
    unknown += ["columnMapping"] * (table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none")
    if unknown:
        raise DataError(f"{name} with {listed(unknown)}, which fullpass does not apply. {_EXPORT_IT}.")
    if any(":" in add["path"].partition("/")[0].partition("=")[0] or add["path"].startswith("/") for add in adds):
        raise DataError(f"{name} whose files lie in another table, as those of a shallow clone do. {_EXPORT_IT}.")
    parts = {f"{folder}/{urllib.parse.unquote(add['path'])}": add.get("partition") or {} for add in adds}
    return Table(folder, "Delta table", parts, schema)


@contextlib.contextmanager
def _local_log(folder: str) -> Iterator[str]:
    """Delta's library has clients of its own for stores, which know nothing of Beam's flags. So it gets a copy."""
    if not storage.is_url(folder):
        yield folder
        return
    log = f"{folder}/{_DELTA_LOG}"
    names = storage.files_below(log)
    checkpoint = storage.read_json(f"{log}/_last_checkpoint")["version"] if "_last_checkpoint" in names else 0
    with tempfile.TemporaryDirectory() as local:
        storage.copy_folder(log, f"{local}/{_DELTA_LOG}", [name for name in names if name >= f"{checkpoint:020}"])
        yield local
