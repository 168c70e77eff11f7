"""The running average of a model's weights, which generalizes better than the weights of any one step."""

from typing import Any

import keras

from trainer.fit.checkpoints import State

_STEPS_APART = 16
_RECENCY = 4
"""A step counts by this power of its number, so the average forgets the start however short the training is."""


class Averaging(keras.callbacks.Callback):
    """Validation sees the average, and training goes on from its own weights.

    Keras's `use_ema` works at every step, at one fixed rate, and leaves out batch normalization's statistics.
    """

    def __init__(self, state: State) -> None:
        super().__init__()
        self._state = state
        self._own: list[Any] = []

    def average(self) -> list[Any]:
        self._add_weights()
        return list(self._state.averages)

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        if self._steps >= self._state.averaged_steps + _STEPS_APART:
            self._add_weights()

    def on_test_begin(self, logs: dict[str, float] | None = None) -> None:
        self._own = self._add_weights()
        self.model.set_weights(self._state.averages)

    def on_test_end(self, logs: dict[str, float] | None = None) -> None:
        self.model.set_weights(self._own)

    @property
    def _steps(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _add_weights(self) -> list[Any]:
        state, weights, steps = self._state, self.model.get_weights(), self._steps
        share = 1 - (state.averaged_steps / steps) ** (_RECENCY + 1)
        state.averages = [
            old + share * (new - old) for old, new in zip(state.averages or weights, weights, strict=True)
        ]
        state.averaged_steps = steps
        return weights
