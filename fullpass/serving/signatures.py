"""Calls a loaded export's signatures on any number of instances."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.predict.answering import RowAnswerer
from etl.predict.windows import Outputs
from fullpass.serving.conversion import Conversion
from fullpass.serving.histories import Histories
from fullpass.serving.protocol import EXAMPLES, FIELDS, RequestError
from fullpass.serving.rows_ahead import rows_ahead
from fullpass.serving.stacked import StackedCall
from fullpass_common.files import storage
from transforms.artifacts.exports import WITH_EMBEDDING, Export
from transforms.artifacts.graph import to_tensor
from transforms.artifacts.operations import MODEL_FILE
from transforms.lazy import tf

REFUSALS = (tf.errors.InvalidArgumentError, tf.errors.DataLossError, tf.errors.OutOfRangeError)
"""How the graph says that its input is at fault."""

_VALUES_AT_A_TIME = 2**22
_USUAL_SAMPLES = 16_000


class Signatures(RowAnswerer):
    def __init__(self, export: Export, conversion: Conversion) -> None:
        super().__init__(export)
        self._serve_examples = self._loaded.root.signatures[EXAMPLES]
        entries = [self.manifest["fields"][name] for name in self.manifest["signature_names"]]
        self.input_width = sum(
            _USUAL_SAMPLES if entry["form"] == "audio" else math.prod(size or 1 for size in entry["shape"])
            for entry in entries
        )
        """About how many values a row has, once it is decoded."""
        self._stacked = None if export.job.window else StackedCall(self.serve, self.manifest)
        self.histories = None
        if export.job.window:
            self.histories = Histories(export, self.windows_of(export), rows_ahead(export, lambda: conversion))

    def call(self, rows: pa.RecordBatch, steps: int | None = None) -> Outputs:
        return self._stacked(rows) if self._stacked else super().call(rows, steps)

    def definitions(self) -> dict[str, Any]:
        """The signatures as the export stores them, in JSON."""
        from google.protobuf.json_format import MessageToDict
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        (graph,) = SavedModel.FromString(storage.read_bytes(f"{self._loaded.path}/{MODEL_FILE}")).meta_graphs
        return {
            name: MessageToDict(signature, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)
            for name, signature in sorted(graph.signature_def.items())
            if name != WITH_EMBEDDING
        }

    def answer(self, signature: str, rows: pa.RecordBatch, steps: int | None) -> Outputs:
        """In parts where that is needed: the graph pads every row of a call to the length of the longest."""
        count = len(rows) // (steps or 1)
        is_many = len(rows) > self.rows_in_a_call
        if count > 1 and (is_many or len(rows) * self._widest(rows) > _VALUES_AT_A_TIME):
            parts = [self.answer(signature, half, steps) for half in _halves(rows, steps)]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self.histories and steps:
            served = self.histories.answers(self.call, rows, steps)
        elif signature == FIELDS:
            served = self.call(rows, steps)
        else:
            served = {name: values.numpy() for name, values in self._serve_examples(to_tensor(rows[0])).items()}
        return self.elements.own_steps({name: served[name] for name in self.manifest["outputs"]})

    def refusal(self, signature: str, rows: pa.RecordBatch, steps: int | None, error: Any) -> RequestError:
        """For rows that the graph has refused with this error. Halving them finds the first instance at fault."""
        first, halves = 0, _halves(rows, steps)
        while len(halves[0]):
            for half in halves:
                try:
                    self.answer(signature, half, steps)
                    first += len(half) // (steps or 1)
                except REFUSALS as own:
                    error, halves = own, _halves(half, steps)
                    break
            else:
                return RequestError(f"the instances do not go together: {_cause(error)}")
        return RequestError(f"instance {first}: {_cause(error)}")

    def _widest(self, rows: pa.RecordBatch) -> int:
        lengths = [
            pc.binary_length(column) for column in rows.columns if column.type in (pa.string(), pa.large_binary())
        ]
        lengths += [column.value_lengths() for column in rows.columns if pa.types.is_large_list(column.type)]
        return self.input_width + sum(int(each.to_numpy().max()) for each in lengths)


def _halves(rows: pa.RecordBatch, steps: int | None) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    middle = len(rows) // (steps or 1) // 2 * (steps or 1)
    return rows[:middle], rows[middle:]


def _cause(error: Any) -> str:
    """Without the nodes and the Python stack that TensorFlow adds, which name the trainer's files."""
    lines = [line.strip() for line in error.message.partition("[[{{node")[0].splitlines() if line.strip()]
    return re.sub(r"^assertion failed: \[(.*)\]$", lambda found: found[1].replace("] [", " "), lines[-1])[:500]
