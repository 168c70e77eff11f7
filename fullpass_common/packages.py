"""The packages that fullpass installs."""

import importlib.machinery
import os
import sys

NAMES = ("etl", "fullpass", "fullpass_common", "runners", "trainer", "transforms")
FOLDER = os.path.dirname(os.path.dirname(__file__))
"""In which they all lie."""


class _OwnPackages:
    """Our packages have common names, and `PYTHONPATH=.` would put a user's own `trainer.py` before them."""

    @staticmethod
    def find_spec(name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, [FOLDER]) if name in NAMES else None


def put_first() -> None:
    sys.meta_path.insert(0, _OwnPackages())
