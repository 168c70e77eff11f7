"""Runs an application on uvicorn."""

import contextlib
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

_IDLE_SECONDS = 75  # longer than proxies keep a connection, lest they send on one that is being closed
_SECONDS_TO_FINISH = 30
_SECONDS_A_TURN = 0.001
"""A request gives up Python's lock at each step in Arrow, and then waits this long for a thread that is loading."""


class _Server(uvicorn.Server):
    ready: str

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(self.ready, flush=True)


def run_until_stopped(application: ASGIApp, listener: socket.socket, ready: str) -> None:
    """Prints `ready` once it answers. On Ctrl-C or SIGTERM, it finishes the requests in flight and returns."""
    server = _Server(
        uvicorn.Config(
            application,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
    )
    server.ready = ready
    sys.setswitchinterval(_SECONDS_A_TURN)
    # When it has finished, uvicorn raises the signal again.
    with contextlib.suppress(KeyboardInterrupt):
        server.run([listener])
