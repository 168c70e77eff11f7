"""A temporary folder for each process, so that nothing of ours or of a library's piles up in the system's."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid

from fullpass_common.files.locks import locked

_NAME = re.compile(r"fullpass-run-[0-9a-f]{16}")
_held = contextlib.ExitStack()


def use_own_folder() -> None:
    """Python's temporary files go there from now on. The folders of killed processes, whose locks are free, go."""
    with contextlib.suppress(OSError):  # where none can be made, whatever needs one says what is wrong
        parent = tempfile.gettempdir()
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with contextlib.suppress(OSError), locked(f"{parent}/{name}"):
                shutil.rmtree(f"{parent}/{name}")
        # It gets its name only once it is locked.
        _held.enter_context(locked(unnamed := tempfile.mkdtemp()))
        os.rename(unnamed, folder := f"{parent}/fullpass-run-{uuid.uuid4().hex[:16]}")
        _held.callback(shutil.rmtree, folder, ignore_errors=True)
        tempfile.tempdir = folder


def remove_own_folder() -> None:
    _held.close()
