"""An export's signature as one graph with constant weights, which can be traced again with other operations."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph

from trainer.converting.runtimes import MARK
from transforms.artifacts.graph import input_specs
from transforms.lazy import Tensor

Lowering = Callable[..., Any]
"""From an operation and its new inputs to its new outputs, or to None where it is to stay as it is."""

_STEP = "op"
LOOPS = ("While", "StatelessWhile")


class FlatGraph:
    def __init__(self, signature: Any, wanted: Collection[str]) -> None:
        frozen = convert_variables_to_constants_v2(signature, lower_control_flow=False, aggressive_inlining=True)
        self.specs: dict[str, tf.TensorSpec] = input_specs(signature)
        given = signature.inputs[: len(self.specs)]
        self._inputs = {each.op.get_attr("_user_specified_name").decode(): each.name for each in given}
        outputs = dict(zip(sorted(signature.structured_outputs), frozen.outputs, strict=True))
        self._outputs, self._library = {name: outputs[name] for name in wanted}, frozen.graph.as_graph_def().library
        self._operations = _behind(each.op for each in self._outputs.values())
        self._handles = dict(
            zip((each.name for each in signature.inputs[len(self.specs) :]), signature.captured_inputs, strict=True)
        )
        self._states = [each for op in self._operations if op.type in LOOPS for each in self._carried_by(op)]

    @property
    def state_size(self) -> int:
        """Of all that its recurrent layers carry from step to step."""
        return sum(each.shape[1] for each in self._states)

    def entries_of(self, lookup: Any) -> tuple[np.ndarray, np.ndarray]:
        """The keys and values of the table that this operation looks up in."""
        (handle,) = (self._handles[op.outputs[0].name] for op in _behind([lookup.inputs[0].op]) if not op.inputs)
        with tf.init_scope():
            kinds = {"Tkeys": lookup.inputs[1].dtype, "Tvalues": lookup.outputs[0].dtype}
            found = tf.raw_ops.LookupTableExportV2(table_handle=handle, **kinds)
        return found.keys.numpy(), found.values.numpy()

    def blamed_in(self, message: str) -> tuple[str, list[str]] | None:
        """The kind of the operation that a converter's message names, and the inputs that reach it."""
        if not (named := re.search(rf"{MARK}/{_STEP}(\d+)/", message)):
            return None
        op = self._operations[int(named[1])]
        behind = {each.name for each in _behind([op])}
        return op.type, [name for name, tensor in self._inputs.items() if tensor.partition(":")[0] in behind]

    def traced(
        self, fields: Mapping[str, Tensor], lowerings: Mapping[str, Lowering], floats: tf.DType, state: Tensor = None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Its outputs, with `floats` in place of float64. With a state to start from, also the state at the end."""
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=self._library))
        new = {self._inputs[name]: tensor for name, tensor in fields.items()}
        sizes = [each.shape[1] for each in self._states]
        starts = (
            {}
            if state is None
            else dict(zip((each.name for each in self._states), tf.split(state, sizes, 1), strict=True))
        )
        _trace(self._operations, new, lowerings, floats, starts)
        ends = None if state is None else tf.concat([new[each.name] for each in self._states], 1)
        return {name: new[tensor.name] for name, tensor in self._outputs.items()}, ends

    def called(self, name: str, lowerings: Mapping[str, Lowering], floats: tf.DType, given: Iterable[Any]) -> list[Any]:
        """One of its inner functions, such as the body of a loop, traced again."""
        inner = function_def_to_graph(self._function(name))
        new = dict(zip((each.name for each in inner.inputs), given, strict=True))
        _trace(_behind(each.op for each in inner.outputs), new, lowerings, floats, {})
        return [new[each.name] for each in inner.outputs]

    def _function(self, name: str) -> Any:
        return next(each for each in self._library.function if each.signature.name == name)

    def _carried_by(self, loop: Any) -> list[Tensor]:
        """A loop passes its weights on as they are, and changes its states."""
        body = self._function(loop.get_attr("body").name)
        copies = {f"{node.name}:output:0": node.input[0] for node in body.node_def if node.op == "Identity"}

        def origin(name: str) -> str:
            return origin(copies[name]) if name in copies else name

        ends = zip(loop.outputs, body.signature.input_arg, body.signature.output_arg, strict=True)
        changed = (tensor for tensor, start, end in ends if origin(body.ret[end.name]) != start.name)
        return [each for each in changed if each.dtype == tf.float32 and each.shape.rank == 2 and each.shape[1]]


def _behind(last: Iterable[Any]) -> list[Any]:
    """These and all whose values they need, each after its inputs. Assertions give no value, and so are left out."""
    ordered, waiting = dict[Any, None](), list(last)
    while waiting:
        if needed := [each.op for each in waiting[-1].inputs if each.op not in ordered]:
            waiting += needed
        else:
            ordered[waiting.pop()] = None
    return list(ordered)


def _trace(
    operations: list[Any],
    new: dict[str, Any],
    lowerings: Mapping[str, Lowering],
    floats: tf.DType,
    starts: dict[str, Tensor],
) -> None:
    """Adds to `new` what stands for each of their outputs. `starts` are added to those that a loop begins with."""
    for number, op in enumerate(operations):
        if op.type == "Placeholder" or any(each.dtype == tf.resource for each in op.outputs):
            continue
        inputs = [new.get(each.name) for each in op.inputs]
        for index, output in enumerate(op.outputs):
            if output.name in starts:
                inputs[index] += starts[output.name]
        with tf.name_scope(f"{_STEP}{number}"):
            outputs = lowerings[op.type](op, *inputs) if op.type in lowerings else None
            outputs = _again(op, inputs, floats) if outputs is None else [outputs] if tf.is_tensor(outputs) else outputs
        new |= zip((each.name for each in op.outputs), outputs, strict=True)


def _again(op: Any, inputs: list[Tensor], floats: tf.DType) -> list[Tensor]:
    dtypes = [floats if each.dtype == tf.float64 else each.dtype for each in op.outputs]
    if op.type == "Const":
        with np.errstate(over="ignore"):
            return [tf.constant(tf.get_static_value(op.outputs[0]), dtypes[0])]
    narrowed = tf.compat.v1.AttrValue(type=floats.as_datatype_enum)
    attributes = {
        key: narrowed if value.type == tf.float64.as_datatype_enum else value
        for key, value in op.node_def.attr.items()
        if not key.startswith("_")
    }
    return list(tf.compat.v1.get_default_graph().create_op(op.type, inputs, dtypes, attrs=attributes).outputs)
