"""What a training leaves as it goes: its best weights, and all that is needed to go on after a kill."""

import dataclasses
import io
import json
import math
import zipfile
from typing import Any

import keras
import numpy as np

from trainer.devices import Devices
from transforms import storage
from transforms.console import plain
from transforms.digests import digest
from transforms.job import Job
from transforms.local_copies import LocalCopy
from transforms.prepared import Prepared
from transforms.progress import log


@dataclasses.dataclass
class State:
    """Of a training, at the end of an epoch."""

    epochs: int = 0
    has_stopped: bool = False
    stale: int = 0
    """Epochs since the loss last fell."""
    best_epoch: int = 0
    best_loss: float = math.inf
    history: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)
    best_weights: list[Any] = dataclasses.field(default_factory=list)


class _WeightsInMemory(io.BytesIO):
    """HDF5 crashes the process when a write to the disk fails. Keras wants a name, and hands this on to h5py."""

    def __str__(self) -> str:
        return "best.weights.h5"


class Checkpoints:
    def __init__(self, folder: str, prepared: Prepared, job: Job, start_from: str | None) -> None:
        self._folder, self._path = folder, f"{folder}/resume.npz"
        settings = job.train.model_copy(update={"epochs": None})
        augments = [getattr(feature, "augment", None) for feature in job.features.values()]
        model = [job.heads, job.model, start_from, keras.__version__]
        self._training = digest([prepared.manifest["id"], augments, settings, *model])

    def save_best(self, model: keras.Model) -> None:
        model.save_weights(weights := _WeightsInMemory())
        storage.write_bytes(f"{storage.make_folder(self._folder)}/{weights}", weights.getvalue())

    def save(self, state: State, model: keras.Model) -> None:
        if self._training is None:
            return
        arrays = {f"now_{index}": variable.numpy() for index, variable in enumerate(_variables(model))}
        arrays |= {f"best_{index}": weights for index, weights in enumerate(state.best_weights)}
        facts = json.dumps({"training": self._training, "state": vars(state) | {"best_weights": []}})
        storage.make_folder(self._folder)
        with storage.create(self._path) as file:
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
            model.optimizer.build(model.trainable_variables)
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
                    now, best = ([arrays[n] for n in arrays if n.startswith(kind)] for kind in ("now_", "best_"))
                    return State(**facts["state"] | {"best_weights": best}), now
                cause = "is of a training with other data or settings"
        except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
            cause = "is damaged"
        log.warning(plain(f"{storage.shown(self._path)} {cause}, so training starts anew"))
        return State(), []


def _variables(model: keras.Model) -> list[Any]:
    """With the learning rate, and the state of dropout's random numbers."""
    return [*model.trainable_variables, *model.non_trainable_variables, *model.optimizer.variables]
