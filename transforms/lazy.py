"""TensorFlow, imported on first use: that takes seconds, and checking a job file must not."""

import concurrent.futures
import importlib
from typing import Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


tf: Any = _LazyModule("tensorflow")

Tensor = Any
"""A dense or ragged TensorFlow tensor."""


def import_meanwhile(name: str) -> None:
    """Begin an import in another thread. The import statement that follows waits for it, or meets its error anew."""
    thread = concurrent.futures.ThreadPoolExecutor(1)
    thread.submit(importlib.import_module, name)
    thread.shutdown(wait=False)
