"""The files of a pretrained model, from the Hugging Face hub or from a folder."""

import importlib.util
import json
import os
from typing import Any

from fullpass_common.errors import FullpassError, JobError, first_line, quoted

_HUB = "hf://"


def require_package(module: str, where: str) -> None:
    """Without importing it, which may take seconds."""
    if importlib.util.find_spec(module) is None:
        package = module.replace("_", "-")
        raise JobError(f"{where} needs the package {package}. Install it: pip install 'fullpass[pretrained]'.")


def place(encoder: str, where: str) -> str:
    return f"{where}: {quoted(encoder, 200)}"


def model_file(encoder: str, name: str, where: str) -> str | None:
    """The local path of one of the model's files. None if the model has no such file."""
    if encoder.startswith(_HUB):
        return _download(encoder, name, where)
    if not os.path.isdir(encoder):
        raise JobError(f"{place(encoder, where)} is not a folder. Give hf://OWNER/MODEL, or the folder of a model.")
    return path if os.path.isfile(path := os.path.join(encoder, name)) else None


def model_json(encoder: str, name: str, where: str) -> Any:
    if (path := model_file(encoder, name, where)) is None:
        return None
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except (OSError, ValueError) as error:
        raise JobError(f"{place(encoder, where)}: its {name} cannot be read: {error}. Download it again.") from error


def _download(encoder: str, name: str, where: str) -> str | None:
    require_package("huggingface_hub", where)
    import huggingface_hub as hub

    model = encoder.removeprefix(_HUB)
    try:
        return hub.hf_hub_download(model, name)
    except hub.errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client passes on those of its HTTP library
        if isinstance(error, hub.errors.LocalEntryNotFoundError):
            # Offline, the cache still knows which files the hub did not have.
            if not isinstance(hub.try_to_load_from_cache(model, name), str | None):
                return None
            # A mirror may answer alike for a missing file and a missing model. Every model has a config.json.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status == 404 and name != "config.json" and _download(encoder, "config.json", where):
                return None
        cause = first_line(error.__cause__ or error)
        cure = "Check its name and the network, or download it elsewhere and give its folder"
        raise FullpassError(f"{place(encoder, where)} cannot be downloaded: {cause}. {cure}.") from error
