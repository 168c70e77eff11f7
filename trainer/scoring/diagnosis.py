"""What a model answers on held-out examples, and how much each feature has to do with it."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from fullpass_common.terminal.progress import advance, progress_bar
from trainer.exporting.exported import ExportedModel
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import model_inputs
from transforms.artifacts.exports import examples_to_answer
from transforms.artifacts.prepared import Prepared, Transform
from transforms.heads.base import Head
from transforms.heads.scores import Answered, Outcomes, Score
from transforms.lazy import Tensor

_MOST_LABELS = 200_000
_LEAST_SHARE = 0.01
_MOST_VALUES = 2**24
_BATCH_ROWS = 4096
_SHUFFLED_VALUES = 2**26
"""Over all features, which keeps the time within seconds for hundreds of them."""
_MOST_SHUFFLED, _FEWEST_SHUFFLED = 4000, 200
_HELD_VALUES, _USUAL_STEPS = 2**22, 64
_FEWEST_LARGE = 32
"""Of examples that each have very many outputs, such as masks."""


def outcomes(model: ExportedModel, prepared: Prepared, split: str) -> dict[str, Outcomes]:
    """For each head that has labels in the split: its outcomes on as many examples as a plot can use."""
    heads = prepared.job.heads
    found: dict[str, list[Answered]] = {name: [] for name in model.heads}
    labels, values = 0.0, 0
    for stored in large_batches(prepared, split, _BATCH_ROWS) if found else ():
        for name, prediction in model(model_inputs(prepared, stored)).items():
            found[name].append(latest := _sample(prepared, split, heads[name], stored, prediction))
            labels, values = labels + len(latest.status) / len(found), values + latest.prediction.size
        if labels >= _MOST_LABELS or values >= _MOST_VALUES:
            break
    joined = {name: Answered(*map(np.concatenate, zip(*parts, strict=True))) for name, parts in found.items()}
    return {
        name: heads[name].outcomes(rows, prepared.stats(heads[name]))
        for name, rows in joined.items()
        if len(rows.status)
    }


def _sample(prepared: Prepared, split: str, head: Head, stored: dict[str, Tensor], prediction: Tensor) -> Answered:
    """Of pixels, a few from each image, since all of the first images' would say little."""
    rows, count = head.beside(stored, prediction).labelled(), prepared.manifest["splits"][split]["labels"][head.name]
    share = max(_MOST_LABELS / max(count["present"], 1), _LEAST_SHARE) if head.each else 1
    return rows.only(np.random.default_rng(0).random(len(rows.status)) < share) if share < 1 else rows


def examples_to_shuffle(transform: Transform) -> int:
    values = sum(math.prod(size or _USUAL_STEPS for size in entry["shape"]) for entry in transform.layout.values())
    affordable = max(_SHUFFLED_VALUES // (values * len(transform.job.features)), _FEWEST_SHUFFLED)
    in_memory = min(examples_to_answer(transform.manifest, _MOST_SHUFFLED), _HELD_VALUES // values)
    return min(affordable, max(in_memory, _FEWEST_LARGE))


def importances(model: ExportedModel, prepared: Transform, stored: dict[str, Tensor]) -> dict[str, dict[str, float]]:
    """By head and feature: how much worse the head's metric gets when that feature is shuffled among the examples."""
    job, step = prepared.job, examples_to_answer(prepared.manifest, _MOST_SHUFFLED)
    inputs = model_inputs(prepared, stored)
    order = np.random.default_rng(0).permutation(len(next(iter(inputs.values()))))

    def errors(given: dict[str, Tensor]) -> dict[str, Any]:
        scores = {name: job.heads[name].new_score(prepared.stats(job.heads[name])) for name in model.heads}
        for start in range(0, len(order), step):
            labels, own = (
                {key: each[start : start + step] for key, each in batch.items()} for batch in (stored, given)
            )
            for name, prediction in model(own).items():
                head = job.heads[name]
                scores[name].add(head.outcomes(head.beside(labels, prediction).labelled(), prepared.stats(head)))
        return {name: _error(score) for name, score in scores.items()}

    unshuffled = errors(inputs)
    found: dict[str, dict[str, float]] = {name: {} for name, error in unshuffled.items() if error is not None}
    with progress_bar("Weighing", len(job.features), " features"):
        for name, feature in job.features.items():
            own = {key: tf.gather(inputs[key], order) for key in inputs.keys() & set(feature.input_keys)}
            for past in (each for each in prepared.pasts.values() if each.is_input):
                is_own = np.isin(past.head.sources, feature.sources)
                is_own = is_own if len(is_own) == past.stats["size"] else np.array(is_own.any())
                own |= {
                    key: tf.where(is_own, tf.gather(inputs[key], order), inputs[key]) for key in past.head.past_inputs
                }
            shuffled = errors(inputs | own)
            for head, of_head in found.items():
                of_head[name] = (shuffled[head] or 0) - unshuffled[head]
            advance(1)
    return found


def _error(score: Score) -> float | None:
    value = score.result()[score.importance_by]
    return value if value is None or score.importance_by in score.errors else -value
