"""Writes the report into a run's folder, unless a file of the user's has its name."""

import functools
import re
from typing import TYPE_CHECKING

from fullpass.results import Results
from fullpass_common.files import storage
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import counted, plain

if TYPE_CHECKING:
    from fullpass.reporting.data_part import DataPart

_STAMP = re.compile(rb'<meta name="generator" content="fullpass, of ([^"]*)">')


class Report:
    """Drawing waits for `write`, since its libraries take seconds to import."""

    def __init__(self, out: str) -> None:
        self._out = out

    def write(self, unless_current: bool = False) -> str | None:
        """Returns a line that says where it is, unless there is none."""
        results = Results(self._out).of_newest_model()
        path, data_id = f"{results.out}/report.html", results.prepared.manifest["id"]
        name = storage.shown(path)
        if storage.exists(path):
            with storage.open_file(path) as file:
                stamp = _STAMP.search(file.read(1024))
            if not stamp:
                log.warning(plain(f"{name} was not written by fullpass, so it stays. Move it to get a report"))
                return None
            if unless_current and stamp[1] == data_id.encode():
                return name

        from fullpass.reporting.page import render

        content, concerns = render(results, self._data)
        with exhaustion_explained(path):
            storage.remove_partial(results.out)
            storage.write_bytes(path, content.encode(errors="replace"), synced=True)
        return f"{name}, with {counted(concerns, 'warning')}" if concerns else name

    @functools.cached_property
    def _data(self) -> "DataPart":
        from fullpass.reporting.data_part import DataPart

        return DataPart.of(Results(self._out).prepared)
