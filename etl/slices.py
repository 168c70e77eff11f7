"""Divides rows into slices by the value of one field."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.parsing.texts import numbers_in, tidy
from transforms.ops.scaling import bucket_edges
from transforms.ops.spelling import as_text, in_natural_order
from transforms.statistics import summaries
from transforms.statistics.counting import Counts
from transforms.statistics.quantiles import Quantiles

MOST_SLICES = 100
OTHERS, MISSING = "(others)", "(missing)"
_RANGES = 10


@dataclasses.dataclass(frozen=True)
class Slicer:
    """One slice for each value. Of too many values, numbers are gathered into ranges and rare texts into one slice."""

    values: list[str]
    edges: list[float]
    no_value: tuple[str, ...]

    @classmethod
    def of(cls, columns: Iterable[pa.Array], no_value: tuple[str, ...], folder: str) -> "Slicer":
        """From all of the field's texts. Counts that outgrow memory go into the folder."""
        held: list[tuple[Counts, Quantiles]] = []
        for texts in (tidied(column, no_value) for column in columns):
            found = pc.value_counts(texts)
            summary = Counts.of(found.field(0), found.field(1)), Quantiles.of(numbers_in(texts), 2**13)
            held = [summaries.spilled(summaries.merge([*held, summary]), folder)]
        ranking, numbers = held[0][0].ranked(MOST_SLICES), held[0][1]
        if ranking.distinct > MOST_SLICES and numbers.counts.sum() >= 0.9 * ranking.present:
            return cls([], bucket_edges(numbers.sorted(), _RANGES), no_value)
        return cls(in_natural_order(list(ranking.counts)), [], no_value)

    @property
    def names(self) -> list[str]:
        bounds = ["-inf", *map(as_text, self.edges), "inf"] if self.edges else []
        return [*self.values, *(f"[{low}, {high})" for low, high in itertools.pairwise(bounds)), OTHERS, MISSING]

    def __call__(self, column: pa.Array) -> np.ndarray:
        """Each row's index in `names`."""
        texts, others = tidied(column, self.no_value), len(self.names) - 2
        if self.edges:
            numbers = numbers_in(texts)
            indices = np.where(np.isnan(numbers), others, np.searchsorted(self.edges, numbers, "right"))
        else:
            indices = pc.index_in(texts, pa.array(self.values, pa.string())).fill_null(others).to_numpy()
        return np.where(pc.equal(texts, ""), others + 1, indices)


def tidied(column: pa.Array, no_value: tuple[str, ...]) -> pa.Array:
    texts = tidy(column)
    return pc.if_else(pc.is_in(texts, pa.array(no_value, pa.string())), "", texts)
