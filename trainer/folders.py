"""Refuses to write model/, export/ or tune/ where that would replace a file of the user's.

These are common names, so a file counts as ours by its content. This needs no TensorFlow, and can run before any work.
"""

import json
import os
import zipfile
from collections.abc import Callable
from typing import IO

import yaml

from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms.artifacts.exports import NOTES_FOLDER, export_numbers

MODEL_FILES = ("model.keras", "job.yaml", "metrics.json", "training.json")
NEXT = ".next-"
"""Begins the names of a training's files until all are written. With the last of them there, they are the model."""
BEST_WEIGHTS, RESUME = "best.weights.h5", "resume.npz"
MODEL_NAME_PREFIX = "fullpass_of_"

_EXPORT_PARTS = {"assets", NOTES_FOLDER, "fingerprint.pb", "variables"}


def current_path(folder: str, name: str) -> str:
    """Where one of the `MODEL_FILES` is, also after a kill between their renames."""
    is_waiting = all(storage.exists(f"{folder}/{NEXT}{each}") for each in (MODEL_FILES[-1], name))
    return f"{folder}/{NEXT * is_waiting}{name}"


def check_training_folders(out: str) -> None:
    folder, cure = f"{out}/model", "Move it, or give another --out or --job-dir"
    _require_folders([folder, *(f"{folder}/{name}" for name in ("checkpoints", "logs", "code", "held_back"))], cure)
    readers = {"model.keras": _is_our_model, "training.json": _is_our_record}
    files = _origins({current_path(folder, name): readers.get(name) for name in MODEL_FILES})
    checkpoints = _origins(
        {f"{folder}/checkpoints/{BEST_WEIGHTS}": _is_our_weights, f"{folder}/checkpoints/{RESUME}": _is_our_state}
    )
    _require_ours(files, cure)
    _require_ours(files | checkpoints, cure)
    check_export_folder(out)


def check_export_folder(out: str) -> None:
    """On a store, what a killed run has left of the next version is removed first."""
    cure = "Move it, or export to another folder"
    _require_folders([f"{out}/export"], cure)
    folder = f"{out}/export/{max(export_numbers(out), default=0) + 1}"
    _require_ours({f"{folder}/{name}": name in _EXPORT_PARTS for name in storage.names_in(folder)}, cure)


def check_tuning_folder(out: str) -> None:
    folder, cure = f"{out}/tune", "Move it, or prepare the data in another folder"
    _require_folders([folder, f"{folder}/code"], cure)
    trials = _origins({f"{folder}/trials.json": _is_our_record})
    # A search that ended in its first trial has left nothing but the job that it started from.
    reader = None if any(trials.values()) else _is_stored_job
    _require_ours(trials | _origins({f"{folder}/{name}": reader for name in ("start.yaml", "best.yaml")}), cure)


def _origins(readers: dict[str, Callable[[IO[bytes]], bool] | None]) -> dict[str, bool | None]:
    """For each file that exists, whether it is ours. None where its content does not tell, as when it is damaged."""
    found: dict[str, bool | None] = dict.fromkeys(filter(storage.exists, readers))
    for path in found:
        if is_ours := readers[path]:
            try:
                with storage.open_file(path) as file:
                    found[path] = is_ours(file)
            except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, yaml.YAMLError):
                pass
    return found


def _require_ours(origins: dict[str, bool | None], cure: str) -> None:
    """A file that tells nothing is taken for ours only beside one that is."""
    for path, is_ours in origins.items():
        if not (any(origins.values()) if is_ours is None else is_ours):
            raise DataError(f"{storage.shown(path)} was not written by fullpass, and would be replaced. {cure}.")


def _require_folders(paths: list[str], cure: str) -> None:
    for path in paths:
        if os.path.lexists(path) and not os.path.isdir(path):
            raise DataError(f"{storage.shown(path)} is a file, where fullpass needs a folder. {cure}.")


def _is_our_record(file: IO[bytes]) -> bool:
    content = json.load(file)
    return isinstance(content, dict) and {"format_version", "data_id"} <= content.keys()


def _is_our_model(file: IO[bytes]) -> bool:
    """One that the user has loaded and trained further keeps our name, but is compiled."""
    described = json.loads(zipfile.ZipFile(file).read("config.json"))
    return described["config"]["name"].startswith(MODEL_NAME_PREFIX) and not described.get("compile_config")


def _is_our_weights(file: IO[bytes]) -> bool:
    import h5py

    with h5py.File(file) as weights:
        name = str(weights.get("vars", weights).attrs.get("name"))
        return name.startswith(MODEL_NAME_PREFIX) and "optimizer" not in weights


def _is_our_state(file: IO[bytes]) -> bool:
    return {"facts.npy", "now_0.npy"} <= set(zipfile.ZipFile(file).namelist())


def _is_stored_job(file: IO[bytes]) -> bool:
    """Whether it has no comment and no short form, as `store_job` writes it."""
    job = yaml.safe_load(text := file.read().decode())
    is_resolved = all(isinstance(job["features"][name], dict) for name in job["features"])
    return is_resolved and text in (yaml.safe_dump(job, sort_keys=False, allow_unicode=each) for each in (True, False))
