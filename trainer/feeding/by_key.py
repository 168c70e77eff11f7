"""Makes a Keras model with a dict of inputs take each by its key, as Keras does from 3.16 on.

Given more keys than the model has, Keras 3.15 pairs the two by sorted position: a model of `age` and `hours` would be
trained on `age` and `age_missing`, and then served on `age` and `hours`.
"""

from typing import Any

from keras.src.models.functional import Functional

_standardize = Functional._standardize_inputs


def match_inputs_by_key() -> None:
    Functional._standardize_inputs = _standardize_those_taken


def _standardize_those_taken(model: Functional, inputs: Any) -> Any:
    if isinstance(inputs, dict) and isinstance(model.input, dict) and model.input.keys() < inputs.keys():
        inputs = {key: inputs[key] for key in model.input}
    return _standardize(model, inputs)
