"""Fits a model, with settings that follow the size of the data wherever the job leaves them open."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from trainer.callbacks import KeepBest, KeepState, Progress, TensorBoardLogs
from trainer.checkpoints import Checkpoints
from trainer.dataset import Order, batches, rows_within, training_batch
from trainer.devices import Devices
from trainer.model import functional, has_learned_encoders
from trainer.objectives import compile_model, try_objectives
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
    devices: int


def fit(
    model: keras.Model,
    build: Callable[[], keras.Model],
    prepared: Prepared,
    job: Job,
    devices: Devices,
    checkpoints: Checkpoints,
    logs: str | None,
) -> Fitted:
    """Train in place, and end with the best weights. On several devices it takes those of a copy from `build`.

    `logs` is TensorBoard's folder. Only the worker that has one writes anything.
    """
    settings, examples = job.train, prepared.examples("train")
    is_deep = has_learned_encoders(prepared)
    usual_batch = int(np.clip(2 ** round(math.log2(examples / 100)), 16, 64 if is_deep else 1024))
    batch_size = settings.batch_size or max(rows_within(prepared, "train", usual_batch), 4)
    batch_size = math.ceil(batch_size / devices.replicas) * devices.replicas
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
    own_callbacks = _own_callbacks(job)
    with devices.strategy.scope():
        trained = build() if devices.replicas > 1 else model
        twin = functional(trained.input, {keys[name]: output for name, output in trained.output.items()})
        compile_model(twin, prepared, job, keys, steps_per_execution=_steps_per_execution(job, steps, devices))

    def finish(stored: dict[str, Tensor]) -> tuple[dict[str, Tensor], ...]:
        inputs, *by_head = training_batch(prepared, job.heads, stored)
        by_key = ({keys[name]: value for name, value in values.items()} for values in by_head)
        return {name: inputs[name] for name in model.input}, *by_key

    def take_weights() -> None:
        if trained is not model:
            model.set_weights(trained.get_weights())

    def checkpoint() -> None:
        take_weights()
        if logs:
            checkpoints.save_best(model)

    def feed(split: str, size: int, order: Order, steps: int | None) -> tuple[Any, int | None]:
        """The batches, and how many make an epoch where they never end."""
        if devices.replicas == 1:
            once = batches(prepared, split, size, finish, order)
            return once.repeat() if steps else once, steps
        dealt = devices.deal(
            lambda share: batches(prepared, split, size // devices.replicas, finish, order, share=share)
        )
        return dealt, steps or math.ceil(prepared.examples(split) / size)

    state = checkpoints.resume(twin, devices, epochs)
    order = Order(True, settings.seed + state.epochs, job)
    training, training_steps = feed("train", batch_size, order, settings.steps_per_epoch)
    validation_size = max(batch_size, rows_within(prepared, "train", _VALIDATION_BATCH))
    if devices.replicas > 1:
        devices.adapt(twin, next(iter(batches(prepared, "train", 2, finish))))
        validation_size = batch_size  # since the last batch is filled up with rows that were seen already
    validation, validation_steps = feed("validation", validation_size, Order(), None) if validates else (None, None)
    keep_best = KeepBest(state, checkpoint, settings.patience, _rate_decays(job))
    # The state is saved last, so that it has what the user's callbacks did to the weights and the rate.
    writers = [TensorBoardLogs(logs, is_resumed=state.epochs > 0)] if logs else []
    keeper = KeepState(state, checkpoints.save if logs else None)
    with Progress() as progress:
        twin.fit(
            training,
            validation_data=validation,
            initial_epoch=epochs if state.has_stopped else state.epochs,
            epochs=epochs,
            steps_per_epoch=training_steps,
            validation_steps=validation_steps,
            callbacks=[keep_best, *writers, progress, *own_callbacks, keeper],
            shuffle=False,
            verbose=0,
        )
    take_weights()
    return Fitted(batch_size, state.best_epoch, state.history, devices.replicas)


def _steps_per_execution(job: Job, steps: int, devices: Devices) -> int:
    """Several steps in one call save much of a small model's time, but a user's callback may count on each step."""
    if job.train.callbacks or devices.replicas > 1:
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
