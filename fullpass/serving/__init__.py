"""`serve`: the newest export over HTTP, in TensorFlow Serving's REST protocol."""
