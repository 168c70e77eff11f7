"""Lines of text, each as the field `line`. Blank lines are not rows."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.files.listing import InputFile
from etl.formats.base import Reader, Request, Rows
from etl.formats.text_files.records import Syntax
from etl.formats.text_files.text_file import LINE_ENDS, ByteRange, TextFile


class TextReader(Reader):
    extensions = (".txt", ".text", ".log")
    options = ("encoding", "skip", "comment")

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        self._names = list(self.locate(["line"], "\nIf it is a table, say `format: csv`."))
        self._text = TextFile(file.path, request.source.encoding)
        self.detected = self._text.detected
        self._skip = request.source.skip or 0

    def estimated_rows(self) -> float:
        return self._text.estimated_marks(*LINE_ENDS)

    def spans(self) -> Iterator[ByteRange | None]:
        yield from (
            self._text.ranges(Syntax(), self.request.batch_bytes, self._skip) if self._text.can_be_cut else [None]
        )

    def sampled_spans(self, count: int) -> list[Any]:
        return self._text.sampled_ranges(Syntax(), self.request.batch_bytes, self._skip, count)

    def read(self, span: ByteRange | None) -> Iterator[Rows]:
        for run in self._text.runs(Syntax(), self.request.batch_bytes, self._skip, span):
            lines, row_numbers = run.filled_lines(self.request.source.comment)
            texts = pc.utf8_rtrim(lines.cast(pa.string()), "\r\n")
            if len(texts):
                yield Rows(dict.fromkeys(self._names, texts), row_numbers)
