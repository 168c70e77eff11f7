"""Chooses the feature that a field makes."""

import pyarrow as pa

from etl.columns.arrays import WrongTypeError
from fullpass.job_init.array_kinds import array_feature, written_tensor
from fullpass.job_init.draft import Entry
from fullpass.job_init.file_kinds import file_feature
from fullpass.job_init.number_kinds import is_numeric, number_feature
from fullpass.job_init.text_kinds import text_feature
from fullpass.job_init.time_kinds import time_feature
from fullpass.job_init.values import Values, says_no_number
from fullpass_common.errors import quoted

_FEWEST_VALUES = 5


def feature_for(values: Values, others: dict[str, Values], may_be_codes: bool) -> Entry:
    try:
        if values.holds_lists:
            return array_feature(values)
        return file_feature(values, others) or written_tensor(values) or _single_feature(values, may_be_codes)
    except WrongTypeError:
        return Entry(values.name, {}, left_out=f"no feature takes its type, {values.pieces[0][1].type}")


def _single_feature(values: Values, may_be_codes: bool) -> Entry:
    if pa.types.is_duration(values.stored_type):
        raise WrongTypeError("numbers")
    # Counting the distinct texts of a column of measurements would be slow, and tell nothing.
    has_fractions = (values.finite % 1).any() and not values.words
    present = len(values.finite) if has_fractions else values.counts.total()
    if not present or (not has_fractions and len(values.counts) == 1 and all(map(says_no_number, values.counts))):
        return Entry(values.name, {"type": "category"}, left_out="it is empty")
    if not has_fractions and len(values.counts) == 1 and present == values.rows:
        return Entry(values.name, {"type": "category"}, left_out=f"every row has {quoted(next(iter(values.counts)))}")
    entry = None if has_fractions and values.finite.min() < 1e8 else time_feature(values)
    entry = entry or (number_feature(values, may_be_codes) if is_numeric(values) else None) or text_feature(values)
    if present < min(_FEWEST_VALUES, values.rows / 10):
        entry.left_out = "it is nearly empty"  # and the train split may have none of its values
    return entry
