"""The model folder: `model.keras`, its metrics, and the job that it was trained by."""

import dataclasses
import functools
import os
import warnings

import keras

import trainer.layers  # noqa: F401  (registers the layers that a saved model names)
from trainer.evaluation import Metrics
from trainer.fitting import Fitted
from trainer.model import build_model
from trainer.objectives import compile_model
from transforms import storage
from transforms.errors import DataError
from transforms.job import Job
from transforms.job_file import load_job, store_job
from transforms.local_copies import LocalCopy, written_locally
from transforms.prepared import FORMAT_VERSION, Prepared, manifest_path, read_versioned


def save_model(model: keras.Model, prepared: Prepared, job: Job, fitted: Fitted, metrics: Metrics, folder: str) -> None:
    for layer in model.layers if job.model.build else ():
        _allow_saving(layer)
    with written_locally(f"{folder}/model.keras") as path, warnings.catch_warnings(action="ignore"):
        model.save(path)
        store_job(job, folder)
    source = {"format_version": FORMAT_VERSION, "data": prepared.out, "data_id": prepared.manifest["id"]}
    storage.write_json(f"{folder}/training.json", source | dataclasses.asdict(fitted))
    storage.write_json(f"{folder}/metrics.json", metrics)


def _allow_saving(layer: keras.Layer) -> None:
    """The user's own layers need no config, since `load_model` builds them anew."""
    try:
        keras.saving.serialize_keras_object(layer)
    except (NotImplementedError, TypeError):
        layer.get_config = functools.partial(dict, name=layer.name)


def load_model(out: str | os.PathLike[str]) -> keras.Model:
    """The trained model, compiled with its losses. It takes and gives dicts by name, as `load_dataset` does."""
    out = storage.absolute(out)
    folder, name = f"{out}/model", storage.shown(out)
    if not storage.exists(f"{folder}/training.json"):
        raise DataError(f"{name} holds no trained model. Run `fullpass train {name}` first.")
    training = read_versioned(f"{folder}/training.json")
    prepared = Prepared(out if storage.exists(manifest_path(out)) else training["data"])
    if prepared.manifest["id"] != training["data_id"]:
        cause = "the data was prepared again after this model was trained, so its ids and scales may differ"
        raise DataError(f"{name}: {cause}. Run `fullpass train {name}` again.")
    job = load_job(f"{folder}/job.yaml")
    with LocalCopy(f"{folder}/model.keras") as path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        if job.model.build:
            model = build_model(prepared, job)
            model.load_weights(path)
        else:
            model = keras.saving.load_model(path, compile=False)
    compile_model(model, prepared, job, {name: name for name in job.heads})
    return model
