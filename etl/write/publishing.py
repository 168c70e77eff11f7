"""Makes a run's files the prepared data of a folder, in one step.

Each run writes into a folder of its own under `data/`, and then replaces the manifest. Until then the earlier
result stays whole, and no folder ever has to be renamed.
"""

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Iterator

from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage
from fullpass_common.files.locks import sole_writer
from transforms.artifacts.own_files import RUN_FOLDER
from transforms.artifacts.prepared import Manifest, manifest_path, read_versioned
from transforms.artifacts.wrong_folders import is_export

_RUN_FOLDER = re.compile(RUN_FOLDER)
_IN_A_RUN = re.compile(
    r"(train|validation|test)-\d+-of-\d+\.tfrecord(\.gz)?|(rejected|listed)-[\d-]+\.jsonl|check\.(arrow|tfrecord)"
    r"|transform_graph|(vocabularies|profile)\.json|summaries|job\.yaml|code|scratch|row_samples\.npz"
)


@contextlib.contextmanager
def new_run(out: str) -> Iterator[tuple[str, Callable[[Manifest], None]]]:
    """A folder for this run, and the function that publishes it. Only the run that the manifest names is kept."""
    if is_export(out):
        raise JobError(f"--out {storage.shown(out)} is an export. Choose another folder.")
    data = f"{out}/data"
    created = [folder for folder in (data, out) if not storage.is_url(folder) and not os.path.exists(folder)]
    with sole_writer(data) as confirm:
        remove_unpublished(out)
        run = storage.make_folder(f"{data}/run-{uuid.uuid4().hex[:16]}")

        def publish(manifest: Manifest) -> None:
            storage.remove_partial(run)
            storage.sync(run)
            confirm()
            storage.write_json(manifest_path(out), manifest)

        try:
            yield run, publish
        finally:
            confirm()
            remove_unpublished(out)
            for folder in created:
                storage.remove_if_empty(folder)


def remove_unpublished(out: str) -> None:
    """Call it only while no other run can be writing. A file that somebody has put into a run's folder stays."""
    current = None
    if storage.exists(path := manifest_path(out)):
        try:
            current = str(read_versioned(path).get("id"))
            if not _RUN_FOLDER.fullmatch(current):
                raise DataError(f"{storage.shown(path)} was not written by fullpass.")
        except DataError as error:
            raise DataError(f"{error}\nIt is left as it is. Remove it, or choose another folder.") from None
    storage.remove_partial(f"{out}/data")
    for run in filter(_RUN_FOLDER.fullmatch, storage.names_in(f"{out}/data")):
        if run != current:
            folder = f"{out}/data/{run}"
            ours = [name for name in storage.names_in(folder) if _IN_A_RUN.fullmatch(name) or storage.is_partial(name)]
            storage.for_each(storage.remove, [f"{folder}/{name}" for name in ours])
            storage.remove_if_empty(folder)
