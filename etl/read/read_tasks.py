"""Divides the reading of a source into tasks of about one size, whatever the sizes of its files."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from etl.computing.computer import Computer
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.index.answers import AnswerFeed, Block
from etl.parsing.converter import Converter
from etl.read.reading import Reading, first_rows
from etl.read.rejection_watch import RejectionWatch
from etl.staging.row_keys import RowKeys
from fullpass_common.files import storage
from fullpass_common.terminal.progress import begin_phase
from runners.stopping import stop_if_asked
from transforms.job.sections import SPLITS

_MANY_FILES, _MAX_FILES_IN_A_TASK = 64, 512
_TASKS_TO_DECODE = 64
_MAX_FILES_IN_A_GRAPH = 10_000

FindFiles = Callable[[], list[InputFile]]


def for_a_graph(files: list[InputFile], list_again: FindFiles) -> FindFiles:
    """A pipeline's graph has a limit on its size, so very many files are listed again on a worker."""
    return files.copy if len(files) <= _MAX_FILES_IN_A_GRAPH else list_again


@dataclasses.dataclass(frozen=True)
class ReadPlan:
    reading: Reading
    files: FindFiles
    is_windowed: bool
    limit: int | None = None
    """With a limit, one task reads all of a split's files until it has enough."""
    known_paths: Callable[[], frozenset[str]] = frozenset
    """Of the files that an earlier run has analyzed. They share no task with the others."""
    marks_rows: bool = False

    @property
    def keys(self) -> RowKeys:
        return RowKeys(self.reading.request.fields, self.is_windowed, self.marks_rows)


class TaskId(NamedTuple):
    """With the counts that tell whether all tasks are done."""

    group: int = 0
    span: int = 0
    groups: int = 1
    spans: int = 1
    """Of its group."""

    def __str__(self) -> str:
        return f"{self.group:06}-{self.span:06}"

    def serial(self, rows_before: int) -> int:
        """A number for one of the task's rows, which rises through the whole source."""
        return (self.group << 44) + (self.span << 28) + rows_before


@dataclasses.dataclass(frozen=True)
class ReadTask:
    """Some small files, or a span of one large file."""

    plan: ReadPlan
    files: list[InputFile]
    id: TaskId = TaskId()  # noqa: RUF009
    is_known: bool = False
    watch: RejectionWatch | None = None
    converter: Converter | None = None
    span: Any = None
    answers: dict[str, list[Block]] = dataclasses.field(default_factory=dict)
    """By lookup, where these are too large to be asked from here."""

    @property
    def runs_python(self) -> bool:
        """Whether it is worth a process of its own, and can be done in one.

        A callable may need the process that made it, a store needs its options, and an image needs TensorFlow.
        """
        request = self.plan.reading.request
        has_images = any(field.form == "image" or field.has_pixels for field in request.fields.values())
        is_slow = request.decoders or (len(self.files) >= _MANY_FILES and not has_images)
        can_move = all(code.path for code in request.decoders) and not storage.is_url(self.files[0].path)
        return bool(is_slow and can_move and self.id.groups * self.id.spans > 1)

    def converters(self) -> Iterator[Converter]:
        reading = self.plan.reading
        computer = reading.recipe and Computer(reading.recipe.keeping(2), reading.request, AnswerFeed(self.answers))
        for file in self.files:
            # A task that is read again must begin with what was known the first time.
            converter = (copy.deepcopy(self.converter) if computer else self.converter) or reading.open(file)
            converter.computer = computer
            yield converter


def group_files(plan: ReadPlan) -> list[ReadTask]:
    """Small files are gathered into one task."""
    files, known, request = plan.files(), plan.known_paths(), plan.reading.request
    if known and not plan.is_windowed:
        # So that small files fill their tasks, however the new ones lie among the known.
        files = sorted(files, key=lambda file: (SPLITS.index(file.split), file.path not in known))
    groups: list[list[InputFile]] = []
    most_files = _most_files(files, request)
    for _, of_split in itertools.groupby(files, lambda file: (file.split, file.path in known)):
        size = None
        for file in of_split:
            is_full = size is not None and (size + file.size > request.batch_bytes or len(groups[-1]) == most_files)
            if size is None or (is_full and not plan.limit):
                groups.append([])
                size = 0
            groups[-1].append(file)
            size += file.size
    watch = None if plan.limit or request.keeps_every_row or not files else RejectionWatch.of(files, plan.reading)
    light = dataclasses.replace(plan, files=list, known_paths=frozenset)
    return [
        ReadTask(light, group, TaskId(number, 0, len(groups)), group[0].path in known, watch)
        for number, group in enumerate(groups)
    ]


def begin_reading(plan: ReadPlan, files: list[InputFile]) -> None:
    if not plan.reading.request.keeps_every_row:
        begin_phase("Reading", None if plan.limit else sum(file.size for file in files), "B")


def cut_file(task: ReadTask) -> Iterator[ReadTask]:
    """Divide a large file among tasks, which all read it by the conventions of its first rows."""
    (file, *others), reading = task.files, task.plan.reading
    if others or task.plan.limit or file.size <= reading.request.batch_bytes:
        yield task
        return
    converter = reading.open(file)
    spans = []
    for span in converter.reader.spans():
        stop_if_asked()
        spans.append(span)
    if len(spans) > 1:
        if rows := first_rows(converter.batches(spans[0])):
            converter.learn(rows)
        converter.looks_ahead = False
    for index, span in enumerate(spans or [None]):
        own = task.id._replace(span=index, spans=len(spans) or 1)
        yield dataclasses.replace(task, id=own, converter=converter, span=span)


def most_tasks(files: list[InputFile], reading: Reading) -> int:
    """At least as many as there will be."""
    return sum(math.ceil(file.size / reading.request.batch_bytes) or 1 for file in [*files, *reading.table_files])


def _most_files(files: list[InputFile], request: Request) -> int:
    """Their sizes do not tell how long the user's code takes for them, so it gets tasks enough for many workers."""
    most = len(files) // _TASKS_TO_DECODE if request.decoders else _MAX_FILES_IN_A_TASK
    return min(max(most, _MANY_FILES), _MAX_FILES_IN_A_TASK)


def expected_tasks(done: list[TaskId]) -> int:
    """Going by what those that are done say of the others."""
    spans = {task.group: task.spans for task in done}
    return sum(spans.values()) + (done[0].groups if done else 1) - len(spans)
