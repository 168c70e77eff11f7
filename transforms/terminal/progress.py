"""Messages and progress bars, on standard error. Bars are drawn only on a terminal."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("fullpass")

_bars: list[Any] = []
_lock = threading.Lock()


@contextlib.contextmanager
def progress_bar(title: str, total: float | None, unit: str) -> Iterator[Any]:
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, unit_scale=True, disable=None, leave=False, delay=0.5) as bar:
        _bars.append(bar)
        try:
            yield bar
        finally:
            _bars[:] = [other for other in _bars if other is not bar]


def advance(amount: float) -> None:
    """Move the current bar on, from any thread. On a remote worker there is none."""
    with _lock:
        for bar in _bars[-1:]:
            bar.update(amount)
