"""Writes and runs a file for ONNX Runtime, of standard operators alone."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx

from trainer.converting.lowerings import LOWERINGS
from trainer.converting.onnx_texts import HANDLERS
from trainer.converting.runtimes import MARK
from trainer.converting.signatures import Signature, free_name
from transforms.lazy import Tensor

_CONVERTED_OPSET, _OPSET, _IR_VERSION = 18, 20, 9
"""tf2onnx stops at the first. The second has the operators for texts, and changes none that tf2onnx makes."""

_AS_THEY_ARE = {
    name: (lambda _, node, *rest: node.attr.clear(), [own]) for name, own in (("Equal", "Equal"), ("SelectV2", "Where"))
}
"""tf2onnx would compare texts as numbers, and choose by multiplying, which lets a NaN through."""


def write(signature: Signature, with_state: bool) -> bytes:
    """A file has one signature. So the state is an input that may be left out, and the next is one more output."""
    tables: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def look_up(op: Any, _: None, keys: Tensor, default: Tensor) -> Tensor:
        """tf2onnx is given each table by its name, and has them only from texts to integers."""
        known, values = signature.graph.entries_of(op)
        tables[name := f"table_{len(tables)}".encode()] = known, np.arange(1, len(known) + 1)
        table = tf.raw_ops.HashTableV2(key_dtype=keys.dtype, value_dtype=tf.int64, shared_name=name)
        found = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=keys, default_value=np.int64(0))
        return tf.gather(tf.concat([default[None], values], 0), tf.ensure_shape(found, keys.shape))

    def add(_: Any, first: Tensor, second: Tensor) -> Tensor | None:
        return tf.strings.join([first, second]) if first.dtype == tf.string else None

    def choose(_: Any, chosen: Tensor, first: Tensor, second: Tensor) -> Tensor | None:
        return (chosen & first) | (~chosen & second) if first.dtype == tf.bool else None

    state = (
        {signature.state: tf.TensorSpec([None, signature.graph.state_size], name=signature.state)} if with_state else {}
    )
    specs = signature.graph.specs | state
    function = signature.function(
        specs, LOWERINGS | {"LookupTableFindV2": look_up, "Add": add, "SelectV2": choose}, tf.float64
    )
    inputs = dict(zip((each.name for each in function.inputs), sorted(specs), strict=True))
    outputs = dict(zip((each.name for each in function.outputs), sorted(function.structured_outputs), strict=True))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(
            tf2onnx.tf_loader.tf_optimize(list(inputs), list(outputs), function.graph.as_graph_def()), name=""
        )
        converted = tf2onnx.tfonnx.process_tf_graph(
            graph,
            opset=_CONVERTED_OPSET,
            custom_op_handlers=HANDLERS | _AS_THEY_ARE,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | {tensor: _output_name(name, signature) for tensor, name in outputs.items()},
            initialized_tables=tables,
        )
    return bytes(
        _finished(tf2onnx.optimizer.optimize_graph(converted).make_model(""), signature, with_state).SerializeToString()
    )


def _output_name(name: str, signature: Signature) -> str:
    """ONNX has one set of names, and a series that is forecast is an input too."""
    return free_name(f"{name}_predicted", signature.graph.specs) if name in signature.graph.specs else name


def _finished(model: Any, signature: Signature, with_state: bool) -> Any:
    model.producer_name, model.ir_version = MARK, _IR_VERSION
    next(each for each in model.opset_import if not each.domain).version = _OPSET
    if with_state:
        start = np.zeros([1, signature.graph.state_size], np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(start, signature.state))
    classes = {
        name: stats["classes"] for name, stats in signature.export.manifest["heads"].items() if "classes" in stats
    }
    onnx.helper.set_model_props(model, {"classes": json.dumps(classes)})
    return model


class Runner:
    def __init__(self, signature: Signature, content: bytes) -> None:
        (options := onnxruntime.SessionOptions()).log_severity_level = 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._names = {_output_name(name, signature): name for name in signature.graph.specs}

    def __call__(self, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [self._names.get(each.name, each.name) for each in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, dict(fields)), strict=True))
