"""Times a command as a whole process, and follows the memory of its process tree."""

import contextlib
import dataclasses
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Sequence

import psutil

_SAMPLE_SECONDS = 0.1


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float
    """The peak of the summed resident memory of the process and all of its descendants."""


def measure(command: Sequence[str | os.PathLike[str]]) -> Measurement:
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile() as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [root, *root.children(recursive=True)]))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} failed:\n{output.read().decode(errors='replace')[-4000:]}")
    return Measurement(time.perf_counter() - start, peak / 1e9)


def machine() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()} {platform.machine()}"
