"""Adds an export to a folder of numbered ones, in one step. This needs no TensorFlow."""

import os
from collections.abc import Callable

from fullpass_common.files import storage
from fullpass_common.files.local_copies import draft_folder
from fullpass_common.files.locks import sole_writer
from fullpass_common.terminal.interruptions import uninterrupted
from transforms.artifacts.exports import export_numbers
from transforms.artifacts.operations import MODEL_FILE


def add_version(out: str, among: str, write: Callable[[str], None]) -> int:
    """`write` is given a local folder to make. Returns the number that this then gets."""
    with sole_writer(parent := f"{out}/{among}") as confirm:
        storage.remove_partial(parent)
        with draft_folder(parent) as local:
            write(draft := f"{local}/export")
            confirm()
            number = max(export_numbers(out, among), default=0) + 1
            _put_in_place(draft, f"{parent}/{number}")
    return number


def _put_in_place(draft: str, folder: str) -> None:
    """A store cannot rename a folder, and TensorFlow Serving takes any number that it lists for a version.

    So the upload goes under another name, and the store itself copies it from there, with the graph last.
    """
    if not storage.is_url(folder):
        storage.move(draft, folder)
        return
    names, uploaded = storage.files_below(draft), storage.partial_in(os.path.dirname(folder))
    storage.remove_folder(folder)
    try:
        storage.copy_folder(draft, uploaded, names)
        with uninterrupted():
            storage.for_each(
                lambda name: storage.move(f"{uploaded}/{name}", f"{folder}/{name}"), {*names} - {MODEL_FILE}
            )
            storage.move(f"{uploaded}/{MODEL_FILE}", f"{folder}/{MODEL_FILE}")
    finally:
        storage.remove_folder(uploaded)
        if not storage.exists(f"{folder}/{MODEL_FILE}"):
            storage.remove_folder(folder)
