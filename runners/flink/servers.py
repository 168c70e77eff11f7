"""Starts programs that serve for as long as this process needs them, and no longer."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from fullpass_common.errors import RunnerError

# The pipe closes however this process ends, SIGKILL included. The shell then kills the program and its children.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'
_START_SECONDS = 180


class Server:
    def __init__(self, name: str, command: Sequence[str], log: str, environment: Mapping[str, str] = {}) -> None:
        self.name, self.log = name, log
        with open(log, "wb") as file:
            self.process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env=os.environ | dict(environment),
                start_new_session=True,
            )

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                with open(self.log, errors="replace") as file:
                    raise RunnerError(f"{self.name} did not start. Its log ends:\n{''.join(file.readlines()[-8:])}")
            time.sleep(0.2)

    def close(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()
        self.process.wait()


@contextlib.contextmanager
def serving(name: str, command: Sequence[str], log: str, environment: Mapping[str, str] = {}) -> Iterator[Server]:
    with contextlib.closing(Server(name, command, log, environment)) as server:
        yield server


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
