"""Programs that are fetched once, and kept in the user's cache."""

import fcntl
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence

from fullpass_common.errors import RunnerError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log


def cached(name: str, what: str, fetch: Callable[[str], None]) -> str:
    """The cache's folder of this name, which `fetch` fills the first time."""
    cache = storage.make_folder(f"{os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')}/fullpass")
    folder = f"{cache}/{name}"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.isdir(folder):
            log.warning(f"fetching {what} into {folder}, once")
            storage.remove_folder(partial := f"{folder}.partial")
            fetch(storage.make_folder(partial))
            os.rename(partial, folder)
    return folder


def require_programs(purpose: str, **programs: str) -> None:
    """`programs` gives each command the name that people know it by."""
    if missing := [f"{known_as} (`{command}`)" for command, known_as in programs.items() if not shutil.which(command)]:
        cure = "On Debian or Ubuntu: apt install default-jdk-headless maven. On macOS: brew install maven"
        raise RunnerError(f"{purpose} needs {' and '.join(missing)}, not found on PATH. {cure}.")


def run_fetcher(what: str, command: Sequence[str], folder: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = (done.stdout + done.stderr).splitlines()
        cause = next((line for line in lines if "ERROR" in line), lines[-1] if lines else "")
        raise RunnerError(f"{what} could not be fetched. Check the network and any proxy.\n{cause}")
