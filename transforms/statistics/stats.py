"""What the full pass finds out about a column. The manifest stores it as JSON."""

from typing import Any, Literal, TypedDict

PerAxis = Any
"""A number, or for an array nested lists of numbers, with one for each position along the axes that are kept."""


class Stats(TypedDict, total=False):
    """Each kind of feature and head has some of these keys."""

    type: str
    missing: int
    size: int
    """How many ids a feature has, or how many outputs a head."""
    notes: list[str]
    """Warnings for the user, which the manifest keeps apart."""

    # Numbers and arrays.
    mean: PerAxis
    std: PerAxis
    min: PerAxis
    max: PerAxis
    median: PerAxis
    offset: float
    """What `standard` subtracts, where that is not the mean."""
    band: Any
    """Of a head with quantiles: for each of them, a value for each element."""
    log_mean: PerAxis
    log_std: PerAxis
    quantiles: Any
    knots: list[float]
    ranks: list[float]
    edges: list[float]
    buckets: int
    groups: dict[str, list[float]]
    """With `per`: for each group its mean, what is subtracted, and the divisor. It is in the transform graph alone."""
    group_count: int
    shape: list[Any]
    bits: int

    # Times.
    first: str
    last: str
    parts: Any

    # Categories and text.
    distinct: int
    vocabulary: dict[str, int]
    """Each value that gets an id, with its count. It is stored in the transform graph, and `top` in the manifest."""
    top: list[str]
    ids: list[int]
    """With an encoder: those of the pieces in `vocabulary`, which has only the commonest."""
    missing_id: int
    unseen_id: int

    # Heads with classes.
    classes: list[str]
    counts: list[int]
    positive: str
    yes_and_no: bool
    labelled: int
    threshold: float
    """In an export alone, where the job asks for one."""


def without(stats: Stats, *keys: Literal["notes", "vocabulary", "groups", "threshold"]) -> Stats:
    rest = stats.copy()
    for key in keys:
        rest.pop(key, None)
    return rest
