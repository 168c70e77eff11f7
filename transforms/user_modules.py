"""Finds the modules beside a user's file that it imports, and imports them as they were found."""

import ast
import functools
import glob
import hashlib
import importlib.abc
import importlib.machinery
import os
import sys
import threading
import traceback
import types
from collections.abc import Iterator
from typing import Any

from transforms.errors import JobError
from transforms.files import storage
from transforms.terminal.progress import log
from transforms.terminal.text import plain

Files = dict[str, bytes]
"""By their paths from the folder of the user's file."""

OUR_PACKAGES = ("etl", "runners", "trainer", "transforms")
_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
_loading = threading.RLock()


def with_neighbours(path: str) -> Files:
    """A file, and the modules and packages beside it that it imports, directly or through each other."""
    folder, own = os.path.split(path)
    found = {own: storage.read_bytes(path)}
    waiting, tried = [own] if own.endswith(".py") else [], {own}
    while waiting:
        for module in _imported(found[importer := waiting.pop()], os.path.dirname(importer)):
            for name in set(_files_of(module)) - tried:
                tried.add(name)
                if storage.exists(f"{folder}/{name}"):
                    found[name] = storage.read_bytes(f"{folder}/{name}")
                    waiting.append(name)
    return found


def files_digest(files: Files) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()


def load_module(path: str, files: Files) -> types.ModuleType:
    """Run a file once, under a name of its own, so that a `trainer.py` of the user's hides nothing."""
    name = f"fullpass_user_{files_digest(files | {'': os.fsencode(path)})[:12]}"
    with _loading:
        _NEIGHBOURS.offer(os.path.dirname(path), files)
        if name not in sys.modules:
            _refuse_hidden_imports(path, files)
            _note_hidden_neighbours(path, files)
            module = sys.modules[name] = types.ModuleType(name)
            module.__file__ = path
            try:
                exec(compile(files[os.path.basename(path)], path, "exec"), vars(module))
            except Exception as error:
                del sys.modules[name]
                place = f"{storage.shown(path)} cannot be imported{line_of(error, path)}"
                raise JobError(f"{place}: {type(error).__name__}: {error}") from error
        return sys.modules[name]


def line_of(error: Exception, path: str | None) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return f" at line {lines[-1]}" if lines else ""


@functools.lru_cache(256)
def _imported(source: bytes, package: str) -> tuple[str, ...]:
    """Whatever its imports may mean, written like `package/module`."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return ()
    modules = [alias.name.split(".") for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        start = package.split("/")[: (1 - node.level) or None] if node.level else []
        modules += [[*start, *(node.module or "").split("."), alias.name] for alias in node.names]
    return tuple("/".join(filter(None, parts)) for parts in modules)


def _files_of(module: str) -> Iterator[str]:
    """Its own, and those of the packages on the way to it."""
    parts = module.split("/")
    for count in range(1, 1 if parts[0] in OUR_PACKAGES else len(parts) + 1):
        yield from (f"{'/'.join(parts[:count])}{end}" for end in (".py", "/__init__.py"))


def _refuse_hidden_imports(path: str, files: Files) -> None:
    """Such an import would give our package, where the user means a module of their own."""
    folder = os.path.dirname(path)
    for file, source in files.items() if folder != _OUR_FOLDER else ():
        for name in {_top_name(module) for module in _imported(source, os.path.dirname(file))} & set(OUR_PACKAGES):
            is_beside = file != f"{name}.py" and storage.exists(f"{folder}/{name}.py")
            if is_beside or glob.glob(f"{name}/*.py", root_dir=folder):
                cause = f"{storage.shown(f'{folder}/{file}')} imports {name}, and fullpass has a package of that name"
                raise JobError(f"{cause}, which hides yours. Rename yours, for example to my_{name}.")


def _note_hidden_neighbours(path: str, files: Files) -> None:
    folder, own = os.path.split(path)
    for file, source in files.items():
        is_top = file != own and file in (f"{_top_name(file)}.py", f"{_top_name(file)}/__init__.py")
        first = importlib.machinery.PathFinder.find_spec(_top_name(file)) if is_top else None
        if first and first.origin and storage.read_bytes(first.origin) != source:
            hidden = f"{storage.shown(first.origin)} is imported in place of {storage.shown(f'{folder}/{file}')}"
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
            sys.meta_path.append(self)
        if any(self._sources.get(name, source) != source for name, source in files.items()):
            for other in self._offered:
                _forget(other, set(map(_top_name, self._sources | files)))
        self._sources |= files
        others = {other: each for other, each in self._offered.items() if other != folder}
        self._offered = others | {folder: self._offered.get(folder, {}) | files}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        place = name.replace(".", "/")
        for folder, files in reversed(self._offered.items()):
            file = next((each for each in (f"{place}/__init__.py", f"{place}.py") if each in files), None)
            is_package = any(each.startswith(f"{place}/") for each in files)
            if file or is_package:
                origin, source = f"{folder}/{file or f'{place}/__init__.py'}", files.get(file or "", b"")
                spec = importlib.machinery.ModuleSpec(name, self, origin=origin, loader_state=source)
                spec.submodule_search_locations = [f"{folder}/{place}"] if is_package else None
                spec.has_location = True
                return spec
        # What no import statement names, such as a class in a pickle, is found where the folder is at hand.
        return None if path else importlib.machinery.PathFinder.find_spec(name, [*reversed(self._offered)])

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        exec(compile(module.__spec__.loader_state, str(module.__spec__.origin), "exec"), vars(module))


def _forget(folder: str, top_names: set[str]) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] in top_names]:
        own = f"{folder}/{name.replace('.', '/')}"
        if getattr(sys.modules[name], "__file__", None) in (f"{own}.py", f"{own}/__init__.py"):
            del sys.modules[name]


_NEIGHBOURS = _Neighbours()
