"""The user's own functions: `file.py:name` in a job file, or a callable in a `Job`."""

import contextvars
import hashlib
import os
import pickle
import re
import sys
import threading
import traceback
import types
from collections.abc import Callable
from typing import Any

from pydantic_core import core_schema

from transforms import storage
from transforms.errors import DataError, JobError, quoted, suggestion
from transforms.options import job_folder, refuse

REFERENCE = re.compile(r"(?P<path>.+\.(?:py|pickle)):(?P<name>[^:/]+)")

copy_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("copy_folder", default=None)
"""Where code is copied to, while a job is being stored."""

_loading = threading.RLock()


class UserCode:
    """A function or class of the user's, loaded only when it is needed."""

    def __init__(self, name: str, path: str | None = None, function: Callable[..., Any] | None = None) -> None:
        self.name = name
        self.path = path
        self._function = function

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.name}" if self.path else self.name

    def load(self) -> Any:
        if self.path is None:
            return self._function
        if self.path.endswith(".pickle"):
            return pickle.loads(storage.read_bytes(self.path))
        module = _load_module(self.path)
        if not callable(getattr(module, self.name, None)):
            public = [name for name, value in vars(module).items() if callable(value)]
            raise JobError(
                f"{storage.shown(self.path)} defines no function {quoted(self.name)}.{suggestion(self.name, public)}"
            )
        return getattr(module, self.name)

    def __call__(self, *arguments: Any) -> Any:
        """Call it, and report a failure as the user's, with its line."""
        function = self.load()
        try:
            return function(*arguments)
        except Exception as error:
            raise DataError(f"{self} failed{_line_of(error, self.path)}: {type(error).__name__}: {error}") from error

    def _store(self) -> str:
        """The reference to write into a stored job, after copying the code beside that job."""
        folder = copy_folder.get()
        if folder is None:
            return f"{self.path}:{self.name}"
        if self.path is None:
            import cloudpickle

            content, file_name = cloudpickle.dumps(self._function), "function.pickle"
        else:
            content, file_name = storage.read_bytes(self.path), os.path.basename(self.path)
        place = f"code/{hashlib.sha256(content).hexdigest()[:8]}"
        storage.write_bytes(f"{storage.make_folder(f'{folder}/{place}')}/{file_name}", content)
        for name, neighbour in _neighbours(self.path).items() if self.path else ():
            storage.write_bytes(f"{folder}/{place}/{name}", neighbour)
        return f"{place}/{file_name}:{self.name}"

    @classmethod
    def of(cls, value: Any) -> "UserCode":
        if isinstance(value, UserCode):
            return value
        if callable(value):
            name = getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__)
            return cls(name.strip("<>"), function=value)
        match = REFERENCE.fullmatch(value) if isinstance(value, str) else None
        if not match:
            refuse(f"{quoted(value)} does not name a function. Write it as file.py:name.")
        path = storage.absolute(match["path"], job_folder.get())
        if not storage.exists(path):
            refuse(f"there is no file {storage.shown(path)}. Paths are relative to the job file.")
        return cls(match["name"], path)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls.of,
            json_schema_input_schema=core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(cls._store, when_used="json"),
        )


def name_or_code(value: Any) -> "str | UserCode":
    """A name that Keras knows, or the user's own code."""
    return value if isinstance(value, str) and ":" not in value and ".py" not in value else UserCode.of(value)


def store_name_or_code(value: "str | UserCode") -> str:
    return value if isinstance(value, str) else value._store()


def _neighbours(path: str) -> dict[str, bytes]:
    """The modules beside a file that it imports, directly or through each other."""
    found: dict[str, bytes] = {}
    waiting = [storage.read_bytes(path)] if path.endswith(".py") else []
    while waiting:
        for line in re.findall(rb"(?m)^\s*(?:from|import)\s+(.+)", waiting.pop()):
            for name in (f"{word.decode()}.py" for word in re.findall(rb"\w+", line)):
                neighbour = os.path.join(os.path.dirname(path), name)
                if name not in found and storage.exists(neighbour):
                    found[name] = storage.read_bytes(neighbour)
                    waiting.append(found[name])
    return found


def _load_module(path: str) -> types.ModuleType:
    """Run a file once, under a name of its own, so that a `trainer.py` of the user's hides nothing."""
    source = storage.read_bytes(path)
    name = f"fullpass_user_{hashlib.sha256(path.encode() + source).hexdigest()[:12]}"
    with _loading:
        if name not in sys.modules:
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = path
            if os.path.dirname(path) not in sys.path:
                sys.path.append(os.path.dirname(path))
            try:
                exec(compile(source, path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                place = f"{storage.shown(path)} cannot be imported{_line_of(error, path)}"
                raise JobError(f"{place}: {type(error).__name__}: {error}") from error
        return sys.modules[name]


def _line_of(error: Exception, path: str | None) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return f" at line {lines[-1]}" if lines else ""
