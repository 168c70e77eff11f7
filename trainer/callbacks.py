"""What happens between epochs: progress, early stopping, checkpoints and the learning rate."""

import contextlib
import math
import tempfile
from collections.abc import Callable
from typing import Any

import keras

from transforms import storage
from transforms.errors import DataError
from transforms.progress import log, progress_bar

_MIN_GAIN = 1e-4


class KeepBest(keras.callbacks.Callback):
    """Checkpoints the best weights so far, stops when they stay the best for too long, and ends with them."""

    def __init__(self, checkpoint: Callable[[], None], patience: int | None, decays: bool) -> None:
        super().__init__()
        self.best_epoch = 0
        self._checkpoint, self._patience, self._decays = checkpoint, patience, decays
        self._best_loss = math.inf
        self._best_weights: list[Any] | None = None
        self._stale = 0

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        loss = logs.get("val_loss", logs["loss"])
        if not math.isfinite(logs["loss"]):
            cure = "Lower train.learning_rate, and check any `scale: none` and any loss of your own"
            if self._best_weights is None:
                raise DataError(f"the loss became {logs['loss']} in epoch {epoch + 1}. {cure}.")
            log.warning(f"the loss became {logs['loss']} in epoch {epoch + 1}, so training stopped. {cure}.")
            self.model.stop_training = True
            return
        self._stale = 0 if loss < self._best_loss - _MIN_GAIN * abs(loss) else self._stale + 1
        if loss < self._best_loss or "val_loss" not in logs:
            self._best_loss, self.best_epoch = min(loss, self._best_loss), epoch + 1
            self._best_weights = self.model.get_weights()
            self._checkpoint()
        if self._decays and self._stale and self._stale % 2 == 0:
            self.model.optimizer.learning_rate = self.model.optimizer.learning_rate / 2
        if self._patience is not None and self._stale >= max(self._patience, 1):
            self.model.stop_training = True

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        if self._best_weights is not None:
            self.model.set_weights(self._best_weights)


class TensorBoardLogs(keras.callbacks.TensorBoard):
    """For an object store, they are written here and copied there after each epoch."""

    def __init__(self, folder: str) -> None:
        self._target = folder
        self._local = tempfile.TemporaryDirectory(prefix="fullpass-") if storage.is_url(folder) else None
        super().__init__(self._local.name if self._local else folder, write_graph=False)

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
    """A bar for each epoch on a terminal, and a line for each in the verbose log."""

    def __init__(self) -> None:
        keras.callbacks.Callback.__init__(self)
        contextlib.ExitStack.__init__(self)
        self._bar: Any = None

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self._bar = self.enter_context(progress_bar("Training", self.params["steps"], " steps"))

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        self._bar.set_description(f"Epoch {epoch + 1} of at most {self.params['epochs']}", refresh=False)
        self._bar.update(-self._bar.n)

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        self._bar.update(min(batch + 1, self.params["steps"]) - self._bar.n)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        losses = ", ".join(f"{name} {logs[name]:.4g}" for name in ("loss", "val_loss") if name in logs)
        self._bar.set_postfix_str(losses, refresh=False)
        log.debug(f"Epoch {epoch + 1}: {losses}")
