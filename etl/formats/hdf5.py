"""HDF5 and MATLAB 7.3, read in ranges of rows."""

import contextlib
from collections.abc import Iterator
from typing import IO, Any, ClassVar

from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.arrays import ArrayReader
from etl.formats.base import Request
from etl.formats.decoding import contents
from etl.formats.selectors import array_named_in
from fullpass_common.errors import DataError
from fullpass_common.files import storage


class Hdf5Reader(ArrayReader):
    extensions: ClassVar[tuple[str, ...]] = (".h5", ".hdf5", ".hdf", ".he5", ".mat")
    reads_objects = True

    def __init__(self, file: InputFile, request: Request) -> None:
        self._compression = streams.compression_of(file.path)
        self.can_be_cut = self._compression is None
        if self.can_be_cut and storage.is_url(file.path) and request.source.example != "file":
            with opened(file.path, None) as source:
                self.can_be_cut = not contents.first_bytes(source).startswith(contents.CLASSIC_NETCDF)
        super().__init__(file, request)

    @contextlib.contextmanager
    def open_arrays(self) -> Iterator[dict[str, Any]]:
        with (
            opened(self.file.path, self._compression) as source,
            contents.open_arrays(source, use_of(self.request)) as arrays,
        ):
            yield arrays


@contextlib.contextmanager
def opened(path: str, compression: str | None) -> Iterator[str | IO[bytes]]:
    """A plain local file as its path, by which the libraries read it fastest, and any other as a stream."""
    is_plain = not compression and not storage.is_url(path)
    try:
        with contextlib.nullcontext(path) if is_plain else streams.open_seekable(path, compression) as source:
            yield source
    except contents.OtherFormatError as refusal:
        raise DataError(f"{storage.shown(path)} cannot be read: {refusal}.") from None


def use_of(request: Request) -> contents.Use:
    is_one_example = request.source.example in ("file", "group")
    selectors = [(request.column_of(field), field) for field in request.fields.values()]
    names = {array_named_in(selector) for selector, _ in selectors}
    attributes = {name if "@" in name else f"@{name}" for name in names} or None
    return contents.Use(
        is_one_example,
        attributes if is_one_example else (),
        {
            array_named_in(selector)
            for selector, field in selectors
            if "[" in selector or (field.media and not is_one_example)
        },
        reads_frames=True,
        as_stored=any(field.as_stored for _, field in selectors),
    )
