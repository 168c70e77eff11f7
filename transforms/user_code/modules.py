"""Finds the user's own modules that a file of theirs imports, and imports them as they were found."""

import ast
import contextlib
import functools
import glob
import hashlib
import importlib.abc
import importlib.machinery
import os
import re
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any

from fullpass_common import packages
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from transforms.lazy import keras_3_kept
from transforms.user_code import watching
from transforms.user_code.watching import is_installed

Files = dict[str, bytes]
"""By their paths from the folder that they are imported from."""

_STORED = re.compile(r".*/code/[0-9a-f]{8}")
_CHANGES_THE_SEARCH_PATH = re.compile(rb"sys\.path|from sys import|addsitedir")
_READS_THE_ENVIRONMENT = re.compile(rb"environ|getenv")
_MODULE = "fullpass_user_"
_loading = threading.RLock()


def with_own_modules(path: str) -> Files:
    """A file, and the modules and packages that it imports, directly or through each other, unless they are installed.

    They lie beside it, or in any folder of `sys.path`. A stored copy has them all beside it.
    """
    files = _as_found_now(path)
    if _STORED.fullmatch(os.path.dirname(path)) or not any(map(_CHANGES_THE_SEARCH_PATH.search, files.values())):
        return files
    # Only running it tells which folders it adds. If that fails, it says so again when it is needed.
    module = None
    with _loading:
        with contextlib.suppress(JobError):
            module = load_module(path, files)
        files = _as_found_now(path)
        if module:
            sys.modules.setdefault(_module_name(path, files), module)
    return files


def files_digest(files: Files) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()


