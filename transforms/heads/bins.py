"""Classes that are ranges of a number."""

import itertools
from collections.abc import Sequence
from typing import Annotated

import pydantic

from transforms.lazy import Tensor, tf
from transforms.ops import cleaning, scaling
from transforms.ops.cleaning import Tokens
from transforms.ops.spelling import as_text
from transforms.options import as_list, refuse


def _rising(edges: list[float]) -> list[float]:
    if any(low >= high for low, high in itertools.pairwise(edges)):
        refuse("the edges must rise from each to the next.")
    return edges


Edges = Annotated[
    list[float], pydantic.BeforeValidator(as_list), pydantic.Field(min_length=1), pydantic.AfterValidator(_rising)
]


def range_names(edges: Sequence[float]) -> list[str]:
    return [f"[{low}, {high})" for low, high in itertools.pairwise(["-inf", *map(as_text, edges), "inf"])]


def binned(field: Tensor, rules: cleaning.Rules, edges: Sequence[float], names: Sequence[str]) -> Tokens:
    values = cleaning.numbers(cleaning.one_per_row(field, rules.key), rules)
    index = scaling.count_edges_below(cleaning.fill_missing(values, 0), edges) + 1
    return Tokens(tf.constant(["", *names]), index * tf.cast(tf.math.is_finite(values), tf.int64))
