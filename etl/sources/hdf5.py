"""HDF5, read in ranges of rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

from etl.files import streams
from etl.sources.arrays import ArrayReader
from transforms.files import storage

_MAX_LINK_STEPS = 256


class Hdf5Reader(ArrayReader):
    extensions = (".h5", ".hdf5", ".hdf", ".he5", ".mat")
    reads_objects = True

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
        is_inside = isinstance(link, h5py.HardLink) or _stays_inside(file, name)
        item = file.get(name) if is_inside else None
        if isinstance(item, h5py.Dataset) and item.shape is not None and not (item.external or item.is_virtual):
            found[name] = item

    file.visititems_links(note)
    return found


def _stays_inside(file: Any, name: str) -> bool:
    """Follows soft links step by step, since HDF5 would open the other file to which one of them may lead."""
    import h5py

    group, steps = file, name.split("/")
    for _ in range(_MAX_LINK_STEPS):
        if not steps:
            return True
        if (step := steps.pop(0)) in ("", "."):
            continue
        link = group.get(step, getlink=True) if isinstance(group, h5py.Group) else None
        if isinstance(link, h5py.SoftLink):
            group, steps = file if link.path.startswith("/") else group, link.path.split("/") + steps
        elif isinstance(link, h5py.HardLink):
            group = group[step]
        else:
            return False
    return False
