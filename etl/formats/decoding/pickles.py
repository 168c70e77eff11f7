"""Reads the plain values in a pickle. Nothing that it names is imported or called, so it runs no code."""

import io
import pickle
import struct
from typing import Any, ClassVar


class Call:
    """Stands for whatever a pickle asks to have made, and only keeps the request."""

    name: ClassVar[str] = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __call__(self, *arguments: Any) -> "Call":
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle._Unpickler):
    """The one in Python, since one damaged byte can make the one in C fill gigabytes for its memo."""

    def find_class(self, module: str, name: str) -> type[Call]:
        return type("Call", (Call,), {"name": name})


def load(content: bytes) -> Any:
    """Texts, numbers, lists, tuples and dicts as they are, and a `Call` in place of any other object."""
    try:
        return _Unpickler(io.BytesIO(content), encoding="latin-1").load()
    except (pickle.UnpicklingError, EOFError, MemoryError, IndexError, struct.error) as error:
        raise ValueError(f"a pickle in it is not whole: {error}") from None
