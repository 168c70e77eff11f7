"""The kinds of features. Each has a file here, such as `number.py` with its `NumberFeature`, and an encoder."""

import importlib

from transforms.features.base import Feature

_KINDS = ("number", "category", "datetime", "text", "tensor", "image", "audio")

FEATURE_KINDS: dict[str, type[Feature]] = {
    kind: getattr(importlib.import_module(f"transforms.features.{kind}"), f"{kind.capitalize()}Feature")
    for kind in _KINDS
}
