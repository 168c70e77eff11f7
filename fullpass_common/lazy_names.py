"""A package's public names, each imported on first use.

Beam and TensorFlow take seconds to import. And were a package to import its own modules, two threads of a worker that
began at different ones would each get a half-made module from the other.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_names(package: str, **modules: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`, from the module that each name is in."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return get, lambda: sorted(sys.modules[package].__all__)
