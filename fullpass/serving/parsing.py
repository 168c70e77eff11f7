"""Parses a request's JSON, so that a large one neither fills the memory nor holds the others up."""

import gc
import json
from typing import Any

import numpy as np

MOST_CONTAINERS = 2**21
"""Lists and objects. Each may take two bytes to send, and takes about 90 to hold."""
_QUICK_BYTES = 2**20


class TooLargeError(Exception):
    pass


def parse_json(body: bytes) -> Any:
    if len(body) <= _QUICK_BYTES:
        return json.loads(body)
    text = body.decode(json.detect_encoding(body), "surrogatepass")
    if _containers_in(text.encode(errors="surrogatepass")) > MOST_CONTAINERS:
        raise TooLargeError
    # JSON has no cycles, and looking for them would take most of the time.
    gc.disable()
    try:
        # The parser lets other threads run only when it calls a function that is written in Python.
        return json.loads(text, parse_int=lambda n: int(n), parse_float=lambda n: float(n), object_hook=lambda o: o)
    finally:
        gc.enable()


def _containers_in(text: bytes) -> int:
    """The opening brackets that are not inside a string."""
    letters = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    is_quoted = np.logical_xor.accumulate(letters == ord('"'))
    return sum(int(np.count_nonzero((letters == bracket) & ~is_quoted)) for bracket in b"[{")
