"""Feeds prepared shards to Keras through tf.data."""

import math
import os
from typing import Any

import tensorflow as tf

from trainer.inputs import Arrangement, Selection, model_inputs, parse_records, select
from transforms.errors import JobError
from transforms.heads import Head
from transforms.lazy import Tensor
from transforms.prepared import Prepared

_SHARDS_AT_A_TIME = 8
_SHUFFLED_BYTES = 64 * 2**20
_SHUFFLED_ROWS = 50_000
_UNBATCHED_ROWS = 256


def load_dataset(
    out: str | os.PathLike[str],
    split: str = "train",
    batch_size: int | None = 256,
    shuffle: bool | None = None,
    *,
    inputs: Selection = None,
    labels: Selection = None,
    stack: bool = False,
    weights: bool = True,
    seed: int | None = None,
    drop_remainder: bool = False,
) -> tf.data.Dataset:
    """One pass over a split, as `(inputs, labels, weights)`: dicts by name, unless arranged otherwise.

    `shuffle` is on by default for `train` alone. `inputs` and `labels` each take a name, for that tensor alone, or a
    list, for a tuple in that order. `stack` joins the inputs into one float32 matrix, with categories one-hot.
    `weights=False` gives pairs. `batch_size=None` gives single examples.
    """
    if batch_size is not None and batch_size < 1:
        raise JobError(f"batch_size is {batch_size}. Give a number above 0, or None for single examples.")
    prepared = Prepared(out)
    arrangement = Arrangement(inputs, labels, stack)

    def arrange(stored: dict[str, Tensor]) -> tuple[Any, ...]:
        given, truth, weight = training_batch(prepared, prepared.job.heads, stored)
        pair = arrangement.arrange_inputs(prepared, given), select(truth, labels, "labels")
        return (*pair, select(weight, labels, "labels")) if weights else pair

    shuffle = split == "train" if shuffle is None else shuffle
    if batch_size is None:
        singles = batches(prepared, split, _UNBATCHED_ROWS, arrange, shuffle, seed).unbatch()
        return singles.apply(tf.data.experimental.assert_cardinality(prepared.examples(split)))
    return batches(prepared, split, batch_size, arrange, shuffle, seed, drop_remainder)


def training_batch(
    prepared: Prepared, heads: dict[str, Head], stored: dict[str, Tensor]
) -> tuple[dict[str, Tensor], ...]:
    labels = {name: stored[head.label_key] for name, head in heads.items()}
    weights = {
        name: head.weights(labels[name], stored[head.status_key], prepared.stats(head)) for name, head in heads.items()
    }
    return model_inputs(prepared, stored), labels, weights


def batches(
    prepared: Prepared,
    split: str,
    size: int,
    finish: Any,
    shuffle: bool = False,
    seed: int | None = None,
    drop_remainder: bool = False,
) -> tf.data.Dataset:
    """What `finish` makes of each batch of stored values. Parsing whole batches is many times faster than records."""
    files, examples = prepared.shards(split), prepared.examples(split)
    compression = "GZIP" if prepared.manifest["compression"] == "gzip" else ""
    if shuffle:
        # The shards are shuffled already. This only makes each epoch differ from the last.
        records = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed)
        records = records.interleave(lambda file: tf.data.TFRecordDataset(file, compression), _SHARDS_AT_A_TIME)
        record_bytes = prepared.manifest["splits"][split]["bytes"] / examples
        records = records.shuffle(min(math.ceil(_SHUFFLED_BYTES / record_bytes), _SHUFFLED_ROWS), seed)
    else:
        records = tf.data.TFRecordDataset(files, compression)

    @tf.autograph.experimental.do_not_convert
    def parse(serialized: Tensor) -> Any:
        return finish(parse_records(prepared, serialized))

    count = examples // size if drop_remainder else math.ceil(examples / size)
    parsed = records.batch(size, drop_remainder).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return parsed.apply(tf.data.experimental.assert_cardinality(count)).prefetch(tf.data.AUTOTUNE)
