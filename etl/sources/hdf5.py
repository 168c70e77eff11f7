"""HDF5, read in ranges of rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

from etl import streams
from etl.sources.arrays import ArrayReader
from transforms import storage


class Hdf5Reader(ArrayReader):
    extensions = (".h5", ".hdf5", ".hdf", ".he5", ".mat")

    @contextlib.contextmanager
    def open_arrays(self) -> Iterator[dict[str, Any]]:
        import h5py

        path, compression = self.file.path, streams.compression_of(self.file.path)
        with contextlib.ExitStack() as stack:
            is_plain = not compression and not storage.is_url(path)
            source = path if is_plain else stack.enter_context(streams.open_seekable(path, compression))
            yield datasets_in(stack.enter_context(h5py.File(source, "r")))


def datasets_in(file: Any) -> dict[str, Any]:
    """By path. Links to other files are not followed, and data that lies in other files is left out."""
    import h5py

    found = {}

    def note(name: str, link: Any) -> None:
        item = None if isinstance(link, h5py.ExternalLink) else file.get(name)
        if (
            isinstance(item, h5py.Dataset)
            and item.file == file
            and item.shape is not None
            and not (item.external or item.is_virtual)
        ):
            found[name] = item

    file.visititems_links(note)
    return found
