"""The `preprocessing_fn` that tf.Transform analyzes and saves."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from fullpass_common.errors import JobError, listed, quoted
from transforms.column import Column
from transforms.features.base import MISSING_FLAGS, Feature
from transforms.fields import Field
from transforms.heads.elements import Elements
from transforms.job.definition import Job
from transforms.lazy import Tensor, tf
from transforms.statistics.stats import Stats

Analyzer = Callable[[Tensor, list[tuple[Column, list[Tensor]]]], dict[str, Stats] | None]
"""From a batch's size and each column's observed tensors to statistics, or to None while the data is yet to be read."""


def preprocessing_fn(
    job: Job, fields: dict[str, Field], analyzer: Analyzer, inputs: dict[str, Tensor]
) -> dict[str, Tensor]:
    """All columns share one analyzer: each further one costs seconds of graph and stage overhead.

    tf.Transform traces this before the full pass, to find what to analyze, and again after it, to save the graph.
    Only the second trace builds the outputs, whose number and sizes follow from the statistics.
    """
    tensors = {name: _in_shape(inputs[name], field) for name, field in fields.items()}
    tensors |= (derived := derived_fields(job, tensors))
    features = [feature.adapt_to(fields) for feature in job.features.values()]
    groups, values = _sharing_steps(features, tensors), dict[str, Any]()
    for group in groups:
        values |= _cleaned(group, tensors)
    columns, elements = [*features, *job.heads.values()], dict[str, Elements]()
    for head in job.heads.values():
        if original := head.original:
            given, written = [original.elements(values[original.job_key])], None
        else:
            given = [tensors[name] for name in head.cleaned_fields]
            written = None if head.sources[0] in derived else fields[head.sources[0]]
        if feature := head.feature:
            elements[head.job_key] = own = Elements.of(feature.elements(values[feature.job_key]), feature.element_rank)
            given = [own.as_rows(given[0], written, head.job_key)]
        values[head.job_key] = head.clean(given)
    rows, counted = rows_in(inputs[next(iter(fields))]), {column.job_key for column in token_columns(job, fields)}
    stats = analyzer(rows, [(c, [] if c.job_key in counted else c.observe(values[c.job_key])) for c in columns])
    if stats is None:
        return {"pending": tf.zeros([rows])}
    outputs: dict[str, Tensor] = {}
    for group in groups:
        outputs |= _transformed(group, values, stats)
    for head in job.heads.values():
        stored = head.transform(values[key := head.job_key], stats[key])
        outputs |= tf.nest.map_structure(elements[key].gathered, stored) if key in elements else stored
        outputs |= head.weighted(outputs, tensors[head.row_weight]) if head.row_weight else {}
    if flagged := job.flagged(stats):
        present = tf.math.is_finite(tf.stack([each.plain(values[each.job_key]) for each in flagged]))
        outputs[MISSING_FLAGS] = tf.cast(tf.transpose(~present), tf.int64)
    # tf.Transform gives a sparse output's values its own key, and a ragged one's a key with a suffix.
    return {key: value.to_sparse() if isinstance(value, tf.RaggedTensor) else value for key, value in outputs.items()}


def token_columns(job: Job, fields: dict[str, Field]) -> list[Column]:
    """Those whose texts can be taken from the source as `Tokens`. They observe no tensor of the graph."""
    columns = [] if job.preprocess else [column for column in job.columns if column.takes_tokens]
    return [column for column in columns if all(fields[name].dtype == "string" for name in column.cleaned_fields)]


def fields_of_only(job: Job, columns: list[Column]) -> list[str]:
    """The fields that these columns clean, and no others use."""
    keys = {column.job_key for column in columns}
    others = {name for column in job.columns if column.job_key not in keys for name in column.fields}
    return list(dict.fromkeys(name for column in columns for name in column.cleaned_fields if name not in others))


def _sharing_steps(features: list[Feature], tensors: dict[str, Tensor]) -> list[list[Feature]]:
    groups: dict[Hashable, list[Feature]] = {}
    for feature in features:
        dtype = tensors[feature.cleaned_fields[0]].dtype
        groups.setdefault((type(feature), dtype, feature.shared_steps()), []).append(feature)
    return list(groups.values())


def _cleaned(group: list[Feature], tensors: dict[str, Tensor]) -> dict[str, Any]:
    fields = [[tensors[name] for name in feature.cleaned_fields] for feature in group]
    cleaned = group[0].clean_together(group, fields) if len(group) > 1 else [group[0].clean(fields[0])]
    return {feature.job_key: own for feature, own in zip(group, cleaned, strict=True)}


def _transformed(group: list[Feature], values: dict[str, Any], stats: dict[str, Stats]) -> dict[str, Tensor]:
    keys = [feature.job_key for feature in group]
    if len(group) == 1:
        return group[0].transform(values[keys[0]], stats[keys[0]])
    return group[0].transform_together(group, [values[key] for key in keys], [stats[key] for key in keys])


def derived_fields(job: Job, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """What the user's `preprocess` returns. A field whose length varies reaches it padded with NaN."""
    if job.preprocess is None:
        return {}
    given = _Fields(
        (name, value.to_tensor(math.nan) if isinstance(value, tf.RaggedTensor) else value)
        for name, value in tensors.items()
    )
    derived = job.preprocess(given)
    if not isinstance(derived, dict) or not all(map(tf.is_tensor, derived.values())):
        raise JobError(f"preprocess ({job.preprocess}) must return a dict from the names of fields to tensors.")
    for name, value in derived.items():
        if not value.shape.rank:
            cure = "Return one value for each row, and give it a known shape with tf.ensure_shape"
            raise JobError(f"preprocess ({job.preprocess}) returned shape {value.shape} for {quoted(name)}. {cure}.")
    return dict(derived)


def rows_in(tensor: Tensor) -> Tensor:
    return tensor.nrows(tf.int32) if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0]


class _Fields(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        cure = "Name it in source.types, as number or text"
        raise LookupError(f"it is given no field {quoted(name)}, only {listed(self)}. {cure}.")


def _in_shape(tensor: Tensor, field: Field) -> Tensor:
    """A tensor whose length varies comes in as flat lists."""
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor
    step = [size or 1 for size in field.tensor_shape[1:]]
    steps = tf.reshape(tensor.values, [-1, *step])
    return tf.RaggedTensor.from_row_splits(steps, tensor.row_splits // math.prod(step), validate=False)
