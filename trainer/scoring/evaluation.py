"""Scores a model on a prepared split, beside the best simple guess."""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from fullpass_common.terminal.progress import advance, log, progress_bar
from fullpass_common.terminal.text import plain
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import Predict, model_inputs
from trainer.feeding.lengths import with_own_padding
from trainer.fit.objectives import extra_metrics
from transforms.artifacts.prepared import Prepared, Transform
from transforms.heads.base import Head
from transforms.heads.element_scores import Overlap, Spans
from transforms.heads.multiclass import Multiclass
from transforms.heads.scores import LABELLED, Answered, error_in
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.statistics.stats import without

Metrics = dict[str, dict[str, dict[str, Any]]]
"""By split, head and metric. Each head also has `baseline`, with the same metrics."""

_BATCH_ROWS = 4096


def traced(model: keras.Model, prepared: Prepared, job: Job) -> Predict:
    """The model as its export will answer."""

    def call(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return model({name: inputs[name] for name in model.input}, training=False)

    inputs = large_batches(prepared, "train", _BATCH_ROWS, functools.partial(model_inputs, prepared)).element_spec
    return tf.function(with_own_padding(call, prepared) if job.model.build else call, [inputs], autograph=False)


def evaluate(predict: Predict, prepared: Prepared, job: Job) -> Metrics:
    def finish(stored: dict[str, Tensor]) -> Any:
        return model_inputs(prepared, stored), stored

    splits = prepared.splits
    datasets = {split: large_batches(prepared, split, _BATCH_ROWS, finish) for split in splits}
    metrics: Metrics = {}
    with progress_bar("Scoring", sum(map(prepared.examples, splits)), " rows"):
        for split in splits:
            cards = {name: Scorecard(head, prepared) for name, head in job.heads.items()}
            for inputs, stored in datasets[split]:
                for name, prediction in predict(inputs).items():
                    cards[name].add(cards[name].beside(stored, prediction))
                advance(len(prediction))
            metrics[split] = {name: card.result() for name, card in cards.items()}
    return metrics


class Scorecard:
    """One head's metrics, and those of its baselines.

    Where it looks ahead, these repeat the last value or season. Else they are constants from the training split.
    """

    def __init__(self, head: Head, transform: Transform) -> None:
        self._head, self._stats, self._past = head, transform.stats(head), transform.pasts.get(head.name)
        self._constants = [] if self._past else head.constant_guesses(self._stats)
        has_spreads = head.spread_key in transform.manifest["records"]
        # The model's threshold would make a worse guess of a baseline.
        of_baselines = [without(self._stats, "threshold")] * len(self._past.seasons if self._past else self._constants)
        self._tallies = [
            (head.new_score(stats, has_spreads), extra_metrics(head, stats), stats)
            for stats in (self._stats, *of_baselines)
        ]
        has_overlap, classes = bool(head.each) and head.has_classes, self._stats.get("classes", ())
        has_spans = has_overlap and isinstance(head, Multiclass) and head.unit != "pixel" and Spans.suit(classes)
        self._overlaps = [Overlap() for _ in self._tallies if has_overlap]
        self._spans = [Spans(classes) for _ in self._tallies if has_spans]
        self.labelled = 0

    def beside(self, stored: dict[str, Tensor], prediction: Tensor) -> Answered:
        return self._head.beside(stored, prediction, self._past.guesses(stored) if self._past else None)

    def add(self, rows: Answered) -> None:
        head = self._head
        if self._spans and isinstance(head, Multiclass):
            for spans, guess in zip(self._spans, [rows.prediction, *self._constants], strict=True):
                guessed = np.broadcast_to(guess, rows.prediction.shape)
                spans.add(rows._replace(prediction=guessed), np.asarray(head.class_ids(rows.label)))
        label, status, prediction, weight, *_ = rows = rows.labelled()
        self.labelled += len(label)
        constants = [np.broadcast_to(np.float32(guess), prediction.shape) for guess in self._constants]
        guesses = constants or list(np.moveaxis(rows.guesses, 1, 0))
        for index, ((score, extras, stats), guessed) in enumerate(
            zip(self._tallies, [prediction, *guesses], strict=True)
        ):
            outcomes = head.outcomes(rows._replace(prediction=guessed), stats)
            score.add(outcomes)
            if self._overlaps:
                self._overlaps[index].add(outcomes)
            for extra in extras if len(label) else ():
                counts = head.per_position(tf.cast(weight * (status == LABELLED), tf.float32), tf.constant(label))
                extra.add(tf.constant(label), tf.constant(guessed), counts)

    def _result_of(self, index: int) -> dict[str, float | None]:
        score, extras, _ = self._tallies[index]
        found = score.result() | (self._overlaps[index].result() if self._overlaps else {})
        found |= self._spans[index].result() if self._spans else {}
        return {name: finite(value) for name, value in (found | {each.name: each.result() for each in extras}).items()}

    def result(self) -> dict[str, Any]:
        found, *baselines = map(self._result_of, range(len(self._tallies)))
        names = self._head.metric_names(self._stats)
        if self._past is None:
            # A second constant, where there is one, is the median or the quantiles.
            second = {name: baselines[-1][name] for name in ("mae", "pinball", "coverage") if name in names}
            return found | {"baseline": baselines[0] | second}

        def best_by(name: str) -> dict[str, float | None]:
            return min(baselines, key=lambda each: math.inf if each[name] is None else error_in(name, each[name]))

        best = {name: best_by(name)[name] for name in names if name in found}
        bandless = {"coverage": None} if "coverage" in best else {}
        return found | {"baseline": best_by(self._head.score.importance_by) | best | bandless}


def warn_of_losses(heads: dict[str, Head], metrics: dict[str, dict[str, Any]], where: str) -> None:
    for name, scores in metrics.items():
        if finding := heads[name].loss_to_baseline(scores):
            log.warning(plain(f"{heads[name].job_key} loses to its baseline on {where}: {finding}"))


def finite(value: Any) -> float | None:
    number = math.nan if value is None else float(np.mean(value))
    return number if math.isfinite(number) else None
