"""Keeps one head from ruling the others: in the loss that is trained on, and in the choice of the best epoch."""

import math
from collections.abc import Mapping

from transforms.artifacts.prepared import Prepared
from transforms.artifacts.signature_names import signature_names
from transforms.job.definition import Job
from transforms.user_code.functions import UserCode

_FLOOR = 0.1
"""Of the constant guess's loss. A head whose loss is far below this has little left to gain, and is mostly noise."""


def loss_weights(prepared: Prepared, job: Job) -> dict[str, float]:
    """By head. At `weight: 1`, each head's loss starts near 1."""
    return {name: job.heads[name].weight / scale for name, scale in _scales(prepared, job).items()}


def judged_loss(prepared: Prepared, job: Job, logs: Mapping[str, float]) -> float:
    """What an epoch is judged by. A geometric mean lets each head count by its gain relative to its own loss."""
    prefix = "val_" * ("val_loss" in logs)
    total = sum(head.weight for head in job.heads.values())
    if not is_balanced(job) or not total:
        return logs[f"{prefix}loss"]
    keys = signature_names(job.heads)
    logarithms = (
        job.heads[name].weight * math.log(max(logs[f"{prefix}{keys[name]}_loss"], 0) / scale + _FLOOR)
        for name, scale in _scales(prepared, job).items()
    )
    return math.exp(sum(logarithms) / total) - _FLOOR


def _scales(prepared: Prepared, job: Job) -> dict[str, float]:
    if not is_balanced(job):
        return dict.fromkeys(job.heads, 1.0)
    return {name: head.constant_loss(prepared.stats(head)) for name, head in job.heads.items()}


def is_balanced(job: Job) -> bool:
    """A loss whose best is not known to be 0 cannot be set against the others, so there the weights are the user's."""
    return len(job.heads) > 1 and not any(
        isinstance(head.loss, UserCode) or head.loss == "poisson" for head in job.heads.values()
    )
