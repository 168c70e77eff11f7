"""Writes and runs a file for LiteRT, of its built-in operations alone."""

import tempfile
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from trainer.converting.loops import with_plain_loops
from trainer.converting.lowerings import LOWERINGS
from trainer.converting.signatures import Signature


def write(signature: Signature, with_state: bool) -> bytes:
    graph = signature.graph
    lowerings = with_plain_loops(graph, LOWERINGS, tf.float32)
    shapes = {"serving_default": {name: spec.shape for name, spec in graph.specs.items()}}
    if with_state:
        shapes["step"] = {name: [None, 1, *spec.shape[2:]] for name, spec in graph.specs.items()}
        shapes["step"][signature.state] = [None, graph.state_size]
    functions = {
        key: signature.function({name: tf.TensorSpec(own[name], name=name) for name in own}, lowerings, tf.float32)
        for key, own in shapes.items()
    }
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        tf.saved_model.save(
            tf.Module(), folder, functions, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        return bytes(tf.lite.TFLiteConverter.from_saved_model(folder, list(functions)).convert())


class Runner:
    def __init__(self, signature: Signature, content: bytes) -> None:
        self._signature, self._interpreter = signature, Interpreter(model_content=content)
        self._runners = {
            name: self._interpreter.get_signature_runner(name) for name in self._interpreter.get_signature_list()
        }

    def __call__(self, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        runner = self._runners["step" if self._signature.state in fields else "serving_default"]
        with np.errstate(over="ignore"):
            return dict(runner(**{name: each.astype(np.float32) for name, each in fields.items()}))
