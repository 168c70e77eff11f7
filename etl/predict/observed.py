"""Which rows have been observed, as opposed to later ones that only give what is known ahead."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import flags
from transforms.artifacts.exports import Export
from transforms.artifacts.graph import names_ahead
from transforms.column import Column
from transforms.fields import Field
from transforms.ops.spelling import NO_NUMBER, is_word

OBSERVED = "\0observed:"
"""Before the name of a column that a label is derived from. An expression may make a value of nothing."""


def signs_of_observation(export: Export) -> dict[str, list[str]]:
    """The keys of the fields that show it, with what stands for no value: the labels, if any of them is an input."""
    job, lineage, known = export.job, export.job.lineage, names_ahead(export.manifest)
    assert job.window
    placing = lineage.behind([*known, *job.window.placing_fields])

    def of(columns: Iterable[Column]) -> dict[str, list[str]]:
        gaps = {}
        for column, name in ((each, source) for each in columns for source in each.sources):
            if name in export.manifest["signature_names"] and name not in placing and not lineage.is_computed(name):
                rules = column.rules()
                gaps[name] = ["", *rules.missing, *(old for old, new in rules.replace.items() if not new)]
            elif name in export.manifest["signature_names"]:
                parts = (
                    part for part in sorted(lineage.ingredients([name]) - placing) if not lineage.is_computed(part)
                )
                gaps |= {OBSERVED + part: [*NO_NUMBER, *job.missing_in([part])[0]] for part in parts}
        return gaps

    return of(job.heads.values()) or of(job.features.values())


def observed_fields(export: Export) -> dict[str, Field]:
    """Those that must be read beside the export's own."""
    keys = signs_of_observation(export) if export.job.reach else {}
    return {key: Field(key.removeprefix(OBSERVED), "text", ("heads",)) for key in keys if key.startswith(OBSERVED)}


def has_values(column: pa.Array, gaps: list[str]) -> np.ndarray:
    if pa.types.is_string(column.type):
        texts, spellings = pc.utf8_lower(pc.utf8_trim_whitespace(column)), pa.array(list(map(str.lower, gaps)))
        return ~flags(pc.is_in(texts, spellings))
    if pa.types.is_large_binary(column.type):
        return pc.binary_length(column).to_numpy() > 0
    values = (column.flatten() if pa.types.is_nested(column.type) else column).to_numpy()
    is_there = np.isfinite(values) & ~np.isin(values, [float(gap) for gap in gaps if not is_word(gap)])
    return is_there.reshape(len(column), -1).any(axis=1)
