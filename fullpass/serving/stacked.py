"""Calls an export with one matrix for each type of single values. Each argument costs more than a row's arithmetic."""

from typing import Any

import pyarrow as pa

from etl.predict.windows import Outputs
from transforms.artifacts.graph import export_tensor, input_specs
from transforms.artifacts.prepared import Manifest
from transforms.lazy import Tensor, tf


class StackedCall:
    """Of a signature that takes rows, and no windows."""

    def __init__(self, signature: Any, manifest: Manifest) -> None:
        aliases, specs = manifest["signature_names"], input_specs(signature)
        self._stacks: dict[str, list[str]] = {}
        self._alone = {}
        for name in aliases:
            if (entry := manifest["fields"][name])["form"] in ("number", "text", "time") and not entry["shape"]:
                self._stacks.setdefault(entry["dtype"], []).append(name)
            else:
                self._alone[name] = entry
        order = [aliases[name] for names in (*self._stacks.values(), self._alone) for name in names]
        sizes = list(map(len, self._stacks.values()))

        def call(*given: Tensor) -> dict[str, Tensor]:
            singles = [row for size, stack in zip(sizes, given, strict=False) for row in tf.unstack(stack, size)]
            return signature(**dict(zip(order, [*singles, *given[len(sizes) :]], strict=True)))

        stacks = [tf.TensorSpec([len(names), None], dtype) for dtype, names in self._stacks.items()]
        others = [tf.TensorSpec.from_spec(specs[aliases[name]], f"alone_{n}") for n, name in enumerate(self._alone)]
        self._call = tf.function(call, autograph=False).get_concrete_function(*stacks, *others)

    def __call__(self, rows: pa.RecordBatch) -> Outputs:
        joined = (pa.concat_arrays(rows.select(names).columns) for names in self._stacks.values())
        stacks = [tf.constant(each.to_numpy(zero_copy_only=False).reshape(-1, len(rows))) for each in joined]
        others = [export_tensor(rows[name], entry) for name, entry in self._alone.items()]
        return {name: each.numpy() for name, each in self._call(*stacks, *others).items()}
