"""NumPy's `.npy` and `.npz`. Nothing is ever unpickled."""

import contextlib
import io
import math
import shutil
import tempfile
import tokenize
import weakref
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.arrays import ArrayReader
from etl.formats.base import Request
from fullpass_common.errors import DataError
from fullpass_common.files import storage


class NumpyReader(ArrayReader):
    extensions = (".npy", ".npz")

    def __init__(self, file: InputFile, request: Request) -> None:
        self._compression = streams.compression_of(file.path)
        self.can_be_cut = self._compression is None
        super().__init__(file, request)

    @contextlib.contextmanager
    def open_arrays(self) -> Iterator[dict[str, Any]]:
        path = self.file.path
        with contextlib.ExitStack() as stack:
            if self._compression != "zip":
                yield {"data": _npy(stack.enter_context(streams.open_plain(path, self._compression)), path)}
                return
            archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(storage.open_file(path))))
            members = [each for each in archive.infolist() if each.filename.lower().endswith(".npy")]
            members = [each for each in members if not each.filename.startswith("__MACOSX/")]
            sizes = sum(each.file_size for each in members), sum(each.compress_size for each in members)
            streams.check_unpacking(path, *sizes, "If it is meant so, save it with numpy.savez")
            opened = {each.filename[:-4]: streams.open_member(archive, each.filename, path) for each in members}
            arrays = {name: _npy(stack.enter_context(stream), path) for name, stream in opened.items()}
            is_one_npy = len(arrays) == 1 and path.lower().endswith(".zip")
            yield {"data": next(iter(arrays.values()))} | arrays if is_one_npy else arrays


class StreamedArray:
    """An array that begins at a stream's current position, read without holding or mapping all of it."""

    def __init__(
        self, stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, path: str, by_column: bool = False
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self._stream, self._start, self._path = stream, stream.tell(), path
        self._by_column = by_column and len(shape) > 1

    def __getitem__(self, rows: slice | tuple[()]) -> np.ndarray:
        if self.dtype.hasobject:
            cure = "Save it with a type of number or of text, such as float32 or U20"
            raise DataError(
                f"{storage.shown(self._path)} holds pickled Python objects, which are never loaded. {cure}."
            )
        if not isinstance(rows, slice):
            return self._values(0, math.prod(self.shape)).reshape(self.shape, order="F" if self._by_column else "C")
        width, count = math.prod(self.shape[1:]), rows.stop - rows.start
        if not self._by_column:
            return self._values(rows.start * width, count * width).reshape(count, *self.shape[1:])
        if not isinstance(self._stream, io.BufferedReader | io.BufferedRandom):
            self._unpack()
        columns = [self._values(column * self.shape[0] + rows.start, count) for column in range(width)]
        return np.concatenate(columns).reshape((count, *self.shape[1:]), order="F")

    def _unpack(self) -> None:
        """Going back in a compressed stream would mean reading it again."""
        unpacked = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, unpacked.close)
        shutil.copyfileobj(self._stream, unpacked)
        self._stream, self._start = unpacked, 0

    def _values(self, first: int, count: int) -> np.ndarray:
        if self._stream.tell() != (offset := self._start + first * self.dtype.itemsize):
            self._stream.seek(offset)
        data = self._stream.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            cause = f"is cut short: it should hold {list(self.shape)} of {self.dtype}"
            raise DataError(f"{storage.shown(self._path)} {cause}. Copy or write it again.")
        # Reading past the end also makes a compressed stream compare its checksum.
        if first + count == math.prod(self.shape) and self._stream.read(6) == np.lib.format.MAGIC_PREFIX:
            cure = "Join them into one, or save each in a file of its own"
            raise DataError(f"{storage.shown(self._path)} holds several arrays, one after the other. {cure}.")
        return np.frombuffer(data, self.dtype)


def _npy(stream: IO[bytes], path: str) -> StreamedArray:
    try:
        version = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read_header(stream, max_header_size=2**20)
        if min(shape, default=0) < 0 or not dtype.itemsize:
            raise ValueError(f"it claims {list(shape)} of {dtype}")
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise DataError(f"{storage.shown(path)} is not a whole NumPy file: {error}. Check `format`.") from None
    if version == (3, 0) and dtype.names:
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)  # its header is in UTF-8
    return StreamedArray(stream, shape, dtype, path, by_column)
