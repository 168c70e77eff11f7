"""Times a command as a whole process, and follows the memory of its process tree."""

import contextlib
import dataclasses
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

FULLPASS = str(Path(sys.executable).with_name("fullpass"))

_SAMPLE_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float
    """The peak of the summed resident memory of the process and all of its descendants."""
    printed: str = ""


def measure(command: Sequence[str | os.PathLike[str]], code: int = 0, cap: Measurement | None = None) -> Measurement:
    """It must end with this exit code. Past the cap on time or memory, it is killed."""
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]))
            if cap and (peak / 1e9 > cap.gigabytes or time.perf_counter() - start > cap.seconds):
                with contextlib.suppress(psutil.Error):
                    for each in [*root.children(recursive=True), root]:
                        each.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        output.seek(0)
        found = Measurement(time.perf_counter() - start, peak / 1e9, output.read().decode(errors="replace")[-4000:])
    if process.returncode != code:
        usage = f"{found.seconds:.0f} s and {found.gigabytes:.2f} GB"
        raise RuntimeError(f"{command} ended with {process.returncode} after {usage}:\n{found.printed}")
    return found


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}"
