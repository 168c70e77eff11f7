"""Divides the reading of a source into tasks of about one size, whatever the sizes of its files."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from etl.files.listing import InputFile
from etl.parsing.converter import Converter
from etl.read.reading import Reading, first_rows
from runners.stopping import stop_if_asked

_MAX_FILES_IN_A_TASK = 512


@dataclasses.dataclass(frozen=True)
class ReadTask:
    """Some small files, or a span of one large file."""

    group: int
    files: list[InputFile]
    index: int = 0
    converter: Converter | None = None
    span: Any = None

    @property
    def key(self) -> str:
        return f"{self.group:06}-{self.index:06}"

    def converters(self, reading: Reading) -> Iterator[Converter]:
        return (self.converter or reading.open(file) for file in self.files)

    def serial(self, rows_before: int) -> int:
        """A number for one of its rows, which rises through the whole source."""
        return (self.group << 44) + (self.index << 28) + rows_before


@dataclasses.dataclass(frozen=True)
class Divider:
    reading: Reading
    has_limit: bool = False
    """With a limit, one task reads all of a split's files until it has enough."""

    def group(self, files: list[InputFile], apart: frozenset[str] = frozenset()) -> list[ReadTask]:
        """Gather small files. Those with a path in `apart` share no task with the others."""
        groups: list[list[InputFile]] = []
        for _, of_split in itertools.groupby(files, lambda file: (file.split, file.path in apart)):
            size = None
            for file in of_split:
                is_full = size is not None and (
                    size + file.size > self.reading.request.batch_bytes or len(groups[-1]) == _MAX_FILES_IN_A_TASK
                )
                if size is None or (is_full and not self.has_limit):
                    groups.append([])
                    size = 0
                groups[-1].append(file)
                size += file.size
        return [ReadTask(number, group) for number, group in enumerate(groups)]

    def cut(self, task: ReadTask) -> Iterator[ReadTask]:
        """Divide a large file among tasks, which all read it by the conventions of its first rows."""
        (file, *others), request = task.files, self.reading.request
        if others or self.has_limit or file.size <= request.batch_bytes:
            yield task
            return
        converter = self.reading.open(file)
        spans = []
        for span in converter.reader.spans():
            stop_if_asked()
            spans.append(span)
        if len(spans) > 1:
            if rows := first_rows(converter.batches(spans[0])):
                converter.learn(rows)
            converter.looks_ahead = False
        for index, span in enumerate(spans):
            yield dataclasses.replace(task, index=index, converter=converter, span=span)

    def most_tasks(self, groups: list[ReadTask]) -> int:
        """About as many as `cut` will make."""
        sizes = (sum(file.size for file in group.files) for group in groups)
        return sum(1 if self.has_limit else math.ceil(size / self.reading.request.batch_bytes) or 1 for size in sizes)
