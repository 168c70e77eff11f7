"""From a Keras model to a SavedModel that takes raw values."""
