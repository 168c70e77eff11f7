"""What a training leaves as it goes: its best weights, and all that is needed to go on after a kill."""

import dataclasses
import io
import json
import math
import zipfile
from typing import Any

import keras
import numpy as np

from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.fit.devices import Devices
from trainer.folders import BEST_WEIGHTS, RESUME
from transforms.artifacts.prepared import Prepared
from transforms.job.definition import Job
from transforms.user_code.digests import digest


@dataclasses.dataclass
class State:
    """Of a training, at the end of an epoch."""

    epochs: int = 0
    has_stopped: bool = False
    stale: int = 0
    """Epochs since the loss last fell."""
    best_epochs: dict[str, int] = dataclasses.field(default_factory=dict)
    """By head."""
    best_logs: dict[str, float] = dataclasses.field(default_factory=dict)
    """With each head's loss from its best epoch."""
    best_loss: float = math.inf
    history: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)
    best_weights: list[Any] = dataclasses.field(default_factory=list)
    averages: list[Any] = dataclasses.field(default_factory=list)
    """Of the weights, up to step `averaged_steps`."""
    averaged_steps: int = 0


_ARRAYS = ("best_weights", "averages")


class _WeightsInMemory(io.BytesIO):
    """HDF5 crashes the process when a write to the disk fails. Keras wants a name, and hands this on to h5py."""

    def __str__(self) -> str:
        return BEST_WEIGHTS


def training_digest(prepared: Prepared, job: Job, start_from: str | None = None) -> str | None:
    """Of all that a training's course depends on, other than where it ends."""
    inputs = [[getattr(each, key) for key in sorted(each.set_in_training)] for each in job.features.values()]
    heads = {name: dict(head) | {"threshold": None} for name, head in job.heads.items()}
    model, settings = (
        [heads, job.model, start_from, keras.__version__],
        job.train.model_copy(update={"epochs": None}),
    )
    return digest([prepared.manifest["id"], inputs, settings, *model])


class Checkpoints:
    def __init__(self, folder: str, prepared: Prepared, job: Job, start_from: str | None) -> None:
        self._folder, self._path = folder, f"{folder}/{RESUME}"
        self._training = training_digest(prepared, job, start_from)

    def save_best(self, model: keras.Model) -> None:
        model.save_weights(weights := _WeightsInMemory())
        storage.write_bytes(f"{storage.make_folder(self._folder)}/{weights}", weights.getvalue(), synced=True)

    def save(self, state: State, model: keras.Model) -> None:
        if self._training is None:
            return
        arrays = {f"now_{index}": variable.numpy() for index, variable in enumerate(_variables(model))}
        arrays |= {f"{kind}_{index}": each for kind in _ARRAYS for index, each in enumerate(getattr(state, kind))}
        facts = json.dumps({"training": self._training, "state": vars(state) | dict.fromkeys(_ARRAYS)})
        storage.make_folder(self._folder)
        with storage.create(self._path, synced=True) as file:
            np.savez(file, facts=facts, **arrays)

    def resume(self, model: keras.Model, devices: Devices, epochs: int) -> State:
        """Bring a compiled model to where this training was cut short, if it was, and had at most these epochs."""
        state, values = self._load(epochs)
        if not devices.all_have(state.epochs):
            log.warning(plain(f"not all workers see {storage.shown(self._path)}, so training starts anew"))
            return State()
        if not state.epochs:
            return state
        with devices.strategy.scope():
            if [tuple(variable.shape) for variable in _variables(model)] != [value.shape for value in values]:
                log.warning(plain(f"{storage.shown(self._path)} is of another model, so training starts anew"))
                return State()
            for variable, value in zip(_variables(model), values, strict=True):
                variable.assign(value)
        log.warning(plain(f"resuming after epoch {state.epochs}; to start anew, remove {storage.shown(self._path)}"))
        return state

    def forget(self) -> None:
        storage.remove_file(self._path)

    def _load(self, epochs: int) -> tuple[State, list[np.ndarray]]:
        if not storage.exists(self._path):
            return State(), []
        try:
            with LocalCopy(self._path) as path, np.load(path, allow_pickle=False) as arrays:
                facts = json.loads(str(arrays["facts"]))
                if facts["training"] == self._training and facts["state"]["epochs"] <= epochs:
                    now, *kept = ([arrays[n] for n in arrays if n.startswith(kind)] for kind in ("now", *_ARRAYS))
                    return State(**facts["state"] | dict(zip(_ARRAYS, kept, strict=True))), now
                cause = "is of a training with other data or settings"
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
            cause = "is damaged"
        log.warning(plain(f"{storage.shown(self._path)} {cause}, so training starts anew"))
        return State(), []


def _variables(model: keras.Model) -> list[Any]:
    """With the learning rate, and the state of dropout's random numbers."""
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]
