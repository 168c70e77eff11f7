"""What every source format does: find the wanted columns in a file, and read them in batches."""

import abc
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from etl.columns.names import find_columns, missing_column
from etl.files.listing import InputFile
from etl.files.path_fields import pattern_names
from transforms.errors import JobError, quoted
from transforms.fields import Field
from transforms.files import storage
from transforms.sections import Source

Item = TypeVar("Item")

HOLDS_OBJECTS = "it holds objects, whose keys are not read"


@dataclasses.dataclass(frozen=True)
class Request:
    """What to read."""

    source: Source
    fields: dict[str, Field]
    """By the name that each gets in the result. `Field.name` is its name in the source."""
    is_new: bool = False
    """Whether the files are others than the job names, which not all of its source's keys need suit."""
    keeps_every_row: bool = False
    """Whether a row of totals or of empty cells counts as a row, as it must where each gets an answer."""
    answers: dict[str, str] = dataclasses.field(default_factory=dict)
    """The fields that no input may hold a part of, each with the head whose label it is."""
    is_first_look: bool = False
    """Whether a key that no row has is taken for a mistake in the job, as opposed to missing values."""
    compact: bool = False
    """Whether images may be brought to their final size at once."""
    labels: tuple[str, ...] = ()
    """Columns that are not read, and that a file with no header may lack."""
    hints: tuple[str, ...] = ()
    """Columns that are not read and need not be there, but that help to find the header."""
    batch_bytes: int = 16 * 2**20

    def column_of(self, field: Field) -> str:
        return self.source.fields.get(field.name, field.name)

    @functools.cached_property
    def columns(self) -> dict[str, str]:
        """The wanted columns, each with a key of the job that wants it."""
        named = {self.column_of(field): field.used_by[0] for field in reversed(self.fields.values())}
        return {name: user for name, user in named.items() if name not in self.path_fields}

    @property
    def in_header(self) -> list[str]:
        return [*self.columns, *self.hints]

    @functools.cached_property
    def path_fields(self) -> list[str]:
        return pattern_names(self.source.pattern)

    def refuse_leaks(self, path: str, places: Mapping[str, Item], overlap: Callable[[Item, Item], bool]) -> None:
        """`places` says where each column is. Only a file tells whether `data[:, 0:9]` holds `data[:, -1]`."""
        read = [(field, name) for field in self.fields.values() if (name := self.column_of(field)) in places]
        labels = [(self.answers[field.name], name) for field, name in read if field.name in self.answers]
        for (head, label), (field, name) in itertools.product(labels, read):
            if field.is_input and field.name not in self.answers and overlap(places[name], places[label]):
                cause = f"{quoted(name)} is an input, and overlaps {quoted(label)}, which is the label of {head}"
                cure = "Mend source.fields or the feature, or say `reconstruct: true` on the head"
                raise JobError(f"{storage.shown(path)}: {cause}. The model would be given the answer. {cure}.")


@dataclasses.dataclass(frozen=True)
class ListedColumn:
    """A column, key or array that a file has."""

    name: str
    shape: tuple[int, ...] | None = None
    """Of an array, with all of its rows."""
    obstacle: str | None = None
    """Why no field can be read from it."""


@dataclasses.dataclass(frozen=True)
class Fault:
    """Why a row cannot be read."""

    reason: str
    value: str
    field: str | None = None


@dataclasses.dataclass(frozen=True)
class Rows:
    """Consecutive rows. One that cannot be read keeps its place, and has a fault."""

    columns: dict[str, pa.Array]
    places: np.ndarray
    """Each row's line in a text file, or else its number from 1."""
    faults: dict[int, Fault] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.places)

    def cut(self, start: int, stop: int) -> "Rows":
        faults = {index - start: fault for index, fault in self.faults.items() if start <= index < stop}
        return Rows(
            {name: column[start:stop] for name, column in self.columns.items()}, self.places[start:stop], faults
        )


class Reader(abc.ABC):
    """One file. It holds no open handle, so that it can be sent to the workers that read its spans."""

    extensions: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]] = ()
    """The keys of `source` that this format has and others lack."""
    has_fixed_types: ClassVar[bool] = False
    """Whether a column keeps its type from row to row."""

    def __init__(self, file: InputFile, request: Request) -> None:
        self.file = file
        self.request = request
        self.detected: dict[str, Any] = {}
        """What was found out about the file that the job could have stated."""
        self.notes: list[str] = []
        self.lines_above_rows = 0
        """Those of a table's titles and header."""
        self._present: Sequence[str] = ()

    def list_columns(self) -> list[ListedColumn]:
        """All that the file has, wanted or not."""
        return [ListedColumn(name) for name in self._present]

    def spans(self) -> Iterator[Any]:
        """Parts of the file that can be read apart from each other, in order. None is the whole file."""
        yield None

    def sampled_spans(self, count: int) -> list[Any]:
        """At most this many parts from across the file, found without reading it all. Their `places` may be wrong."""
        return evenly(list(self.spans()), count)

    @abc.abstractmethod
    def estimated_rows(self) -> float:
        """Quickly, and rather too many than too few."""

    @abc.abstractmethod
    def read(self, span: Any) -> Iterator[Rows]:
        """The wanted columns as the file has them."""

    @property
    def name(self) -> str:
        """What the user knows the file as."""
        return self.file.path

    def origin(self, row: int) -> dict[str, Any]:
        """How to find a row again, given its entry in `Rows.places`."""
        return {"file": self.name, "row": row}

    def locate(self, present: Sequence[str], advice: str = "", wanted: dict[str, str] | None = None) -> dict[str, int]:
        """Where each wanted column is among those of the file."""
        wanted = self.request.columns if wanted is None else wanted
        self._present = present
        found = find_columns(wanted, present, self.name)
        for name in reversed(wanted):
            if name not in found:
                raise missing_column(name, wanted[name], present, self.name, advice)
        self.request.refuse_leaks(self.name, found, operator.eq)
        return found


def columns_of(schema: pa.Schema) -> list[ListedColumn]:
    def obstacle(kind: pa.DataType) -> str | None:
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        is_a_file = pa.types.is_struct(kind) and {"bytes", "path"} <= set(kind.names)
        return HOLDS_OBJECTS if pa.types.is_nested(kind) and not is_a_file else None

    return [ListedColumn(field.name, obstacle=obstacle(field.type)) for field in schema]


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """At most this many, from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
