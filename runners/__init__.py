"""How a person starts fullpass: the command line."""

import importlib.machinery
import os
import sys

__all__: list[str] = []


class _OwnPackages:
    """Our packages have common names, and `PYTHONPATH=.` would put a user's own `trainer.py` before them."""

    @staticmethod
    def find_spec(name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in ("etl", "trainer", "transforms"):
            return None
        return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__path__[0])])


sys.meta_path.insert(0, _OwnPackages())
