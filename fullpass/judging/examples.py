"""The examples that `evaluate` scores, from shards or from raw rows."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from etl.predict.inputs import NewRows
from etl.read.ledger import Rejections
from etl.replay import Replay, replayed
from etl.slices import MISSING, MOST_SLICES, OTHERS
from etl.staging.row_keys import SLICE
from fullpass.judging.sources import new_files, own_source, slice_by, title_of
from fullpass_common.errors import DataError, listed, quoted
from trainer.feeding.dataset import large_batches
from trainer.feeding.samples import drawn_from, first_examples
from transforms.artifacts.exports import Export
from transforms.artifacts.exposure import Exposure, Seen
from transforms.artifacts.prepared import Prepared
from transforms.column import Column
from transforms.heads.base import Head
from transforms.lazy import Tensor

BATCH_ROWS = 16_384


@dataclasses.dataclass(frozen=True)
class Examples:
    title: str
    batches: Iterable[dict[str, Tensor]]
    """Stored values, and with slices `SLICE`."""
    sample: Callable[[int], dict[str, Tensor]]
    """At most so many of them, at random."""
    seen: Seen
    slices: list[str] = dataclasses.field(default_factory=list)
    period: str | None = None
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    unlabelled: list[str] = dataclasses.field(default_factory=list)
    are_files: bool = False

    def sliced_as(self, replay: Replay) -> "Examples":
        return dataclasses.replace(self, batches=replay.batches(), slices=replay.slice_names, period=replay.period)


@contextlib.contextmanager
def of_files(export: Export, new: NewRows, by: str | None) -> Iterator[Examples]:
    with replayed(export, new_files(export, new), slice_by(export, by)) as replay:
        yield Examples(
            title_of(new),
            (),
            lambda most: export.in_a_batch(drawn_from(replay.batches(), most)),
            Exposure.of(export).seen_of(replay.rows),
            rejections=replay.rejections,
            unlabelled=replay.unlabelled,
            are_files=True,
        ).sliced_as(replay)


@contextlib.contextmanager
def of_splits(prepared: Prepared, splits: list[str], by: str | None, exposure: Exposure) -> Iterator[Examples]:
    """The shards hold only what the model needs, so the field for the slices is read from the source again."""
    for split in splits:
        prepared.require_split(split)
    stored = Examples(
        splits[0] if len(splits) == 1 else "all",
        (batch for split in splits for batch in large_batches(prepared, split, BATCH_ROWS)),
        lambda most: first_examples(prepared, splits[0], most),
        exposure.seen_in(prepared, splits),
    )
    if by is None:
        yield stored
        return
    with own_source(prepared, splits) as source:
        if source:
            with replayed(prepared, source, slice_by(prepared, by)) as replay:
                yield stored.sliced_as(replay)
            return
    column = _stored_column(prepared, by)
    names = [*prepared.id_names(column)[:MOST_SLICES], OTHERS, MISSING]
    sliced = (batch | _stored_slices(prepared, column, batch, len(names)) for batch in stored.batches)
    yield dataclasses.replace(stored, batches=sliced, slices=names)


def _stored_column(prepared: Prepared, by: str) -> Column:
    usable = {
        column.name: column
        for column in prepared.job.columns
        if column.type in ("category", "binary", "multiclass") and not getattr(column, "separator", None)
        if not getattr(column, "each", None)
    }
    if by not in usable:
        cause = f"--by {quoted(by)}: the source is not at hand as it was prepared, and the shards have no such category"
        raise DataError(f"{cause}. Give a file as INPUT" + (f", or choose from {listed(usable)}." if usable else "."))
    return usable[by]


def _stored_slices(prepared: Prepared, column: Column, stored: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    keys = [column.label_key, column.status_key] if isinstance(column, Head) else [column.name]
    leading = stored[keys[-1]].shape
    rows = {key: tf.reshape(stored[key], [-1, *stored[key].shape[len(leading) :]]) for key in keys}
    ids = column.measure(rows, prepared.stats(column), {}).one_per_row()
    assert ids is not None
    indices = np.where(np.isnan(ids), count - 1, np.where((ids < 0) | (ids >= count - 2), count - 2, ids))
    return {SLICE: tf.constant(indices.reshape(leading), tf.int64)}
