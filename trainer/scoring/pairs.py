"""Two models' answers to the same labels, of which a fair sample is held."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, progress_bar
from trainer.exporting.exported import ExportedModel
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import Predict, model_inputs
from trainer.feeding.samples import count_of, in_parts
from transforms.artifacts.exports import Export, examples_to_answer
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.prepared import Prepared, Transform
from transforms.features.base import WINDOW_MASK
from transforms.heads.scores import NO_LABEL, Answered
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.statistics.marks import Marks

_BATCH_ROWS = 4096
_MOST_LABELS, _MOST_VALUES = 2**18, 2**24
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""Its multiples spread evenly over all hashes."""

Marked = Iterable[tuple[dict[str, Tensor], Marks]]


@dataclasses.dataclass(frozen=True, eq=False)
class Contender:
    name: str
    transform: Transform
    predict: Predict
    heads: list[str]
    exposure: Exposure

    @classmethod
    def of(cls, export: Export) -> "Contender":
        model = ExportedModel(export)
        return cls(storage.shown(export.folder), export, model, model.heads, Exposure.of(export))

    def takes(self, prepared: Prepared) -> bool:
        """Whether its examples are those of this data."""
        own = self.transform
        return own.transform_id == prepared.transform_id and own.job.window == prepared.job.window

    def suits(self, prepared: Prepared, split: str) -> bool:
        """Whether these shards can judge it."""
        own, rows = self.exposure, prepared.row_samples.get(split)
        is_known = own.data_id == prepared.manifest["id"] or (rows and own.trained and rows.is_apart_from(own.trained))
        return bool(is_known) and self.takes(prepared) and own.seen_in(prepared, [split]) == 0


@dataclasses.dataclass(frozen=True)
class Labels:
    """Some of one head's, with a model's answers. Each has its own marks, with the hash of one row."""

    ids: np.ndarray
    slices: np.ndarray
    steps: np.ndarray
    """Those of its window that are no padding; below 0 where there is any."""
    marks: Marks
    answered: Answered

    def only(self, kept: np.ndarray) -> "Labels":
        return Labels(
            self.ids[kept],
            self.slices[kept],
            self.steps[kept],
            Marks(*(each[kept] for each in self.marks)),
            self.answered.only(kept),
        )

    @classmethod
    def joined(cls, parts: list["Labels"]) -> "Labels":
        ids, slices, steps, marks, answered = zip(*(vars(part).values() for part in parts), strict=True)
        marks, answered = (tuple(map(np.concatenate, zip(*each, strict=True))) for each in (marks, answered))
        return cls(
            np.concatenate(ids), np.concatenate(slices), np.concatenate(steps), Marks(*marks), Answered(*answered)
        )


def stored_examples(prepared: Prepared, split: str) -> Marked:
    rng = np.random.default_rng(0)
    for stored in large_batches(prepared, split, _BATCH_ROWS):
        yield stored, Marks.of_stored(count_of(stored), rng)


def answered_labels(
    contender: Contender, batches: Marked, beside: dict[str, Labels] | None = None, slice_key: str = ""
) -> dict[str, Labels]:
    """By head: the labels with the smallest ids; or of those that another model has answered, all that it can."""
    transform, most = contender.transform, examples_to_answer(contender.transform.manifest, _BATCH_ROWS)
    wanted = dict.fromkeys(contender.heads) if beside is None else {name: own.ids for name, own in beside.items()}
    samples = {
        name: _Sample(transform.job, name, wanted[name], slice_key) for name in contender.heads if name in wanted
    }
    with progress_bar("Comparing", None, " rows"):
        for batch, marks in batches:
            for number, stored in enumerate(map(transform.in_a_batch, in_parts(batch, most))):
                own = Marks(*(each[number * most :][:most] for each in marks))
                predictions = contender.predict(model_inputs(transform, stored))
                for name, sample in samples.items():
                    sample.add(stored, predictions[name], own)
                advance(len(own.example))
    return {name: labels for name, sample in samples.items() if (labels := sample.result()) and len(labels.ids)}


def paired(first: Labels, second: Labels) -> tuple[Labels, Labels]:
    """A padded window at the end of a sequence is not set against one that has more of its past."""
    _, own, others = np.intersect1d(first.ids, second.ids, return_indices=True)
    steps = np.stack([first.steps[own], second.steps[others]])
    is_fair = ((steps > 0) | (np.abs(steps) >= np.abs(steps[::-1]))).all(axis=0)
    return first.only(own[is_fair]), second.only(others[is_fair])


class _Sample:
    def __init__(self, job: Job, head: str, wanted: np.ndarray | None, slice_key: str) -> None:
        """`wanted` has ids, in order."""
        self._head, self._is_per_step = job.heads[head], bool(job.window) and job.heads[head].is_per_step
        self._wanted, self._slice_key, self._parts = wanted, slice_key, list[Labels]()
        self._length = job.window.length if job.window else 1
        self._limit, self._most = np.uint64(2**64 - 1), _MOST_LABELS

    def add(self, stored: dict[str, Tensor], prediction: Tensor, marks: Marks) -> None:
        rows, count = self._head.beside(stored, prediction), len(marks.example)
        lasts = np.count_nonzero(stored[WINDOW_MASK], axis=1) - 1 if WINDOW_MASK in stored else np.full(count, -1)
        examples, places = np.indices((count, rows.status[0].size)).reshape(2, *rows.status.shape)
        # Steps count from a window's end, so that windows of two lengths agree.
        numbers = lasts[examples] % self._length - places if self._is_per_step else places
        ids = marks.example[examples] + numbers.astype(np.uint64) * _GOLDEN
        kept = (rows.status != NO_LABEL) & (ids <= self._limit)
        if self._wanted is None:
            self._most = min(_MOST_LABELS, max(_MOST_VALUES * rows.status.size // rows.prediction.size, 1))
        else:
            kept &= self._wanted.take(np.searchsorted(self._wanted, ids), mode="clip") == ids
        examples = examples[kept]
        own_rows = (
            examples,
            np.minimum(places[kept] if self._is_per_step else lasts[examples], marks.contents.shape[1] - 1),
        )
        slices = np.reshape(stored.get(self._slice_key, np.zeros_like(marks.contents)), (count, -1))[own_rows]
        own = Marks(*(each[own_rows] if each.ndim > 1 else each[examples] for each in marks))
        steps = np.where(lasts % self._length + 1 < self._length, -lasts - 1, self._length)
        self._parts.append(Labels(ids[kept], slices, steps[examples], own, rows.only(kept)))
        if sum(len(part.ids) for part in self._parts) > 2 * self._most:
            self.result()

    def result(self) -> Labels | None:
        """In the order of their ids."""
        if not self._parts:
            return None
        labels = Labels.joined(self._parts)
        self._parts = [kept := labels.only(np.argsort(labels.ids)[: self._most])]
        self._limit = kept.ids[-1] if len(labels.ids) > self._most else self._limit
        return kept
