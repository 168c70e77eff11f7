"""The kinds of heads. Each has a file here, such as `binary.py` with its `Binary`."""

import importlib

from transforms.heads.base import Head

_KINDS = ("binary", "multiclass", "multilabel", "regression")

HEAD_KINDS: dict[str, type[Head]] = {
    kind: getattr(importlib.import_module(f"transforms.heads.{kind}"), kind.capitalize()) for kind in _KINDS
}
