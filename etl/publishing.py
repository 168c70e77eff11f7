"""Makes a run's files the prepared data of a folder, in one step.

Each run writes into a folder of its own under `data/`, and then replaces the manifest. Until then the earlier
result stays whole, and no folder ever has to be renamed.
"""

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Iterator

from transforms import storage
from transforms.errors import DataError
from transforms.locks import sole_writer
from transforms.prepared import Manifest, manifest_path, read_versioned

_RUN_FOLDER = re.compile(r"run-[0-9a-f]{16}")


@contextlib.contextmanager
def new_run(out: str) -> Iterator[tuple[str, Callable[[Manifest], None]]]:
    """A folder for this run, and the function that publishes it. Only the run that the manifest names is kept."""
    data = f"{out}/data"
    created = [folder for folder in (data, out) if not storage.is_url(folder) and not os.path.exists(folder)]
    with sole_writer(data) as confirm:
        _remove_unpublished(out)
        run = storage.make_folder(f"{data}/run-{uuid.uuid4().hex[:16]}")

        def publish(manifest: Manifest) -> None:
            storage.remove_partial(run)
            confirm()
            storage.write_json(manifest_path(out), manifest)

        try:
            yield run, publish
        finally:
            confirm()
            _remove_unpublished(out)
            for folder in created:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def _remove_unpublished(out: str) -> None:
    current = None
    if storage.exists(manifest_path(out)):
        try:
            current = read_versioned(manifest_path(out)).get("id")
        except DataError as error:
            raise DataError(f"{error}\nIt is left as it is. Remove it, or choose another folder.") from None
    for name in storage.names_in(f"{out}/data"):
        if _RUN_FOLDER.fullmatch(name) and name != current:
            storage.remove_folder(f"{out}/data/{name}")
