"""HDF5, read in ranges of rows."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any

from etl.files import streams
from etl.sources.arrays import ArrayReader
from transforms.files import storage

_MAX_LINK_STEPS = 256
_FAULTS = (RuntimeError, SystemError, KeyError, OverflowError, TypeError, ValueError)
"""What h5py raises for a damaged file, besides OSError."""


class Hdf5Reader(ArrayReader):
    extensions = (".h5", ".hdf5", ".hdf", ".he5", ".mat")
    reads_objects = True

    @contextlib.contextmanager
    def open_arrays(self) -> Iterator[dict[str, Any]]:
        path, compression = self.file.path, streams.compression_of(self.file.path)
        with contextlib.ExitStack() as stack:
            is_plain = not compression and not storage.is_url(path)
            source = path if is_plain else stack.enter_context(streams.open_seekable(path, compression))
            yield stack.enter_context(datasets_in(source))


@contextlib.contextmanager
def datasets_in(source: str | IO[bytes]) -> Iterator[dict[str, Any]]:
    """By path. Links to other files are not followed, and data that lies in other files is left out."""
    import h5py

    found: dict[str, Any] = {}

    def note(name: str | bytes, link: Any) -> None:
        is_inside = isinstance(name, str) and (isinstance(link, h5py.HardLink) or _stays_inside(file, name))
        if is_inside and isinstance(item := file.get(name), h5py.Dataset) and _can_be_read(item):
            found[str(name)] = item

    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(h5py.File(source, "r"))
            file.visititems_links(note)
        except _FAULTS as error:
            raise OSError(f"its list of arrays is damaged: {error.__cause__ or error}") from error
        yield found


def _can_be_read(dataset: Any) -> bool:
    with contextlib.suppress(TypeError, ValueError):  # NumPy lacks some of HDF5's types
        return dataset.dtype is not None and dataset.shape is not None and not (dataset.external or dataset.is_virtual)
    return False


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
