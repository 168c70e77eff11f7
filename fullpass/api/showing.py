"""What the functions show beside their results: a summary for the commands and for notebooks, and the report."""

import contextlib
import contextvars
import html
from collections.abc import Iterator

from fullpass.reporting.report import Report
from fullpass_common.files import storage
from fullpass_common.terminal.progress import is_in_ipython, log
from fullpass_common.terminal.text import plain

_prints = contextvars.ContextVar("prints", default=False)


@contextlib.contextmanager
def printing() -> Iterator[None]:
    token = _prints.set(True)
    try:
        yield
    finally:
        _prints.reset(token)


def say(summary: str) -> None:
    """A script gets the result, and no output."""
    if _prints.get() or is_in_ipython():
        print(summary, flush=True)
    else:
        log.debug(summary)


class ReportPath(str):
    """The path of a report, which a notebook shows as the report itself."""

    def _repr_html_(self) -> str:
        page = html.escape(storage.read_bytes(self).decode())
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 720px; border: 0"></iframe>'


def write_report(report: Report, out: str, unless_current: bool = False, shown: bool = False) -> ReportPath | None:
    """None where a file of the user's has its name."""
    if not (summary := report.write(unless_current)):
        return None
    say(plain(f"Report:  {summary}"))
    path = ReportPath(f"{storage.absolute(out)}/report.html")
    if shown and is_in_ipython():
        from IPython.display import display

        display(path)
    return path
