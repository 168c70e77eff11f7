"""Samples and parts of stored examples."""

from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from fullpass_common.files.local_copies import LocalCopy
from trainer.feeding.inputs import parse_records
from transforms.artifacts.prepared import Prepared
from transforms.column import Column
from transforms.features.base import MISSING_FLAGS, WINDOW_MASK
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.statistics.measures import Measures
from transforms.statistics.profiles import Profiler

_MOST_BYTES = 2**24


def first_examples(prepared: Prepared, split: str, most: int) -> dict[str, Tensor]:
    """A fair sample, since the shards are shuffled. Large examples come in smaller numbers."""
    prepared.require_split(split)
    entry = prepared.manifest["splits"][split]
    most = min(most, max(_MOST_BYTES * entry["examples"] // entry["bytes"], 1))
    found: list[Tensor] = []
    for name in entry["files"]:
        prepared.verify([name])
        with LocalCopy(prepared.path(name)) as path:
            records = tf.data.TFRecordDataset(path, prepared.compression_type)
            found += records.take(most - sum(map(len, found))).batch(most)
        if sum(map(len, found)) == most:
            break
    return parse_records(prepared, tf.concat(found, axis=0))


def drawn_from(batches: Iterable[dict[str, Tensor]], most: int) -> dict[str, Tensor]:
    """A fair sample of examples that come in any order, and are not padded yet."""
    rng, draws, held = np.random.default_rng(0), np.empty(0), dict[str, Tensor]()
    for stored in batches:
        draws = np.append(draws, rng.random(count_of(stored)))
        held = {key: tf.concat([held[key], values], axis=0) for key, values in stored.items()} if held else stored
        kept = np.argsort(draws)[:most]
        draws, held = draws[kept], {key: tf.gather(values, kept) for key, values in held.items()}
    return held


def count_of(stored: dict[str, Tensor]) -> int:
    return int(next(values.shape[0] for key, values in stored.items() if key.startswith("status/")))


def in_parts(stored: dict[str, Tensor], most: int) -> Iterator[dict[str, Tensor]]:
    for start in range(0, count := count_of(stored), most):
        yield stored if count <= most else {key: values[start : start + most] for key, values in stored.items()}


def last_steps(job: Job, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Windows as rows: the last real step of each, with the labels of the whole, or the first of a horizon."""
    if job.window is None:
        return stored
    rows = {key: at_last_step(stored[key], stored) for key in [*job.features, MISSING_FLAGS] if key in stored}
    for head in job.heads.values():
        for key in head.stored_keys:
            labels = stored[key]
            rows[key] = at_last_step(labels, stored) if head.is_per_step else labels[:, 0] if head.horizon else labels
    return rows


def at_last_step(values: Tensor, stored: dict[str, Tensor]) -> Tensor:
    if WINDOW_MASK not in stored:
        return values[:, -1]
    return tf.gather(values, tf.math.count_nonzero(stored[WINDOW_MASK], axis=1) - 1, batch_dims=1)


def measures_of(prepared: Prepared, rows: dict[str, Tensor]) -> dict[str, Measures]:
    """By each column's `job_key`, from stored rows alone."""
    columns: list[Column] = prepared.job.columns
    return Profiler.of(prepared.job, {each.job_key: prepared.stats(each) for each in columns}).measures({}, rows)
