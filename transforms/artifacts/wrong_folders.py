"""What to tell somebody who has given a command a folder that lacks what it needs."""

import os
import re

from fullpass_common.errors import suggestion
from fullpass_common.files import storage

_INSIDE_A_RUN = re.compile(r"(.*)/(?:data|model|export|tune)(?:/[^/]+){0,2}")
_DATA, _MODEL, _EXPORT = "data/manifest.json", "model/training.json", "assets.extra/export.json"


def is_export(folder: str) -> bool:
    return storage.exists(f"{folder}/{_EXPORT}")


def run_around(folder: str) -> str | None:
    """The --out or --job-dir of which this is one of the subfolders."""
    found = _INSIDE_A_RUN.fullmatch(folder)
    return found[1] if found and _is_run(found[1]) else None


def advice(folder: str) -> str:
    """For a folder without prepared data, a model or an export, whichever was looked for."""
    name, (parent, own) = storage.shown(folder), os.path.split(folder)
    if storage.exists(f"{folder}/{_DATA}"):
        return f"Run `fullpass train {name}` first"
    if own.isdecimal() and (numbers := _numbers_in(parent)) and int(own) not in numbers:
        return f"Give the number of one that exists. The newest is {storage.shown(f'{parent}/{max(numbers)}')}"
    if run := run_around(folder):
        return f"Give the whole run's folder, {storage.shown(run)}"
    if is_export(folder):
        cure = "Give the folder of the run that made it"
        return f"It is an export, which is enough for `predict`, `serve`, and `evaluate` with an INPUT. {cure}"
    if _is_run(folder):
        return "It is a --job-dir, or its data/ has been removed. Give the folder that the data was prepared in"
    if os.path.isfile(folder):
        return "It is a file. Give the folder that was --out to `fullpass prepare` or `fullpass run`"
    start = f"`fullpass prepare JOB --out {name}` and `fullpass train {name}`"
    if storage.is_url(folder):
        return f"Check the URL, or begin with {start}"
    if not os.path.exists(folder):
        return f"There is no such folder.{suggestion(own, _results_in(parent))} Check the path, or begin with {start}"
    if inside := _results_in(folder):
        return f"Give the folder of one run or export, such as {storage.shown(f'{folder}/{inside[-1]}')}"
    return f"Begin with {start}"


def _is_run(folder: str) -> bool:
    return any(storage.exists(f"{folder}/{name}") for name in (_DATA, _MODEL))


def _numbers_in(folder: str) -> list[int]:
    return [int(name) for name in _results_in(folder) if name.isdecimal()]


def _results_in(folder: str) -> list[str]:
    names = storage.names_in(folder) if os.access(folder, os.R_OK) else []
    return [name for name in names if _is_run(f"{folder}/{name}") or is_export(f"{folder}/{name}")]
