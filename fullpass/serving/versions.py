"""Keeps the newest export of a folder loaded."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Iterator, Mapping

from etl.planning.table_files import TableFiles
from fullpass.serving.model import Model
from fullpass.serving.tables import table_states
from fullpass_common.errors import DataError, FullpassError, StoreError
from fullpass_common.files import storage
from fullpass_common.memory import trim_heap
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from transforms.artifacts.exports import NOTES_FOLDER, Export, export_numbers
from transforms.artifacts.operations import MODEL_FILE

_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_LOOKS_AT_A_STORE = 10

_Files = dict[str, object]


class Versions:
    """`current` is the newest export that can be loaded. A request keeps the one that it began with."""

    current: Model

    def __init__(self, out: str, tables: Mapping[str, str] | None = None) -> None:
        """`tables` has paths to read in place of those of the job's tables."""
        self._out, self._table_paths = out, tables or {}
        self._tables: dict[str, tuple[_Files, TableFiles | None]] = {}
        """By export, with the files that they were taken from."""
        self._files: _Files = {}
        self._damaged: dict[str, _Files] = {}
        """Each is tried again when its files change, as they do while it is being copied."""
        self._has_garbage = threading.Event()
        self._last_fault = ""
        *newer, oldest = self._folders() or [Export(out).folder]
        if tables:
            TableFiles.of(Export(out), tables)
        if not any(map(self._take_up, newer)):
            self._load(oldest, self._state_of(oldest))

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        stop = threading.Event()
        _collect_garbage()
        threading.Thread(target=self._watch, args=[stop], daemon=True).start()
        try:
            yield
        finally:
            stop.set()
            gc.unfreeze()

    def refresh(self) -> None:
        """Take up a new export or changed tables, or the one before where the newest has been removed."""
        for folder in self._folders():
            is_current = folder == self.current.folder
            if not (is_current and self._state_of(folder) == self._files) and self._take_up(folder):
                with_tables = ", with its tables as they are now" * bool(self._tables[folder][1])
                log.warning(plain(f"now serving {storage.shown(folder)}{with_tables}"))
                self._has_garbage.set()
                return
            if is_current:
                return

    def _watch(self, stop: threading.Event) -> None:
        pause = _SECONDS_BETWEEN_LOOKS_AT_A_STORE if storage.is_url(self._out) else _SECONDS_BETWEEN_LOOKS
        is_unreachable = False
        while not stop.wait(pause):
            if self._has_garbage.is_set():
                self._has_garbage.clear()
                _collect_garbage()
            try:
                self.refresh()
                is_unreachable = False
            except (OSError, StoreError) as error:
                if not is_unreachable:
                    log.warning(plain(f"cannot look for a new export: {error}"))
                is_unreachable = True

    def _folders(self) -> list[str]:
        """Newest first."""
        numbered = [f"{self._out}/export/{number}" for number in reversed(export_numbers(self._out))]
        return numbered or [self._out] * storage.exists(f"{self._out}/{MODEL_FILE}")

    def _state_of(self, folder: str) -> _Files:
        """Of its own files, and of its tables'."""
        files: _Files = {**storage.states_below(folder)}
        if folder not in self._tables or self._tables[folder][0] != files:
            self._tables[folder] = files, None
            with contextlib.suppress(FullpassError):  # loading it says what is wrong
                tables = TableFiles.of(Export(folder), self._table_paths)
                self._tables[folder] = files, tables if tables.names() else None
        known = self._tables[folder][1]
        return files | {"": table_states(known)} if known else files

    def _take_up(self, folder: str) -> bool:
        if (files := self._state_of(folder)) == self._damaged.get(folder):
            return False
        try:
            self._load(folder, files)
        except DataError as error:
            if folder not in self._damaged or (str(error) != self._last_fault and self._tables[folder][1]):
                is_served = folder == getattr(getattr(self, "current", None), "folder", None)
                log.warning(plain(f"{'serving on as before' if is_served else 'passing over an export'}: {error}"))
            self._damaged[folder], self._last_fault = files, str(error)
            return False
        self._damaged.pop(folder, None)
        return True

    def _load(self, folder: str, files: _Files) -> None:
        cause, cure = f"{storage.shown(folder)} cannot be loaded", "Copy it again, or run `fullpass train` again"
        if not storage.exists(f"{folder}/{NOTES_FOLDER}/export.json"):
            raise DataError(f"{cause}: it has no {NOTES_FOLDER}/export.json. {cure}.")
        try:
            self.current, self._files = Model(folder, self._table_paths), files
        except (DataError, StoreError):
            raise
        except Exception as error:  # of many kinds, depending on which of its files is damaged
            raise DataError(f"{cause}: {type(error).__name__}: {str(error)[:300].rstrip('.')}. {cure}.") from error
        weakref.finalize(self.current, self._has_garbage.set)


def _collect_garbage() -> None:
    """A loaded export is full of cycles. What stays is frozen, or each full collection would pause all requests."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    trim_heap()
