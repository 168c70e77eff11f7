"""One row for each file: its `content` and `path`, and whatever the user's `decode` makes of its bytes."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.arrays import WrongTypeError
from etl.columns.nested import from_numpy
from etl.files import streams
from etl.formats.base import Fault, ListedColumn, Reader, Rows
from etl.formats.text import TextReader
from etl.formats.text_files.encoding import whole_text
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage
from transforms import limits

IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jp2", ".ppm", ".pgm", ".jfif")
SOUNDS = (".wav", ".flac", ".ogg", ".mp3", ".aiff", ".aif", ".opus", ".oga")


class _NoTextError(Exception):
    """Why one file is rejected."""


class FilesReader(Reader):
    extensions = (*IMAGES, *SOUNDS)
    options = ("decode", "encoding")
    is_one_example = True

    def list_columns(self) -> list[ListedColumn]:
        """Without `path`, which says nothing of what a file holds, and without what only `decode` can tell."""
        return [ListedColumn("content")]

    def estimated_rows(self) -> float:
        return 1

    def read(self, span: None) -> Iterator[Rows]:
        path, decode = self.file.path, self.request.source.decode
        if why := limits.too_large(self.file.size):
            yield self._rejected(f"the file {why}")
            return
        try:
            with streams.explained(path):
                content = self._text() if not decode and self._holds_text() else storage.read_bytes(path)
        except _NoTextError as error:
            yield self._rejected(str(error))
            return
        cells: dict[str, Any] = {"content": content, "path": os.fsencode(path).decode(errors="replace")}
        try:
            decoded = decode(content) if decode else {}
        except DataError as error:
            yield self._rejected(str(error))
            return
        if not isinstance(decoded, dict):
            raise JobError(f"source.decode ({decode}) returned a {type(decoded).__name__}. Return a dict of fields.")
        cells |= decoded
        names = list(cells)
        indices = self.locate(names, "\nsource.pattern takes fields from a file's path.")
        yield Rows(
            {name: self._column(name, cells[names[index]]) for name, index in indices.items()}, np.ones(1, np.int64)
        )

    def _holds_text(self) -> bool:
        request = self.request
        forms = {field.form for field in request.fields.values() if request.column_of(field) == "content"}
        return "text" in forms or (forms == {"raw"} and self.file.path.lower().endswith(TextReader.extensions))

    def _text(self) -> str:
        with streams.open_plain(self.file.path, streams.compression_of(self.file.path)) as plain:
            content = plain.read(limits.CELL_BYTES + 1)
        if len(content) > limits.CELL_BYTES:
            raise _NoTextError(f"longer than {limits.in_units(limits.CELL_BYTES)}")
        if "\0" in (text := whole_text(content, self.file.path, self.request.source.encoding)):
            raise _NoTextError("it is not valid text; see `encoding`")
        return text

    def _rejected(self, reason: str) -> Rows:
        blanks = dict.fromkeys(self.request.columns, pa.nulls(1))
        return Rows(blanks, np.ones(1, np.int64), {0: Fault(reason, os.path.basename(self.file.path))})

    def _column(self, name: str, cell: Any) -> pa.Array:
        try:
            return pa.array([cell]) if isinstance(cell, bytes | str | None) else from_numpy(np.asanyarray(cell)[None])
        except (WrongTypeError, pa.ArrowException, ValueError, OverflowError):
            cause = f"source.decode gave a {type(cell).__name__} for {quoted(name)}"
            raise DataError(f"{storage.shown(self.file.path)}: {cause}. Return arrays, numbers or text.") from None
