"""Feeds prepared shards to Keras through tf.data."""

import dataclasses
import math
import os
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from fullpass_common.errors import JobError, quoted
from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.feeding.augmentation import with_augmented
from trainer.feeding.inputs import Arrangement, Selection, as_names, model_inputs, parse_records, select
from trainer.feeding.loaded import note_loaded
from trainer.feeding.weights import weights_for_keras
from transforms.artifacts.exports import examples_to_answer
from transforms.artifacts.prepared import Prepared
from transforms.heads.base import Head
from transforms.job.definition import Job
from transforms.lazy import Tensor

_SHARDS_AT_A_TIME = 8
_SHUFFLED_BYTES = 64 * 2**20
_SHUFFLED_ROWS = 50_000
_RUNS_IN_A_BLOCK = 64
_READ_BYTES = 2**18
_UNBATCHED_ROWS = 256
_BATCH_BYTES = 4 * 2**20
_BATCHES_AHEAD = 4
_SORTED_BATCHES = 16

Share = tuple[int, int]
"""Which worker, of how many."""


@dataclasses.dataclass(frozen=True)
class Order:
    """What is random in a pass over the data."""

    shuffle: bool = False
    seed: int | None = None
    augmented_by: Job | None = None
    by_length: bool = False
    """Whether examples of like length share a batch, which spares most of the padding."""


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
    augment: bool | None = None,
    drop_remainder: bool = False,
) -> tf.data.Dataset:
    """One pass over a split, as `(inputs, labels, weights)`: dicts by name, unless arranged otherwise.

    `shuffle` and `augment` are on by default for `train` alone. `inputs` and `labels` each take a name, for that tensor
    alone, or a list, for a tuple in that order.
    `stack` joins the inputs into one float32 matrix, with categories one-hot.
    `weights=False` gives pairs. `batch_size=None` gives single examples.
    """
    if batch_size is not None and batch_size < 1:
        raise JobError(f"batch_size is {batch_size}. Give a number above 0, or None for single examples.")
    prepared = Prepared(out)
    arrangement = Arrangement(inputs, labels, stack)

    def arrange(stored: dict[str, Tensor]) -> tuple[Any, ...]:
        given, truth, weight = training_batch(prepared, prepared.job.heads, stored)
        pair = arrangement.arrange_inputs(prepared, given), select(truth, labels, "labels")
        weight = weights_for_keras(weight, prepared, split) if labels is None else select(weight, labels, "labels")
        return (*pair, weight) if weights else pair

    if split == "train":
        note_loaded(prepared, arrangement)
    if not weights:
        _warn_of_stand_ins(prepared, split, labels)
    augments = split == "train" if augment is None else augment
    order = Order(split == "train" if shuffle is None else shuffle, seed, prepared.job if augments else None)
    if batch_size is None:
        singles = batches(
            prepared,
            split,
            1 if _is_ragged(prepared) else rows_within(prepared, split, _UNBATCHED_ROWS),
            arrange,
            order,
        )
        return singles.unbatch().apply(tf.data.experimental.assert_cardinality(prepared.examples(split)))
    return batches(prepared, split, batch_size, arrange, order, drop_remainder)


def _warn_of_stand_ins(prepared: Prepared, split: str, labels: Selection) -> None:
    """Only its weight of 0 tells a stand-in from a label."""
    prepared.require_split(split)
    window = prepared.job.window
    for name, counts in prepared.manifest["splits"][split]["labels"].items():
        if labels is not None and name not in as_names(labels):
            continue
        padding = 0
        if window and prepared.job.heads[name].is_per_step:
            padding = prepared.examples(split) * window.length - counts["present"] - counts["missing"]
        if (head := prepared.job.heads[name]).each and None in prepared.axes(head):
            cause = f"weights=False: {quoted(name)} has a stand-in wherever a batch is padded"
            log.warning(plain(f"{cause}, and Keras will take it for a label. Leave weights on to mask it."))
        elif count := counts["missing"] + counts["unseen"] + padding:
            cause = f"weights=False: in {split}, {quoted(name)} has a stand-in for {count:,} missing or unseen labels"
            log.warning(plain(f"{cause}, and Keras will take it for a label. Leave weights on to mask it."))


def rows_within(prepared: Prepared, split: str, most: int) -> int:
    """A batch size of at most this, that large examples or wide outputs do not make too much for memory."""
    return examples_to_answer(prepared.manifest, min(int(_BATCH_BYTES / prepared.example_bytes(split)), most))


def large_batches(
    prepared: Prepared, split: str, most: int, finish: Any = dict, with_kept: bool = False
) -> tf.data.Dataset:
    """A split in its stored order, for a pass that does not train."""
    return batches(prepared, split, rows_within(prepared, split, most), finish, with_kept=with_kept)


