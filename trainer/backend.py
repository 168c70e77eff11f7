"""Keras has several backends, and a SavedModel is traced from TensorFlow's alone."""

import keras

from fullpass_common.errors import JobError


def require_tensorflow_backend(function: str, further_cure: str = "") -> None:
    if (backend := keras.backend.backend()) != "tensorflow":
        cause = f"`{function}` needs Keras on TensorFlow, and KERAS_BACKEND or ~/.keras/keras.json has chosen {backend}"
        raise JobError(f"{cause}. Start Python with KERAS_BACKEND=tensorflow. {further_cure}".strip())
