"""A recurrent model with a constraint, and a loss and a metric, all of the user's own."""

from typing import Any

import keras
from keras import layers, ops


class UnitRows(keras.constraints.Constraint):
    """Keeps the weights from any one input no longer than 1."""

    def __call__(self, weights: Any) -> Any:
        return weights / ops.maximum(ops.norm(weights, axis=-1, keepdims=True), 1)


def build(inputs: dict[str, Any], heads: dict[str, Any]) -> dict[str, Any]:
    memory = layers.GRU(16, return_sequences=True, kernel_constraint=UnitRows())(inputs["readings"])
    return {name: layers.Dense(head.size, "sigmoid")(memory) for name, head in heads.items()}


def cautious_error(true: Any, predicted: Any) -> Any:
    """The squared error, counting an overestimate twice."""
    error = predicted - true
    return ops.mean(ops.where(error > 0, 2.0, 1.0) * error**2, axis=-1)


def worst_error(true: Any, predicted: Any) -> Any:
    return ops.max(ops.abs(predicted - true), axis=-1)
