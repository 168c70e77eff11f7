"""Carries the marks of rows through the stages, to the examples that they end up in."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.staging.row_keys import OWN_CONTENT, PLACE, ordering_field, text_hashes
from etl.staging.splitting import mixed
from transforms.features.base import WINDOW_MASK
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.statistics.marks import Marks

_GROUP, _SEQUENCE, _TIME = "\1group", "\1sequence", "\1time"


def marking_fields(job: Job) -> dict[str, Field]:
    """Those by which its rows depend on each other. New files may lack them."""
    names = {_GROUP: job.split.by, _SEQUENCE: job.window and job.window.by}
    fields = {key: Field(name, "text", ("split.by",)) for key, name in names.items() if name}
    if time := (job.window and job.window.order_by) or job.order_by:
        fields[_TIME] = ordering_field(job, job.needed_fields(), time, "time")
    return {key: dataclasses.replace(field, is_optional=True) for key, field in fields.items()}


def example_ids(places: np.ndarray) -> np.ndarray:
    return mixed(places)


def row_marks(rows: pa.RecordBatch) -> dict[str, np.ndarray]:
    found = {key: rows[key].to_numpy() for key in (PLACE, OWN_CONTENT, _TIME) if key in rows.column_names}
    for key in {_GROUP, _SEQUENCE}.intersection(rows.column_names):
        found[key] = text_hashes(rows[key]) * pc.not_equal(rows[key], "").to_numpy(zero_copy_only=False)
    return found


def taken_marks(stored: dict[str, Any]) -> Marks:
    """Removes them from a batch of examples."""
    count = len(stored[PLACE])
    by_step = {
        key: stored.pop(key).reshape(count, -1)
        for key in (PLACE, OWN_CONTENT, _GROUP, _SEQUENCE, _TIME)
        if key in stored
    }
    lengths = np.count_nonzero(stored.get(WINDOW_MASK, np.ones_like(by_step[PLACE])), axis=1)
    last = {key: values[np.arange(count), lengths - 1] for key, values in by_step.items()}
    none, is_window = np.zeros(count, np.uint64), by_step[PLACE].shape[1] > 1
    in_file = (last[PLACE] % 2**52).astype(np.float64) if is_window else np.full(count, np.nan)
    groups = last.get(_GROUP, none), last.get(_SEQUENCE, none)
    return Marks(example_ids(last[PLACE]), by_step[OWN_CONTENT], *groups, last.get(_TIME, in_file))
