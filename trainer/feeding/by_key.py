"""Makes a Keras model take the inputs that we give it by their keys, as Keras does from 3.16 on.

Given more keys than the model has, Keras 3.15 pairs the two by sorted position: a model of `age` and `hours` would be
trained on `age` and `age_missing`, and then served on `age` and `hours`. The user calls `fit`, so there is no block of
ours to scope this to. It begins with the first inputs that we make, and acts only on dicts that hold those.
"""

from collections.abc import Iterable
from typing import Any

from keras.src.models.functional import Functional

_standardize = Functional._standardize_inputs
_our_keys: set[str] = set()


def match_by_key(keys: Iterable[str]) -> None:
    _our_keys.update(keys)
    Functional._standardize_inputs = _standardize_those_taken


def _standardize_those_taken(model: Functional, inputs: Any) -> Any:
    is_ours = isinstance(inputs, dict) and not _our_keys.isdisjoint(inputs)
    if is_ours and isinstance(model.input, dict) and model.input.keys() < inputs.keys():
        inputs = {key: inputs[key] for key in model.input}
    return _standardize(model, inputs)
