"""Refuses a `preprocess` whose result for a row depends on the rows beside it, which differ in every batch."""

from typing import Any

import numpy as np
import pyarrow as pa

from fullpass_common.errors import JobError, quoted
from transforms.artifacts.graph import TransformGraph, to_tensor
from transforms.features.base import MISSING_FLAGS
from transforms.fields import Field
from transforms.job.definition import Job

_ROWS, _ROWS_ALONE = 64, 16
_TOLERANCE = 1e-3


def require_independent_rows(job: Job, fields: dict[str, Field], folder: str, rows: pa.RecordBatch) -> None:
    graph, rows = TransformGraph(folder), rows[:_ROWS]

    def stored(batch: pa.RecordBatch) -> dict[str, Any]:
        return graph({name: to_tensor(batch[name], field.tensor_shape) for name, field in fields.items()})

    together, again = stored(rows), stored(rows)
    for row in range(min(len(rows), _ROWS_ALONE)):
        alone = stored(rows[row : row + 1])
        for key in sorted(alone, key=lambda key: key == MISSING_FLAGS):  # which would not name the feature
            is_random = not _agree(together[key][row], again[key][row])
            if not (is_random or _agree(together[key][row], alone[key][0])):
                cause = f"what is stored as {quoted(key)} for a row changes with the other rows in its batch"
                cure = "Take statistics with analyzers such as tft.mean, and leave out the NaN that pads shorter rows"
                raise JobError(f"preprocess ({job.preprocess}): {cause}. {cure}.")


def _agree(first: Any, second: Any) -> bool:
    return first.shape == second.shape and np.allclose(first, second, _TOLERANCE, _TOLERANCE, equal_nan=True)
