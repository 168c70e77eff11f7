"""A worker's threads unpickle their steps at once, and each may begin its imports at any module."""

import ast
import graphlib

from fullpass_common import packages
from tests.support import ROOT


def imported_at_once(path, modules):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom):
            yield from {node.module, *(f"{node.module}.{each.name}" for each in node.names)} & modules
        elif isinstance(node, ast.Import):
            yield from {each.name for each in node.names} & modules


def test_no_import_leads_back_to_its_module_or_its_package():
    """Two threads in such a circle would each get a half-made module from the other."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for package in packages.NAMES
        for path in (ROOT / package).rglob("*.py")
    }
    needs = {name: {name.rpartition(".")[0], *imported_at_once(path, set(paths))} for name, path in paths.items()}
    assert set(graphlib.TopologicalSorter(needs).static_order()) == {"", *paths}
