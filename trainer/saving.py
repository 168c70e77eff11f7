"""The model folder: `model.keras`, its metrics, and the job that it was trained by."""

import contextlib
import dataclasses
import functools
import json
import os
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import keras

import trainer.models.layers  # noqa: F401  (registers the layers that a saved model names)
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy, written_locally
from fullpass_common.terminal.interruptions import uninterrupted
from trainer.backend import require_tensorflow_backend
from trainer.fit.fitting import Fitted
from trainer.fit.objectives import compile_model
from trainer.folders import MODEL_FILES, NEXT, current_path
from trainer.held_back import remove_outdated
from trainer.models.building import build_model, require_same_data
from trainer.models.hub import import_keras_hub
from trainer.scoring.evaluation import Metrics
from transforms.artifacts.prepared import FORMAT_VERSION, Prepared, manifest_path, read_versioned
from transforms.artifacts.wrong_folders import advice
from transforms.job.definition import Job
from transforms.job.job_file import load_job, store_job


def clear_model_folder(folder: str) -> None:
    """Finish or undo what a killed training left."""
    storage.remove_partial(folder)
    storage.remove_partial(f"{folder}/checkpoints")
    if storage.exists(f"{folder}/{NEXT}{MODEL_FILES[-1]}"):
        _put_in_place(folder)
    for name in MODEL_FILES:
        storage.remove_file(f"{folder}/{NEXT}{name}")
    remove_outdated(os.path.dirname(folder))


@contextlib.contextmanager
def saving_model(
    model: keras.Model, prepared: Prepared, job: Job, fitted: Fitted, metrics: Metrics, folder: str
) -> Iterator[dict[str, Any]]:
    """The files are written at once, and replace the earlier ones when the block ends without an error.

    The block adds to the training's record which export it has made.
    """
    for layer in model.layers if job.model.build else ():
        _allow_saving(layer)
    source = {"format_version": FORMAT_VERSION, "data": prepared.out, "data_id": prepared.manifest["id"]}
    try:
        with written_locally(f"{folder}/{NEXT}model.keras") as path, warnings.catch_warnings(action="ignore"):
            model.save(path)
            store_job(job, folder, f"{NEXT}job.yaml")
        storage.write_json(f"{folder}/{NEXT}metrics.json", metrics)
        yield source
        storage.write_json(f"{folder}/{NEXT}training.json", source | dataclasses.asdict(fitted))
    finally:
        with uninterrupted():
            clear_model_folder(folder)


def _put_in_place(folder: str) -> None:
    for name in MODEL_FILES:
        if (path := current_path(folder, name)) != f"{folder}/{name}":
            storage.move(path, f"{folder}/{name}")


def _allow_saving(layer: keras.Layer) -> None:
    """The user's own layers need no config, since `load_model` builds them anew."""
    try:
        keras.saving.serialize_keras_object(layer)
    except (NotImplementedError, TypeError):
        layer.get_config = functools.partial(dict, name=layer.name)


def load_model(out: str | os.PathLike[str]) -> keras.Model:
    """The trained model, compiled with its losses. It takes and gives dicts by name, as `load_dataset` does."""
    require_tensorflow_backend("trainer.load_model")
    model, prepared, job = open_model(storage.absolute(out))
    compile_model(model, prepared, job, {name: name for name in job.heads})
    return model


def open_model(out: str, prepared: Prepared | None = None) -> tuple[keras.Model, Prepared, Job]:
    """Uncompiled, with the data that it suits, which is its own unless given, and the job that it was trained by."""
    folder, name = f"{out}/model", storage.shown(out)
    paths = {file: current_path(folder, file) for file in MODEL_FILES}
    if not storage.exists(paths["training.json"]):
        raise DataError(f"{name} holds no trained model. {advice(out)}.")
    training = read_versioned(paths["training.json"])
    prepared = prepared or Prepared(out if storage.exists(manifest_path(out)) else training["data"])
    with LocalCopy(paths["model.keras"]) as path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        require_same_data(_name_in(path, name), prepared, f"{name}/model/model.keras")
        job = load_job(paths["job.yaml"])
        if job.model.build:
            model = build_model(prepared, job)
            model.load_weights(path)
        else:
            for feature in job.pretrained:
                import_keras_hub(feature)
            model = keras.saving.load_model(path, compile=False)
    return model, prepared, job


def _name_in(path: str, out: str) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return json.loads(archive.read("config.json"))["config"]["name"]
    except (OSError, zipfile.BadZipFile, KeyError, ValueError):
        pass
    raise DataError(f"{out}/model/model.keras is missing or damaged. Copy it again, or run `fullpass train {out}`.")
