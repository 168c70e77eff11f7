"""What happens between epochs: progress, early stopping, checkpoints and the learning rate."""

import contextlib
import functools
import math
import tempfile
import time
import types
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from fullpass_common.errors import DivergedError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log, progress_bar, tell
from trainer.fit.checkpoints import State

_EVENTS_SUFFIX = ".fullpass"
"""Tells our logs from those that the user's own `fit` has written into the same folder."""


class Patience(keras.callbacks.Callback):
    """Lowers the learning rate when the loss has stopped falling, and at last stops."""

    def __init__(self, state: State, patience: int | None, decays: bool) -> None:
        super().__init__()
        self._state, self._patience, self._decays = state, patience, decays

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        state = self._state
        if not math.isfinite(logs["loss"]):
            cure = "Lower train.learning_rate, and check any `scale: none` and any loss of your own"
            if not state.best_weights:
                raise DivergedError(f"the loss became {logs['loss']} in epoch {epoch + 1}. {cure}.")
            log.warning(f"the loss became {logs['loss']} in epoch {epoch + 1}, so training stopped. {cure}.")
            self.model.stop_training = True
        if self._decays and state.stale and state.stale % 2 == 0:
            self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2
        if self._patience is not None and state.stale >= max(self._patience, 1):
            self.model.stop_training = True


class KeepState(keras.callbacks.Callback):
    """Notes each epoch, and saves what is needed to go on from it, unless that would take a tenth of the time."""

    def __init__(self, state: State, save: Callable[[State, keras.Model], None] | None) -> None:
        super().__init__()
        self._state, self._save, self._not_before = state, save, 0.0

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        state = self._state
        state.epochs, state.has_stopped = epoch + 1, self.model.stop_training
        for name, value in logs.items():
            state.history.setdefault(name, []).append(float(value) if math.isfinite(value) else None)
        is_last = state.has_stopped or state.epochs == self.params["epochs"]
        if self._save and ((start := time.monotonic()) >= self._not_before or is_last):
            self._save(state, self.model)
            self._not_before = start + 10 * (time.monotonic() - start)


class TensorBoardLogs(keras.callbacks.TensorBoard):
    """For an object store, they are written here and copied there after each epoch."""

    def __init__(self, folder: str, is_resumed: bool) -> None:
        for name in () if is_resumed else storage.files_below(folder):
            if name.endswith(_EVENTS_SUFFIX):  # of a training that never ended, or was held back
                storage.remove_file(f"{folder}/{name}")
        self._target = folder
        self._local = tempfile.TemporaryDirectory(prefix="fullpass-") if storage.is_url(folder) else None
        super().__init__(self._local.name if self._local else folder, write_graph=False)

    @property
    def summary(self) -> Any:
        """`tf.summary`, through which Keras makes its writers."""
        writer = functools.partial(tf.summary.create_file_writer, filename_suffix=_EVENTS_SUFFIX)
        return types.SimpleNamespace(**vars(tf.summary) | {"create_file_writer": writer})

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self._local:
            for writer in self._writers.values():
                writer.flush()
            storage.copy_folder(self._local.name, self._target)

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        super().on_train_end(logs)
        if self._local:
            self._local.cleanup()


class Progress(keras.callbacks.Callback, contextlib.ExitStack):
    """A bar for each epoch, and a line for each in IPython, in the verbose log, and if it `prints`, where no bar is."""

    def __init__(self, stage: str | None = None, *, prints: bool) -> None:
        keras.callbacks.Callback.__init__(self)
        contextlib.ExitStack.__init__(self)
        self._bar: Any = None
        self._stage, self._prints = stage, prints

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self._bar = self.enter_context(progress_bar("Training", self.params["steps"], " steps"))

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self._bar.set_description(self._stage or f"Epoch {epoch + 1} of at most {self.params['epochs']}", refresh=False)
        self._bar.update(-self._bar.n)

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        self._bar.update(min(batch + 1, self.params["steps"]) - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        losses = ", ".join(f"{name} {logs[name]:.4g}" for name in ("loss", "val_loss") if name in logs)
        self._bar.set_postfix_str(losses, refresh=False)
        tell(f"{self._stage or f'Epoch {epoch + 1}'}: {losses}", self._prints and self._bar.disable)
