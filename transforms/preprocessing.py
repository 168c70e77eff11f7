"""The `preprocessing_fn` that tf.Transform analyzes and saves."""

from collections.abc import Callable

from transforms.column import Stats
from transforms.features.base import MISSING_FLAGS
from transforms.job import Job
from transforms.lazy import Tensor, tf

Analyzer = Callable[[dict[str, list[Tensor]]], dict[str, Stats] | None]
"""From each column's observed tensors to its statistics, or to None while the data is yet to be read."""


def preprocessing_fn(job: Job, analyzer: Analyzer, fields: dict[str, Tensor]) -> dict[str, Tensor]:
    """All columns share one analyzer: each further one costs seconds of graph and stage overhead.

    tf.Transform traces this before the full pass, to find what to analyze, and again after it, to save the graph.
    Only the second trace builds the outputs, whose number and sizes follow from the statistics.
    """
    values = {column.key: column.clean([fields[name] for name in column.sources]) for column in job.columns}
    stats = analyzer({column.key: column.observe(values[column.key]) for column in job.columns})
    if stats is None:
        return {"pending": tf.zeros(tf.shape(next(iter(fields.values())))[:1])}
    outputs: dict[str, Tensor] = {}
    for column in job.columns:
        outputs |= column.transform(values[column.key], stats[column.key])
    flagged = [feature for feature in job.features.values() if feature.is_flagged(stats[feature.key])]
    if flagged:
        present = tf.math.is_finite(tf.stack([values[feature.key] for feature in flagged], axis=-1))
        outputs[MISSING_FLAGS] = tf.cast(~present, tf.int64)
    # tf.Transform gives a sparse output's values its own key, and a ragged one's a key with a suffix.
    return {key: value.to_sparse() if isinstance(value, tf.RaggedTensor) else value for key, value in outputs.items()}
