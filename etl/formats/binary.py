"""A bare dump of numbers, in rows of one length: the array `data`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.arrays import ArrayReader
from etl.formats.base import Request
from etl.formats.numpy import StreamedArray
from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage


class BinaryReader(ArrayReader):
    extensions = (".bin", ".raw", ".f32", ".f64")
    options = ("example", "dtype", "width", "header_bytes")

    def __init__(self, file: InputFile, request: Request) -> None:
        source, name = request.source, storage.shown(file.path)
        if not (source.dtype and source.width):
            raise JobError(f"source: {name} is a binary file, which needs `dtype` and `width`. Add them.")
        # Bare numbers may begin with any bytes, so here the name has a say.
        is_compressed = file.path.lower().endswith(streams.COMPRESSED_SUFFIXES)
        self._compression = streams.compression_of(file.path) if is_compressed else None
        self.can_be_cut = self._compression is None
        self._header, self._dtype = source.header_bytes or 0, np.dtype(source.dtype)
        size = file.size
        if self._compression:
            with streams.open_plain(file.path, self._compression) as stream:
                size = sum(map(len, iter(lambda: stream.read(2**22), b"")))
        rows, rest = divmod(size - self._header, source.width * self._dtype.itemsize)
        if rest or rows < 0:
            cause = (
                f"its {size:,} bytes are not a header of {self._header} and whole rows of {source.width} {self._dtype}"
            )
            raise DataError(f"{name}: {cause}. Check `dtype`, `width` and `header_bytes`, and that it is whole.")
        self._shape = (rows, source.width)
        super().__init__(file, request)

    @contextlib.contextmanager
    def open_arrays(self) -> Iterator[dict[str, Any]]:
        with streams.open_plain(self.file.path, self._compression) as stream:
            stream.read(self._header)
            yield {"data": StreamedArray(stream, self._shape, self._dtype, self.file.path)}
