"""The export folder, where `trainer` and the commands that predict meet."""

import functools
import importlib.util
import math
import os
import shlex
from typing import Any

from fullpass_common.errors import DataError, JobError, StoreError, first_line
from fullpass_common.files import storage
from transforms.artifacts.operations import MODEL_FILE
from transforms.artifacts.packing import unpacked_layout
from transforms.artifacts.prepared import Manifest, Transform, read_versioned
from transforms.artifacts.saved_models import LoadedModel, shared_model
from transforms.artifacts.wrong_folders import advice
from transforms.heads.base import Head
from transforms.job.definition import Job
from transforms.job.job_file import load_job

NOTES_FOLDER = "assets.extra"
"""Where a SavedModel keeps files that TensorFlow does not read: here the job and `export.json`."""

PUBLISHED, HELD_BACK = "export", "model/held_back"
"""The two folders of numbered exports. No server looks into the second."""

WITH_EMBEDDING = "serving_embeddings"
"""The signature that also gives the default model's last shared layer."""

_OUTPUT_VALUES = 2**22
_USUAL_STEPS = 512
_DECODER_WIDTH = 32
"""A network holds about this many values for each pixel or word that it answers."""


def examples_to_answer(manifest: Manifest, most: int) -> int:
    """A batch size of at most this, whose predictions stay small in memory however many classes there are.

    The manifest is that of prepared data or of an export. With windows, an example is a whole window.
    """
    layout, width = unpacked_layout(manifest["records"]), 0
    for name, stats in manifest["heads"].items():
        axes = [*layout[f"status/{name}"]["shape"], *stats.get("shape", ())[:-1]]
        is_decoded = bool(axes) and "window" not in manifest
        width += math.prod(size or _USUAL_STEPS for size in axes) * max(stats["size"], _DECODER_WIDTH * is_decoded)
    return max(min(_OUTPUT_VALUES // max(width, 1), most), 1)


def publishing_command(out: str) -> str:
    """For a model that is held back."""
    return shlex.join(["fullpass", "export", storage.shown(out)])


def export_numbers(out: str, among: str = PUBLISHED) -> list[int]:
    """A store gets an export file by file, and `MODEL_FILE` last."""
    names = [name for name in storage.names_in(f"{out}/{among}") if name.isascii() and name.isdigit()]
    whole = (name for name in names if not storage.is_url(out) or storage.exists(f"{out}/{among}/{name}/{MODEL_FILE}"))
    return sorted(map(int, whole))


def last_training(out: str) -> dict[str, Any]:
    """What `train` has recorded, if anything."""
    return read_versioned(path) if storage.exists(path := f"{out}/model/training.json") else {}


def export_of(out: str, training: dict[str, Any]) -> str:
    held_back = training.get("held_back")
    return f"{out}/{HELD_BACK}/{held_back}" if held_back else f"{out}/{PUBLISHED}/{training['export']}"


class Export(Transform):
    """The newest export of a run's folder, or an export itself."""

    def __init__(self, folder: str | os.PathLike[str], with_embedding: bool = False) -> None:
        folder = storage.absolute(folder)
        numbers = export_numbers(folder)
        self.folder = f"{folder}/{PUBLISHED}/{numbers[-1]}" if numbers else folder
        path = f"{self.folder}/{NOTES_FOLDER}/export.json"
        if not storage.exists(path):
            raise DataError(f"{storage.shown(folder)} holds no export. {advice(folder)}.")
        self.manifest, self.with_embedding = read_versioned(path), with_embedding
        if with_embedding and not (embedding := self.manifest["model"].get("embedding")):
            cause = f"--embeddings: {storage.shown(self.folder)} has none"
            cure = "Train the default model anew, with a head that has no horizon; or give `trainer.export` outputs="
            raise JobError(f"{cause}. {cure}.")
        self.manifest["outputs"] += [embedding] if with_embedding else []

    @property
    def heads(self) -> list[Head]:
        """Those that its model answers."""
        return [self.job.heads[name] for name in self.manifest["model"]["heads"]]

    @property
    def signature(self) -> str:
        return WITH_EMBEDDING if self.with_embedding else "serving_default"

    @property
    def graph(self) -> str:
        return self.folder

    @functools.cached_property
    def job(self) -> Job:
        return load_job(f"{self.folder}/{NOTES_FOLDER}/job.yaml")

    def _file_beside(self, name: str) -> str:
        return f"{self.folder}/{NOTES_FOLDER}/{name}"


def load_export(export: Export) -> LoadedModel:
    for module in export.manifest.get("needs", ()):
        if not importlib.util.find_spec(module):
            cure = f"Install it: pip install {module.replace('_', '-')}"
            raise DataError(f"{storage.shown(export.folder)} has operations of {module}. {cure}.")
    try:
        return shared_model(export.folder)
    except StoreError:
        raise
    except Exception as error:  # of many kinds, depending on which of its files is damaged
        cause = f"{storage.shown(export.folder)} cannot be loaded: {first_line(error)}"
        raise DataError(f"{cause}. Copy it again, or run `fullpass train` again.") from error
