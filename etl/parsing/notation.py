"""What a field's values have throughout a source, and so must have in new data: a sign such as `$`, or no time zone."""

import collections
import dataclasses

import numpy as np
import pyarrow as pa

from etl.columns.arrays import matches, meant
from etl.parsing import numbers, times
from etl.parsing.evidence import possible_typos
from etl.parsing.texts import read_texts
from transforms.fields import Field
from transforms.ops.spelling import NO, YES

_SAMPLED_VALUES = 2000
_TRUTH, _ZONED, _LOCAL = "yes or no", "with a zone", "with no zone"

Notations = collections.Counter[str]
"""Values by how they are written: as one of the three above, or with a sign, which may be the empty one."""


def is_open(field: Field) -> bool:
    """Whether its values are yet to be looked at. A stated `timezone` says how times with and without one compare."""
    if field.form == "time":
        return field.is_local is None and not field.time_zone
    return field.sign is None and (field.form == "number" or field.also_number) and not field.time_unit


def notations_in(column: pa.Array, field: Field) -> Notations:
    """Of its first values."""
    column = column.drop_null()[:_SAMPLED_VALUES]
    if pa.types.is_nested(column.type) or not len(column):
        return Notations()
    if field.form == "time":
        written = column if pa.types.is_temporal(column.type) else read_texts(column)[0]
        has_zone = times.have_zones(written, field)
        return Notations({_ZONED: int(has_zone.sum()), _LOCAL: int((~has_zone).sum())})
    if (plain := numbers.plain_numbers(column)) is not None:
        truths = int(np.isin(plain, (0, 1)).sum())
        return Notations({_TRUTH: truths, "": len(plain) - truths})
    texts = meant(read_texts(column)[0], field.words)
    is_truth = matches(texts, f"(?i){'|'.join(YES + NO)}")
    return Notations({_TRUTH: int(is_truth.sum())}) + Notations(numbers.signs_of(texts.filter(~is_truth)))


def with_notation(field: Field, seen: Notations) -> Field:
    def is_the_rule(notation: str) -> bool:
        others = seen.total() - seen[notation]
        return others < seen[notation] and others <= possible_typos(seen.total())

    if field.form == "time":
        return dataclasses.replace(field, is_local=is_the_rule(_LOCAL))
    # Amounts of 0 often come without their sign, and so have no say in it.
    sign = max(sorted({"", *seen} - {_TRUTH}), key=seen.__getitem__)
    return dataclasses.replace(field, sign=sign, is_yes_or_no=is_the_rule(_TRUTH))
