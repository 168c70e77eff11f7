"""How a Keras model is put together. Keras has no public way to ask, so this reads its private names."""

import warnings

import keras

from transforms.lazy import Tensor


def functional(inputs: dict[str, Tensor], outputs: dict[str, Tensor], name: str | None = None) -> keras.Model:
    with warnings.catch_warnings():
        # Keras matches by key, so it does no harm that a layer cannot have every name that a feature can.
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        return keras.Model(inputs, outputs, name=name)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Itself, and those inside it at any depth."""
    return layer._flatten_layers()


def maker_of(tensor: Tensor) -> keras.Operation:
    return tensor._keras_history.operation


def tensors_behind(outputs: list[Tensor]) -> dict[int, Tensor]:
    """All tensors that the outputs are made from, by id."""
    seen: dict[int, Tensor] = {}
    while outputs:
        tensor = outputs.pop()
        if id(tensor) not in seen:
            seen[id(tensor)] = tensor
            operation, node, _ = tensor._keras_history
            outputs += operation._inbound_nodes[node].input_tensors
    return seen


def weights_by_head(model: keras.Model) -> dict[str, list[int]] | None:
    """By output, the indices in `model.weights` of those behind it. None where outputs share any."""
    indices = {id(weight): index for index, weight in enumerate(model.weights)}
    by_head = {}
    for name, output in model.output.items():
        layers = {maker_of(tensor) for tensor in tensors_behind([output]).values()}
        by_head[name] = [indices[id(weight)] for layer in layers for weight in getattr(layer, "weights", ())]
    return by_head if sum(map(len, by_head.values())) == len(indices) else None
