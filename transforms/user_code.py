"""The user's own functions: `file.py:name` in a job file, or a callable in a `Job`."""

import contextvars
import glob
import hashlib
import importlib.abc
import importlib.machinery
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

from transforms.errors import DataError, JobError, quoted, suggestion
from transforms.files import storage
from transforms.options import job_folder, refuse

REFERENCE = re.compile(r"(?P<path>.+\.(?:py|pickle)):(?P<name>[^:/]+)")

copy_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("copy_folder", default=None)
"""Where code is copied to, while a job is being stored."""

_PICKLED = "function.pickle"
OUR_PACKAGES = ("etl", "runners", "trainer", "transforms")
_OUR_IMPORT = re.compile(rf"(?m)^\s*(?:from|import)\s+({'|'.join(OUR_PACKAGES)})\b".encode())
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_loading = threading.RLock()


class UserCode:
    """A function or class of the user's, loaded only when it is needed."""

    def __init__(self, name: str, path: str | None = None, function: Callable[..., Any] | None = None) -> None:
        self.name = name
        self.path = path
        self._function = function
        self._carried: dict[str, bytes] = {}
        self._has_travelled = False

    def __getstate__(self) -> dict[str, Any]:
        """It travels with its files, which a worker on another machine does not have."""
        import cloudpickle

        return vars(self) | {"_function": cloudpickle.dumps(self._function), "_carried": self._files()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _function=pickle.loads(state["_function"]), _has_travelled=True)

    def __str__(self) -> str:
        return f"{os.path.basename(self.path)}:{self.name}" if self.path else self.name

    def load(self) -> Any:
        if self.path is None:
            return self._function
        if self.path.endswith(".pickle"):
            return pickle.loads(self._files()[os.path.basename(self.path)])
        module = _load_module(self.path, self._files())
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

    def digest(self) -> str | None:
        """Changes with its file, and with the modules and packages beside it that it imports. None for a callable,
        which may depend on anything in its process."""
        if self.path is None:
            return None
        files = self._files()
        return _digest(files | _packages_beside(self.path, files) | {"": self.name.encode()})

    def _store(self) -> str:
        """The reference to write into a stored job, after copying the code beside that job."""
        folder = copy_folder.get()
        if folder is None:
            return f"{self.path}:{self.name}"
        if self.path is None:
            import cloudpickle

            file_name, files = _PICKLED, {_PICKLED: cloudpickle.dumps(self._function)}
        else:
            file_name, files = os.path.basename(self.path), self._files()
        place = f"code/{_digest(files)[:8]}"
        for name, content in files.items():
            storage.write_unless_equal(f"{storage.make_folder(f'{folder}/{place}')}/{name}", content)
        return f"{place}/{file_name}:{self.name}"

    def _files(self) -> dict[str, bytes]:
        """Its own file and the modules beside it that it imports. A local file is read anew, as it may be edited."""
        if self.path and not self._has_travelled and (not self._carried or os.path.isfile(self.path)):
            self._carried = _with_neighbours(self.path)
        return self._carried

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
            refuse(f"there is no file {storage.shown(path)}. Paths are relative to the job file, where one is given.")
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


def _with_neighbours(path: str) -> dict[str, bytes]:
    """A file, and the modules beside it that it imports, directly or through each other."""
    found = {os.path.basename(path): storage.read_bytes(path)}
    waiting = list(found.values()) if path.endswith(".py") else []
    while waiting:
        for name in (f"{word}.py" for word in _imported_words(waiting.pop())):
            neighbour = os.path.join(os.path.dirname(path), name)
            if name not in found and storage.exists(neighbour):
                found[name] = storage.read_bytes(neighbour)
                waiting.append(found[name])
    return found


def _packages_beside(path: str, files: dict[str, bytes]) -> dict[str, bytes]:
    folder = os.path.dirname(path)
    words = {word for source in files.values() for word in _imported_words(source)} if os.path.isfile(path) else ()
    names = (name for word in words for name in glob.iglob(f"{word}/**/*.py", root_dir=folder, recursive=True))
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}


def _imported_words(source: bytes) -> list[str]:
    lines = re.findall(rb"(?m)^\s*(?:from|import)\s+(.+)", source)
    return [word.decode() for line in lines for word in re.findall(rb"\w+", line)]


def _digest(files: dict[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()


def _load_module(path: str, files: dict[str, bytes]) -> types.ModuleType:
    """Run a file once, under a name of its own, so that a `trainer.py` of the user's hides nothing."""
    source = files[os.path.basename(path)]
    name = f"fullpass_user_{hashlib.sha256(path.encode() + source).hexdigest()[:12]}"
    with _loading:
        if name not in sys.modules:
            _refuse_hidden_imports(path, files)
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = path
            if not os.path.isfile(path):
                sys.meta_path.append(_CarriedModules(os.path.dirname(path), files))
            elif os.path.dirname(path) not in sys.path:
                sys.path.append(os.path.dirname(path))
            try:
                exec(compile(source, path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                place = f"{storage.shown(path)} cannot be imported{_line_of(error, path)}"
                raise JobError(f"{place}: {type(error).__name__}: {error}") from error
        return sys.modules[name]


def _refuse_hidden_imports(path: str, files: dict[str, bytes]) -> None:
    """Such an import would give our package, where the user means a module of their own."""
    folder = os.path.dirname(path)
    for file, source in files.items() if folder != _OUR_FOLDER else ():
        for name in map(bytes.decode, _OUR_IMPORT.findall(source)):
            if f"{name}.py" in files.keys() - {file} or glob.glob(f"{name}/*.py", root_dir=folder):
                cause = f"{storage.shown(f'{folder}/{file}')} imports {name}, and fullpass has a package of that name"
                raise JobError(f"{cause}, which hides yours. Rename yours, for example to my_{name}.")


class _CarriedModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the neighbours of a file whose folder is not on this machine."""

    def __init__(self, folder: str, files: dict[str, bytes]) -> None:
        self._folder, self._files = folder, files

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if f"{name}.py" in self._files else None

    def exec_module(self, module: types.ModuleType) -> None:
        module.__file__ = f"{self._folder}/{module.__name__}.py"
        exec(compile(self._files[f"{module.__name__}.py"], module.__file__, "exec"), vars(module))


def _line_of(error: Exception, path: str | None) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return f" at line {lines[-1]}" if lines else ""