def load_module(path: str, files: Files) -> types.ModuleType:
    """Run a file once, under a name of its own, so that a `trainer.py` of the user's hides nothing."""
    name = _module_name(path, files)
    with _loading:
        _NEIGHBOURS.offer(os.path.dirname(path), files)
        if name not in sys.modules:
            _refuse_hidden_imports(path, files)
            _note_hidden_neighbours(path, files)
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = path
            try:
                with watching.watched(), keras_3_kept():
                    exec(compile(files[os.path.basename(path)], path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                where = f"{storage.shown(path)} cannot be imported{line_of(error, path)}"
                raise JobError(f"{where}: {type(error).__name__}: {error}") from error
        return sys.modules[name]


def unload_if_outdated() -> None:
    """A module keeps what it has read from a file, however that file changes."""
    with _loading:
        if read := set(watching.start_anew_if_changed()):
            _NEIGHBOURS.forget()
            for name, module in list(sys.modules.items()):
                if name.startswith(_MODULE) or (name != "__main__" and _file_of(module) in read):
                    del sys.modules[name]


def note_named_files(path: str, files: Files) -> None:
    """TensorFlow and other native libraries open files unseen, so a file counts as read once the code names it."""
    for text in _texts_in(files):
        for named in filter(os.path.isfile, (os.path.join(os.path.dirname(path), text), text)):
            watching.note(os.path.abspath(named))


def named_variables(files: Files) -> dict[str, str]:
    """The environment variables that the code may read, with their values."""
    may_read = any(map(_READS_THE_ENVIRONMENT.search, files.values()))
    return {name: os.environ[name] for name in sorted(_texts_in(files) & os.environ.keys())} if may_read else {}


def line_of(error: Exception, path: str | None) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return f" at line {lines[-1]}" if lines else ""


def _module_name(path: str, files: Files) -> str:
    return f"{_MODULE}{files_digest(files | {'': ascii((path, named_variables(files))).encode()})[:12]}"


def _texts_in(files: Files) -> set[str]:
    return set().union(*map(_texts_of, files.values()))


@functools.lru_cache(256)
def _texts_of(source: bytes) -> frozenset[str]:
    constants = (node for node in _nodes(source) if isinstance(node, ast.Constant))
    return frozenset(node.value for node in constants if isinstance(node.value, str))


def _as_found_now(path: str) -> Files:
    folder, own = os.path.split(path)
    found = {own: storage.read_bytes(path)}
    waiting, tried = [own] if own.endswith(".py") else [], {own}
    while waiting:
        for module in _imported(found[importer := waiting.pop()], os.path.dirname(importer)):
            homes = [folder] if _STORED.fullmatch(folder) else [*_homes_of(_top_name(module)), folder]
            for name in set(_files_of(module)) - tried:
                tried.add(name)
                if file := next(filter(storage.exists, (f"{home}/{name}" for home in homes)), None):
                    found[name] = storage.read_bytes(file)
                    waiting.append(name)
    return found


def _homes_of(top_name: str) -> list[str]:
    """The folders of `sys.path` from which Python would import it, unless it is installed."""
    spec = importlib.machinery.PathFinder.find_spec(top_name)
    locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [os.path.dirname(where) for where in map(os.path.abspath, locations) if not is_installed(where)]


def _nodes(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


@functools.lru_cache(256)
def _imported(source: bytes, package: str) -> tuple[str, ...]:
    """Whatever its imports may mean, written like `package/module`."""
    nodes = _nodes(source)
    modules = [alias.name.split(".") for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        start = package.split("/")[: (1 - node.level) or None] if node.level else []
        modules += [[*start, *(node.module or "").split("."), alias.name] for alias in node.names]
    return tuple("/".join(filter(None, parts)) for parts in modules)


def _files_of(module: str) -> Iterator[str]:
    """Its own, and those of the packages on the way to it."""
    parts = module.split("/")
    for count in range(1, 1 if parts[0] in packages.NAMES else len(parts) + 1):
        yield from (f"{'/'.join(parts[:count])}{end}" for end in (".py", "/__init__.py"))


def _refuse_hidden_imports(path: str, files: Files) -> None:
    """Such an import would give our package, where the user means a module of their own."""
    folder = os.path.dirname(path)
    for file, source in files.items() if folder != packages.FOLDER else ():
        for name in {_top_name(module) for module in _imported(source, os.path.dirname(file))} & set(packages.NAMES):
            is_beside = file != f"{name}.py" and storage.exists(f"{folder}/{name}.py")
            if is_beside or glob.glob(f"{name}/*.py", root_dir=folder):
                cause = f"{storage.shown(f'{folder}/{file}')} imports {name}, and fullpass has a package of that name"
                raise JobError(f"{cause}, which hides yours. Rename yours, for example to my_{name}.")


def _note_hidden_neighbours(path: str, files: Files) -> None:
    folder, own = os.path.split(path)
    for file in files:
        is_top = file != own and file in (f"{_top_name(file)}.py", f"{_top_name(file)}/__init__.py")
        first = importlib.machinery.PathFinder.find_spec(_top_name(file)) if is_top else None
        if not (first and first.origin and storage.exists(beside := f"{folder}/{file}")):
            continue
        if storage.read_bytes(beside) != (
            storage.read_bytes(first.origin) if is_installed(first.origin) else files[file]
        ):
            hidden = f"{storage.shown(first.origin)} is imported in place of {storage.shown(beside)}"
            log.warning(plain(f"{hidden}, which differs. Rename one, or start Python in another folder"))


def _top_name(file: str) -> str:
    return file.partition("/")[0].removesuffix(".py")


class _Neighbours(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Asked after Python's own finders, so that no file of the user's hides an installed package."""

    def __init__(self) -> None:
        self._offered: dict[str, Files] = {}
        """By folder, the latest last."""
        self._sources: Files = {}
        """The latest of each name, from whichever folder."""

    def offer(self, folder: str, files: Files) -> None:
        """Python keeps a module by its name, and would go on using another job's, or one from before an edit."""
        if self not in sys.meta_path:
            sys.meta_path[:] = [_AsCarried(self._sources), *sys.meta_path, self]
        if any((self._sources.get(name) or _source_in_use(name) or source) != source for name, source in files.items()):
            self.forget(*files)
        self._sources |= files
        others = {other: each for other, each in self._offered.items() if other != folder}
        self._offered = others | {folder: self._offered.get(folder, {}) | files}

    def forget(self, *more: str) -> None:
        """Unloads the modules that have been offered, and these."""
        top_names = set(map(_top_name, [*self._sources, *more]))
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in top_names and (file := _file_of(module)) and not is_installed(file):
                del sys.modules[name]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        where = name.replace(".", "/")
        for folder, files in reversed(self._offered.items()):
            file = next(filter(files.__contains__, _own_files(name)), None)
            is_package = any(each.startswith(f"{where}/") for each in files)
            if file or is_package:
                origin, source = f"{folder}/{file or f'{where}/__init__.py'}", files.get(file or "", b"")
                spec = importlib.machinery.ModuleSpec(name, self, origin=origin, loader_state=source)
                spec.submodule_search_locations = [f"{folder}/{where}"] if is_package else None
                spec.has_location = True
                return spec
        # What no import statement names, such as a class in a pickle, is found where the folder is at hand.
        return None if path else importlib.machinery.PathFinder.find_spec(name, [*reversed(self._offered)])

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        exec(compile(module.__spec__.loader_state, str(module.__spec__.origin), "exec"), vars(module))


class _AsCarried(importlib.abc.MetaPathFinder):
    """While the user's code runs, a module of theirs has the text that came with that code, wherever Python finds it.
    So an export is not changed by an edit to a helper."""

    def __init__(self, sources: Files) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        file = next(filter(self._sources.__contains__, _own_files(name)), None) if watching.is_watched() else None
        spec = importlib.machinery.PathFinder.find_spec(name, path) if file else None
        if not (file and spec and spec.origin and spec.origin.endswith(file)) or is_installed(spec.origin):
            return None
        spec.loader, spec.loader_state = _NEIGHBOURS, self._sources[file]
        return spec


def _own_files(module: str) -> tuple[str, str]:
    where = module.replace(".", "/")
    return f"{where}/__init__.py", f"{where}.py"


def _source_in_use(file: str) -> bytes | None:
    """Of a module that the user's own program has imported."""
    name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    found = _file_of(sys.modules.get(name))
    return storage.read_bytes(found) if found and os.path.isfile(found) and not is_installed(found) else None


def _file_of(module: object) -> str | None:
    """Asking a lazy module in the usual way would load it."""
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__").get("__file__") if is_module else None


_NEIGHBOURS = _Neighbours()
