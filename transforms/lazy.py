"""TensorFlow, imported on first use: that takes seconds, and checking a job file must not."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        setattr(self, attribute, value := getattr(importlib.import_module(self._name), attribute))
        return value


tf: Any = _LazyModule("tensorflow")

if TYPE_CHECKING:
    import tensorflow

    Tensor: TypeAlias = tensorflow.Tensor | tensorflow.RaggedTensor
else:
    Tensor = Any


@contextlib.contextmanager
def keras_3_kept() -> Iterator[None]:
    """Where this variable is not set, importing tf.Transform sets it, and so turns `tf.keras` into Keras 2."""
    was_set = "TF_USE_LEGACY_KERAS" in os.environ
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "0")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop("TF_USE_LEGACY_KERAS", None)
