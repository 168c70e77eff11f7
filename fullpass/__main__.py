"""The entry point of the `fullpass` command, and of `python -m fullpass`."""

import importlib.machinery
import sys
from typing import NoReturn

from fullpass_common import packages


class _OwnPackages:
    """Our packages have common names, and `PYTHONPATH=.` would put a user's own `trainer.py` before them."""

    @staticmethod
    def find_spec(name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, [packages.FOLDER]) if name in packages.NAMES else None


def main() -> NoReturn:
    sys.meta_path.insert(0, _OwnPackages())
    from fullpass import cli
    from fullpass_common.terminal import console

    console.run_process(cli.run)


if __name__ == "__main__":
    main()
