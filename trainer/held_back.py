"""An export that the gate has not let through: how it is published after all, and when it is removed."""

import contextlib
import functools
from typing import Any

from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.files.locks import sole_writer
from trainer.exporting.versions import add_version
from trainer.folders import check_export_folder
from transforms.artifacts.exports import (
    HELD_BACK,
    PUBLISHED,
    Export,
    export_numbers,
    export_of,
    last_training,
    publishing_command,
)
from transforms.artifacts.wrong_folders import is_export


def worse_than(out: str, outcome: dict[str, Any]) -> str:
    return f"clearly worse than {storage.shown(out)}/{PUBLISHED}/{outcome['against']}, which stays in use"


def held_back_note(out: str, training: dict[str, Any]) -> str:
    cause = f"it is {worse_than(out, training['gate'])}"
    return f"the new model is saved, but held back: {cause}. To publish it anyway, run `{publishing_command(out)}`"


def publish_held_back(out: str) -> str | None:
    """Returns its new folder, or None where nothing is held back."""
    if not last_training(out).get("held_back"):
        return None
    check_export_folder(out)
    with sole_writer(f"{out}/model"):
        training = last_training(out)
        write = functools.partial(storage.copy_folder, Export(export_of(out, training)).folder)
        training |= {"export": add_version(out, PUBLISHED, write), "held_back": None}
        storage.write_json(f"{out}/model/training.json", training)
        remove_outdated(out)
    return export_of(out, training)


def remove_outdated(out: str) -> None:
    """All but that of the last training."""
    with contextlib.suppress(DataError):  # a damaged record names none, and the next training replaces it
        for number in set(export_numbers(out, HELD_BACK)) - {last_training(out).get("held_back")}:
            if is_export(folder := f"{out}/{HELD_BACK}/{number}"):
                storage.remove_folder(folder)
    storage.remove_partial(f"{out}/{HELD_BACK}")
    storage.remove_if_empty(f"{out}/{HELD_BACK}")
