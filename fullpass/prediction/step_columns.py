"""From the outputs for whole windows to columns with a row for each step ahead."""

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.artifacts.exports import Export
from transforms.heads.base import Head


def columns_by_step(export: Export, answers: dict[str, pa.Array], offsets: list[int]) -> dict[str, pa.Array]:
    """Each series has its own column, and so has each of its quantiles. A step that a head does not answer is null."""
    heads = [head for head in export.job.heads.values() if head.looks_ahead and head.name in answers]
    series = {head.name: head.series_names(export.stats(head)) for head in heads}
    uses = collections.Counter([*series, *(name for names in series.values() if names[1:] for name in names)])
    columns: dict[str, pa.Array] = {}
    for head in heads:
        outputs = {name: _by_step(answers[name], head, offsets) for name in head.output_names()}
        if head.has_classes:
            columns |= outputs
            continue
        for index, name in enumerate(names := series[head.name]):
            point, *band = (pc.list_element(each, index) if names[1:] else each for each in outputs.values())
            columns[own := f"{head.name}_{name}" if names[1:] and uses[name] > 1 else name] = point
            levels = enumerate(getattr(head, "quantiles", None) or ())
            columns |= {f"{own}_q{level:g}": pc.list_element(band[0], at) for at, level in levels}
    return columns


def _by_step(answers: pa.Array, head: Head, offsets: list[int]) -> pa.Array:
    count = len(head.offsets)
    # `flatten` would leave out the steps of a window that has no answer.
    steps = answers.values.slice(answers.offset * count, len(answers) * count) if head.horizon else answers
    own = np.array([head.offsets.index(offset) if offset in head.offsets else -1 for offset in offsets])
    is_null = (own < 0) | np.asarray(answers.is_null())[:, None]
    return steps.take(pa.array((np.arange(len(answers))[:, None] * count + own).ravel(), mask=is_null.ravel()))
