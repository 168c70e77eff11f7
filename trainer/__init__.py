"""From prepared shards to a trained Keras model, and an export that takes raw values."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.exporting.publishing import export
    from trainer.feeding.dataset import load_dataset
    from trainer.feeding.inputs import load_transform
    from trainer.saving import load_model
    from trainer.training import train

__all__ = ["export", "load_dataset", "load_model", "load_transform", "train"]

_HOMES = {
    "export": "exporting.publishing",
    "load_dataset": "feeding.dataset",
    "load_model": "saving",
    "load_transform": "feeding.inputs",
    "train": "training",
}

importlib.import_module("transforms")  # which keeps `tf.keras` at Keras 3


def __getattr__(name: str) -> Any:
    """TensorFlow is imported on first use, so that `python -m trainer.task --help` answers at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'trainer' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trainer.{_HOMES[name]}"), name)
