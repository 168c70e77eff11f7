"""Fits a model, and leaves it with its best weights."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras

from fullpass_common.errors import JobError
from trainer.feeding.dataset import Order, batches, rows_within, training_batch
from trainer.fit.averaging import Averaging
from trainer.fit.callbacks import KeepState, Patience, Progress, TensorBoardLogs
from trainer.fit.checkpoints import Checkpoints, State
from trainer.fit.devices import Devices
from trainer.fit.early_checks import try_objectives
from trainer.fit.objectives import DEFAULT_LEARNING_RATE, compile_model, make_optimizer, with_error_units
from trainer.fit.plan import Plan
from trainer.fit.selection import KeepBest
from trainer.models.fine_tuning import RiseAndFall, TwoRates, set_tuned
from trainer.models.structure import functional
from transforms.artifacts.prepared import Prepared
from transforms.artifacts.signature_names import signature_names
from transforms.job.definition import Job
from transforms.lazy import Tensor

_STEPS_PER_EXECUTION = 32
_VALIDATION_BATCH = 2048
_FINE_TUNING_SMOOTHING = 0.1
"""An encoder could learn each label by heart, the wrong ones too."""


@dataclasses.dataclass(frozen=True)
class Fitted:
    batch_size: int
    best_epochs: dict[str, int]
    history: dict[str, list[float | None]]
    devices: int
    device: str


class Fitting:
    """Trains `model` in place. On several devices, it takes the weights of a copy from `build`."""

    def __init__(
        self, model: keras.Model, build: Callable[[], keras.Model], prepared: Prepared, job: Job, devices: Devices
    ) -> None:
        self._model, self._prepared, self._job, self._devices = model, prepared, job, devices
        self._plan = Plan.of(prepared, job, devices.replicas)
        # Keras names a variable after each output's key, and so cannot take every name that a head can have.
        self._keys = signature_names(job.heads)
        self.state = State()
        try_objectives(prepared, job)
        with devices.strategy.scope():
            self._trained = build() if devices.replicas > 1 else model

    def run(
        self, checkpoints: Checkpoints, logs: str | None, is_new: bool = True, watchers: Sequence[Any] = ()
    ) -> Fitted:
        """`logs` is TensorBoard's folder. Only the worker that has one writes anything."""
        job, plan, settings = self._job, self._plan, self._job.train
        own_callbacks = _own_callbacks(job)
        twin = self._compiled(plan.learning_rate, _steps_per_execution(job, plan.steps, self._devices))
        state = self.state = checkpoints.resume(twin, self._devices, plan.epochs)
        if plan.frozen_steps and is_new and not state.epochs:
            self._fit_frozen()
        # A user's model or callback may rely on the very weights that training gives.
        averaging = [] if job.model.build or settings.callbacks or plan.anneals else [Averaging(state)]
        offered = averaging[0].average if averaging else twin.get_weights
        save_best = (lambda: checkpoints.save_best(self._updated_model())) if logs else None
        keep_best = KeepBest(state, self._prepared, job, offered, save_best, keeps_last=plan.anneals)
        judges = [keep_best, Patience(state, settings.patience, _rate_decays(job) and not plan.anneals)]
        writers = [TensorBoardLogs(logs, is_resumed=state.epochs > 0)] if logs else []
        # The state is saved last, so that it has what the user's callbacks did to the weights and the rate.
        keeper = KeepState(state, checkpoints.save if logs else None)
        order = Order(
            True, settings.seed + state.epochs, job, by_length=bool(job.pretrained_texts) and not job.model.build
        )
        training, steps = self._feed("train", plan.batch_size, order, settings.steps_per_epoch)
        validation, validation_steps = self._validation()
        if job.has_horizon and validation is not None and not (job.model.build or state.best_weights):
            # A forecaster starts as a good model, which no epoch need improve on.
            validated = twin.evaluate(validation, steps=validation_steps, verbose=0, return_dict=True)
            keep_best.start_with(twin.get_weights(), validated)
        elif validation is not None and validation_steps is None:
            # A step that makes the metrics' variables is traced twice, and this one is much quicker to trace.
            twin.evaluate(validation.take(1), verbose=0)
        with Progress(prints=logs is not None) as progress:
            twin.fit(
                training,
                validation_data=validation,
                initial_epoch=plan.epochs if state.has_stopped else state.epochs,
                epochs=plan.epochs,
                steps_per_epoch=steps,
                validation_steps=validation_steps,
                callbacks=[*averaging, *judges, *writers, progress, *own_callbacks, *watchers, keeper],
                shuffle=False,
                verbose=0,
            )
        self._updated_model()
        return Fitted(plan.batch_size, state.best_epochs, state.history, self._devices.replicas, self._devices.name)

    def _fit_frozen(self) -> None:
        twin, order = self._compiled(None, 1, tunes_encoders=False), Order(True, self._job.train.seed, self._job)
        training, steps = self._feed("train", self._plan.batch_size, order, self._plan.frozen_steps)
        with Progress("Encoder frozen", prints=False) as progress:
            twin.fit(training, steps_per_epoch=steps, callbacks=[progress], shuffle=False, verbose=0)
        set_tuned(self._trained, True)

    def _compiled(self, rate: float | None, steps_per_execution: int, tunes_encoders: bool = True) -> keras.Model:
        """A twin of the trained model, which shares its weights."""
        trained, keys = self._trained, self._keys
        set_tuned(trained, tunes_encoders)
        with self._devices.strategy.scope():
            twin = functional(trained.input, {keys[name]: output for name, output in trained.output.items()})
            if (plan := self._plan).anneals:
                peak = self._job.train.learning_rate or rate or DEFAULT_LEARNING_RATE
                optimizer = TwoRates(
                    twin, RiseAndFall(peak, plan.steps * plan.epochs), max(DEFAULT_LEARNING_RATE / peak, 1)
                )
            else:
                optimizer = make_optimizer(self._job, rate)
            smoothing = _FINE_TUNING_SMOOTHING * plan.anneals
            compile_model(
                twin, self._prepared, self._job, keys, optimizer, smoothing, steps_per_execution=steps_per_execution
            )
            # Keras would make these while it traces a step, which is slow, and then trace the step again.
            twin.optimizer.build(twin.trainable_variables)
        if self._devices.replicas > 1:
            self._devices.adapt(twin, next(iter(batches(self._prepared, "train", 2, self._finish))))
        return twin

    def _updated_model(self) -> keras.Model:
        if self._trained is not self._model:
            self._model.set_weights(self._trained.get_weights())
        return self._model

    def _finish(self, stored: dict[str, Tensor]) -> tuple[dict[str, Tensor], ...]:
        inputs, labels, weights = training_batch(self._prepared, self._job.heads, stored)
        for name in (name for name, head in self._job.heads.items() if getattr(head, "divides_errors", False)):
            labels[name] = with_error_units(labels[name], self._prepared.pasts[name].error_units(stored))
        by_key = ({self._keys[name]: value for name, value in values.items()} for values in (labels, weights))
        return {name: inputs[name] for name in self._model.input}, *by_key

    def _feed(self, split: str, size: int, order: Order, steps: int | None) -> tuple[Any, int | None]:
        """The batches, and how many make an epoch where they never end."""
        prepared, replicas = self._prepared, self._devices.replicas
        if replicas == 1:
            once = batches(prepared, split, size, self._finish, order)
            return once.repeat() if steps else once, steps
        dealt = self._devices.deal(
            lambda share: batches(prepared, split, size // replicas, self._finish, order, share=share)
        )
        return dealt, steps or math.ceil(prepared.examples(split) / size)

    def _validation(self) -> tuple[Any, int | None]:
        if not self._prepared.validates:
            return None, None
        size = self._plan.batch_size
        if self._devices.replicas == 1:  # on several, the last batch is filled up with rows that were seen already
            size = max(size, rows_within(self._prepared, "train", _VALIDATION_BATCH))
        return self._feed("validation", size, Order(), None)


def _steps_per_execution(job: Job, steps: int, devices: Devices) -> int:
    """Several steps in one call save much of a small model's time, but a user's callback may count on each step."""
    if job.train.callbacks or devices.replicas > 1 or job.pretrained:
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
