"""Applies the saved transform graph, with TensorFlow alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fullpass_common.files import storage
from transforms.artifacts.operations import MODEL_FILE
from transforms.artifacts.prepared import Manifest, Prepared
from transforms.artifacts.saved_models import LoadedModel, shared_model
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.preprocessing import rows_in

_FEW_ROWS = 1024
"""Up to here, a Python object for each text costs less than the operation that spares them."""


def input_specs(signature: Any) -> dict[str, Any]:
    """By their own names. TensorFlow's keys are those of Python parameters, such as `a_b` for `a.b`."""
    return {each.name: each for each in signature.structured_input_signature[1].values()}


class TransformGraph:
    def __init__(self, folder: str) -> None:
        """From a folder as tf.Transform lays it out, or from an export."""
        is_export = storage.exists(f"{folder}/{MODEL_FILE}")
        self._loaded = shared_model(folder) if is_export else LoadedModel(f"{folder}/transform_fn")
        self.saved = self._loaded.root.transform if is_export else self._loaded.root
        (self.input_specs,), _ = self.saved.transform_fn.structured_input_signature
        self._stand_ins: dict[str, Any] = {}

    @classmethod
    def for_inputs(cls, prepared: Prepared) -> "TransformGraph":
        """For rows without labels. Where `preprocess` fails on a missing label, as a parser may, it gets a real one."""
        graph, fields = cls(prepared.graph), prepared.manifest["fields"]
        labels = [name for name, entry in fields.items() if not entry["input"] and not entry["shape"]]
        if prepared.job.preprocess and labels:
            row = prepared.check_rows()[:1]
            try:
                graph({name: export_tensor(row[name], entry) for name, entry in fields.items() if entry["input"]})
            except tf.errors.OpError:
                graph._stand_ins = {name: row[name][0].as_py() for name in labels}
        return graph

    def __call__(self, fields: dict[str, Tensor]) -> dict[str, Tensor]:
        """What is stored for these rows. A field that is left out, as labels are in serving, counts as missing."""
        rows = rows_in(next(iter(fields.values())))
        for name in self._stand_ins.keys() - fields.keys():
            fields = fields | {name: tf.fill([rows], tf.constant(self._stand_ins[name], self.input_specs[name].dtype))}
        given = {name: _as_taken(fields.get(name), spec, rows) for name, spec in self.input_specs.items()}
        return {
            key: tf.RaggedTensor.from_value_rowids(
                value.values, value.indices[:, 0], value.dense_shape[0], validate=False
            )
            if isinstance(value, tf.SparseTensor)
            else value
            for key, value in self.saved.transform_fn(given).items()
        }


def _as_taken(field: Tensor | None, spec: Any, rows: Tensor) -> Tensor:
    if isinstance(spec, tf.RaggedTensorSpec):
        if isinstance(field, tf.RaggedTensor):
            return field
        field = tf.zeros([rows, 0]) if field is None else field
        return tf.RaggedTensor.from_tensor(tf.reshape(field, [rows, tf.reduce_prod(tf.shape(field)[1:])]))
    if field is None:
        return tf.fill([rows, *spec.shape[1:]], tf.constant(cleaning.blank(spec.dtype), spec.dtype))
    return field


def export_inputs(manifest: Manifest, rows: Any, steps: int | None = None) -> dict[str, Tensor]:
    """An Arrow batch of fields as the export's arguments.

    With `steps`, the rows are windows of that length, one after the other, each followed by its `steps_ahead`.
    """
    fields, ahead = {}, steps_ahead(manifest)
    for name, alias in manifest["signature_names"].items():
        fields[alias] = export_tensor(rows[name], manifest["fields"][name])
        if steps:
            fields[alias] = whole = tf.reshape(fields[alias], [-1, steps + ahead, *fields[alias].shape[1:]])
        if steps and ahead:
            fields[alias] = whole[:, :steps]
            fields |= dict.fromkeys(filter(None, [names_ahead(manifest).get(name)]), whole[:, steps:])
    return fields


def names_ahead(manifest: Manifest) -> dict[str, str]:
    """By field, the name under which the export takes it for the steps after a window."""
    return manifest.get("window", {}).get("names_ahead", {})


def steps_ahead(manifest: Manifest) -> int:
    """How many steps after a window the export takes."""
    return manifest["window"]["reach"] if names_ahead(manifest) else 0


def export_tensor(column: Any, entry: dict[str, Any]) -> Tensor:
    """A field as the export takes it, by its entry in the manifest. Rows of several lengths are padded with NaN."""
    tensor = to_tensor(column, export_shape(entry))
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor
    step = entry["shape"][1:]
    padded = tensor.to_tensor(math.nan)
    return tf.reshape(padded, [len(column), padded.shape[1] // math.prod(step), *step])


def export_shape(entry: dict[str, Any]) -> list[int | None]:
    return [] if entry["dtype"] == "string" else entry["shape"]


def to_tensor(column: Any, shape: Sequence[int | None] = ()) -> Tensor:
    """An Arrow array of a field, which has no nulls, as a tensor. Lists whose length varies stay flat."""
    import pyarrow as pa

    if pa.types.is_fixed_size_list(column.type):
        return tf.constant(column.flatten().to_numpy().reshape(-1, *shape))
    if pa.types.is_large_list(column.type):
        return tf.RaggedTensor.from_row_lengths(
            column.flatten().to_numpy(), column.value_lengths().to_numpy(), validate=False
        )
    if pa.types.is_large_binary(column.type) or (pa.types.is_string(column.type) and len(column) <= _FEW_ROWS):
        return tf.constant(column.to_numpy(zero_copy_only=False), tf.string)
    if not pa.types.is_string(column.type):
        return tf.constant(column.to_numpy())
    # Cutting one long string apart makes no Python object for each value.
    _, offset_buffer, data = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(column) + 1, 4 * column.offset)
    joined = data[offsets[0] : offsets[-1]].to_pybytes() if data else b""
    return tf.strings.substr(joined, offsets[:-1] - offsets[0], np.diff(offsets))