def training_batch(
    prepared: Prepared, heads: dict[str, Head], stored: dict[str, Tensor]
) -> tuple[dict[str, Tensor], ...]:
    labels = {name: stored[head.label_key] for name, head in heads.items()}
    weights = {name: head.weights(stored, prepared.stats(head)) for name, head in heads.items()}
    return model_inputs(prepared, stored), labels, weights


def batches(
    prepared: Prepared,
    split: str,
    size: int,
    finish: Any,
    order: Order | None = None,
    drop_remainder: bool = False,
    share: Share | None = None,
    with_kept: bool = False,
) -> tf.data.Dataset:
    """What `finish` makes of each batch of stored values. Parsing whole batches is many times faster than records.

    With a `share`, these are one worker's full batches, without end.
    """
    order = order or Order()
    blocks = _blocks_of_records(prepared, split, order, share or (0, 1))

    @tf.autograph.experimental.do_not_convert
    def parse(serialized: Tensor, seed: Tensor) -> Any:
        stored = parse_records(prepared, serialized, with_kept)
        return finish(with_augmented(prepared, order.augmented_by, stored, seed) if order.augmented_by else stored)

    blocks = _by_length(blocks, size, order) if order.by_length else blocks
    batched = (blocks.repeat() if share else blocks).prefetch(1).rebatch(size, drop_remainder)
    parsed = tf.data.Dataset.zip(batched, _seeds(order)).map(parse, _BATCHES_AHEAD)
    if share:
        return parsed.prefetch(_BATCHES_AHEAD)
    examples = prepared.examples(split)
    count = examples // size if drop_remainder else math.ceil(examples / size)
    return parsed.apply(tf.data.experimental.assert_cardinality(count)).prefetch(_BATCHES_AHEAD)


def _blocks_of_records(prepared: Prepared, split: str, order: Order, share: Share) -> tf.data.Dataset:
    """Records go through tf.data in blocks, since each step for a single one costs as much as reading it."""
    files, (worker, workers) = prepared.shards(split), share
    # Each worker takes as many steps, so rows in a smaller share would count for more.
    by_files = len(files) % workers == 0 or len(files) >= _SHARDS_AT_A_TIME * workers
    takes_all = by_files or prepared.examples(split) < workers * len(files)
    files = files[worker::workers] if by_files else files
    shards, is_fetched = tf.data.Dataset.from_tensor_slices(files), storage.is_url(prepared.out)
    held = min(math.ceil(_SHUFFLED_BYTES / _record_bytes(prepared, split)), _SHUFFLED_ROWS)

    @tf.autograph.experimental.do_not_convert
    def read(file: Tensor) -> tf.data.Dataset:
        records = tf.data.TFRecordDataset(
            _fetched(file) if is_fetched else file, prepared.compression_type, _READ_BYTES
        )
        return (records if takes_all else records.shard(workers, worker)).batch(math.ceil(held / _RUNS_IN_A_BLOCK))

    if not order.shuffle:
        return shards.flat_map(read)
    # The shards are shuffled already. This only makes each epoch differ from the last.
    runs = shards.shuffle(len(files), order.seed).interleave(
        read, _SHARDS_AT_A_TIME, num_parallel_calls=_SHARDS_AT_A_TIME if is_fetched else None
    )
    shuffled = tf.autograph.experimental.do_not_convert(
        lambda block, seed: tf.random.experimental.stateless_shuffle(block, seed)
    )
    return tf.data.Dataset.zip(runs.rebatch(held), _seeds(order)).map(shuffled)


def _by_length(blocks: tf.data.Dataset, size: int, order: Order) -> tf.data.Dataset:
    @tf.autograph.experimental.do_not_convert
    def regrouped(records: Tensor, seed: Tensor) -> Tensor:
        whole = tf.size(records) // size * size
        alike = tf.reshape(tf.argsort(tf.strings.length(records[:whole]), stable=True), [-1, size])
        shuffled = tf.reshape(tf.random.experimental.stateless_shuffle(alike, seed), [-1])
        return tf.concat([tf.gather(records, shuffled), records[whole:]], axis=0)

    return tf.data.Dataset.zip(blocks.rebatch(size * _SORTED_BATCHES), _seeds(order)).map(regrouped)


def _seeds(order: Order) -> tf.data.Dataset:
    return tf.data.Dataset.random(order.seed, rerandomize_each_iteration=True).batch(2, drop_remainder=True)


def _fetched(url: Tensor) -> tf.data.Dataset:
    """The path of a shard's local copy, which lasts while the shard is read. TensorFlow reaches few stores itself."""

    def fetch(encoded: bytes) -> Iterator[str]:
        with LocalCopy(encoded.decode()) as path:
            yield path

    return tf.data.Dataset.from_generator(fetch, output_signature=tf.TensorSpec([], tf.string), args=[url])


def _record_bytes(prepared: Prepared, split: str) -> float:
    prepared.require_split(split)
    return prepared.manifest["splits"][split]["bytes"] / prepared.examples(split)


def _is_ragged(prepared: Prepared) -> bool:
    return any(None in entry["shape"] for entry in prepared.layout.values())
