"""Fits a model, with settings that follow the size of the data wherever the job leaves them open."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np

from trainer.callbacks import KeepBest, Progress
from trainer.dataset import Order, batches, rows_within, training_batch
from trainer.model import functional, has_learned_encoders
from trainer.objectives import compile_model, try_objectives
from transforms import storage
from transforms.errors import JobError
from transforms.job import Job
from transforms.lazy import Tensor
from transforms.prepared import Prepared
from transforms.signature_names import signature_names
from transforms.user_code import UserCode

_STEPS_PER_EXECUTION = 32
_STEP_BUDGET = 25_000
_VALIDATION_BATCH = 2048


@dataclasses.dataclass(frozen=True)
class Fitted:
    batch_size: int
    best_epoch: int
    history: dict[str, list[float | None]]


def fit(model: keras.Model, prepared: Prepared, job: Job, checkpoints: str, logs: str) -> Fitted:
    """Train in place, and end with the best weights."""
    settings, examples = job.train, prepared.examples("train")
    is_deep = has_learned_encoders(prepared)
    usual_batch = int(np.clip(2 ** round(math.log2(examples / 100)), 16, 64 if is_deep else 1024))
    batch_size = settings.batch_size or max(rows_within(prepared, "train", usual_batch), 4)
    steps = settings.steps_per_epoch or math.ceil(examples / batch_size)
    validates = prepared.examples("validation") > 0
    # With nothing to stop it, a long run would only learn the training rows by heart.
    epochs = settings.epochs or int(np.clip(_STEP_BUDGET // steps, 3, 20 if not validates else 40 if is_deep else 200))

    if any(head.metrics or isinstance(head.loss, UserCode) for head in job.heads.values()):
        first = next(
            iter(batches(prepared, "train", 2, lambda stored: training_batch(prepared, job.heads, stored)[1:]))
        )
        try_objectives(prepared, job, *first)

    # Keras names a variable after each output's key, and so cannot take every name that a head can have.
    keys = signature_names(job.heads)
    twin = functional(model.input, {keys[name]: output for name, output in model.output.items()})
    own_callbacks = _own_callbacks(job)
    # Several steps in one call save much of a small model's time, but a user's callback may count on each step.
    compile_model(twin, prepared, job, keys, steps_per_execution=_steps_per_execution(job, steps))

    def finish(stored: dict[str, Tensor]) -> tuple[dict[str, Tensor], ...]:
        inputs, *by_head = training_batch(prepared, job.heads, stored)
        by_key = ({keys[name]: value for name, value in values.items()} for values in by_head)
        return {name: inputs[name] for name in model.input}, *by_key

    training = batches(prepared, "train", batch_size, finish, Order(True, settings.seed, job))
    validation_size = max(batch_size, rows_within(prepared, "train", _VALIDATION_BATCH))
    validation = batches(prepared, "validation", validation_size, finish) if validates else None
    keep_best = KeepBest(storage.make_folder(checkpoints), settings.patience, _rate_decays(job))
    tensorboard = keras.callbacks.TensorBoard(logs, write_graph=False)
    with Progress() as progress:
        history = twin.fit(
            training.repeat() if settings.steps_per_epoch else training,
            validation_data=validation,
            epochs=epochs,
            steps_per_epoch=settings.steps_per_epoch,
            callbacks=[keep_best, tensorboard, progress, *own_callbacks],
            shuffle=False,
            verbose=0,
        ).history
    finite = {name: [float(v) if math.isfinite(v) else None for v in values] for name, values in history.items()}
    return Fitted(batch_size, keep_best.best_epoch, finite)


def _steps_per_execution(job: Job, steps: int) -> int:
    if job.train.callbacks:
        return 1
    if job.train.steps_per_epoch:
        return max(count for count in range(1, _STEPS_PER_EXECUTION + 1) if steps % count == 0)
    return min(steps, _STEPS_PER_EXECUTION)


def _rate_decays(job: Job) -> bool:
    """Only a learning rate that the user has left to us."""
    optimizer = job.train.optimizer
    in_optimizer = isinstance(optimizer, dict) and "learning_rate" in (optimizer.get("config") or {})
    return not (job.train.learning_rate or in_optimizer or job.train.callbacks)


def _own_callbacks(job: Job) -> list[Any]:
    if job.train.callbacks is None:
        return []
    made = job.train.callbacks()
    callbacks = list(made) if isinstance(made, list | tuple) else [made]
    if not all(isinstance(callback, keras.callbacks.Callback) for callback in callbacks):
        raise JobError(f"train.callbacks ({job.train.callbacks}) returned {made!r}. Return a list of Keras callbacks.")
    return callbacks
