"""What a model answers on held-out examples, and how much each feature has to do with it."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from fullpass_common.terminal.progress import advance, progress_bar
from trainer.exporting.exported import ExportedModel
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import first_examples
from trainer.scoring.scores import SCORES
from transforms.artifacts.exports import examples_to_answer
from transforms.artifacts.prepared import Prepared
from transforms.heads.base import NO_LABEL, Head
from transforms.lazy import Tensor

_MOST_LABELS = 200_000
_MOST_VALUES = 2**24
_BATCH_ROWS = 4096
_SHUFFLED_VALUES = 2**26
"""Over all features, which keeps the time within seconds for hundreds of them."""
_MOST_SHUFFLED, _FEWEST_SHUFFLED = 4000, 200
IMPORTANCE_BY = {"binary": "auc", "multiclass": "accuracy", "multilabel": "micro_f1", "regression": "mae"}


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """Of one head, on the rows that have a label, in the stored form."""

    label: np.ndarray
    status: np.ndarray
    prediction: np.ndarray

    @classmethod
    def of(cls, head: Head, stored: dict[str, Tensor], prediction: Tensor) -> "Outcomes":
        status = np.asarray(stored[head.status_key])
        return cls(*(np.asarray(each)[status != NO_LABEL] for each in (stored[head.label_key], status, prediction)))


def outcomes(model: ExportedModel, prepared: Prepared, split: str) -> dict[str, Outcomes]:
    """Of the whole split, or of as many of its examples as a plot can use."""
    found: dict[str, list[Outcomes]] = {name: [] for name in model.heads}
    labels, values = 0.0, 0
    for stored in large_batches(prepared, split, _BATCH_ROWS):
        for name, prediction in model(model_inputs(prepared, stored)).items():
            found[name].append(latest := Outcomes.of(prepared.job.heads[name], stored, prediction))
            labels, values = labels + len(latest.status) / len(found), values + latest.prediction.size
        if labels >= _MOST_LABELS or values >= _MOST_VALUES:
            break
    return {
        name: Outcomes(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
        for name, parts in found.items()
    }


def importances(model: ExportedModel, prepared: Prepared, split: str) -> dict[str, dict[str, float]]:
    """By head and feature: how much worse `IMPORTANCE_BY` gets when that feature is shuffled among the examples."""
    job, entry = prepared.job, prepared.manifest["splits"][split]
    affordable = _SHUFFLED_VALUES * entry["examples"] * 4 // (entry["bytes"] * len(job.features))
    most = int(np.clip(affordable, _FEWEST_SHUFFLED, examples_to_answer(prepared.manifest, _MOST_SHUFFLED)))
    stored = first_examples(prepared, split, most)
    inputs = model_inputs(prepared, stored)
    order = np.random.default_rng(0).permutation(len(next(iter(inputs.values()))))

    def errors(given: dict[str, Tensor]) -> dict[str, Any]:
        return {name: _error(prepared, job.heads[name], stored, each) for name, each in model(given).items()}

    unshuffled = errors(inputs)
    found: dict[str, dict[str, float]] = {name: {} for name, error in unshuffled.items() if error is not None}
    with progress_bar("Weighing", len(job.features), " features"):
        for name, feature in job.features.items():
            own = {
                key: tf.gather(inputs[key], order)
                for key in inputs.keys() & {name, feature.missing_key, feature.mask_key}
            }
            shuffled = errors(inputs | own)
            for head, of_head in found.items():
                of_head[name] = (shuffled[head] or 0) - unshuffled[head]
            advance(1)
    return found


def _error(prepared: Prepared, head: Head, stored: dict[str, Tensor], prediction: Tensor) -> float | None:
    found, score = Outcomes.of(head, stored, prediction), SCORES[head.type](head, prepared.stats(head))
    score.add(found.label, found.prediction, found.status)
    value = score.result()[name := IMPORTANCE_BY[head.type]]
    return value if value is None or name == "mae" else -value
