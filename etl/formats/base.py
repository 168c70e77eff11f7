"""What every source format does: find the wanted columns in a file, and read them in batches."""

import abc
import dataclasses
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from etl.columns.mixed import mixed_column
from etl.columns.names import find_columns, missing_column
from etl.columns.structs import item_type, paths_in
from etl.files.listing import InputFile
from etl.files.path_fields import fields_in_path, fits_pattern, pattern_names
from fullpass_common.errors import JobError, quoted
from fullpass_common.files import storage
from transforms.fields import Field
from transforms.job.sections import Source
from transforms.user_code.functions import UserCode

Item = TypeVar("Item")

HOLDS_MAPS = "it holds maps, whose keys are not read"
HOLDS_LISTED_OBJECTS = "it holds lists of objects; name a key of theirs, as in items.price"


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
    forecast: dict[str, str] = dataclasses.field(default_factory=dict)
    known_ahead: frozenset[str] = frozenset()
    """As `answers`, the fields of heads that look ahead; and those inputs that may hold no part of them."""
    compact: bool = False
    """Whether images may be brought to their final size at once."""
    labels: tuple[str, ...] = ()
    """Columns that are not read, and that a file with no header may lack."""
    hints: tuple[str, ...] = ()
    """Columns that are not read and need not be there, but that help to find the header."""
    batch_bytes: int = 16 * 2**20

    def __post_init__(self) -> None:
        # A mask is brought to the size of its image, which the data may have shown only now.
        masks = {key: field for key, field in self.fields.items() if field.has_pixels}
        sized = {key: dataclasses.replace(field, each=field.each.adapt_to(self.fields)) for key, field in masks.items()}
        object.__setattr__(self, "fields", self.fields | sized if sized else self.fields)

    def column_of(self, field: Field) -> str:
        return self.source.fields.get(field.name, field.name)

    @functools.cached_property
    def columns(self) -> dict[str, str]:
        """The wanted columns, each with a key of the job that wants it."""
        named = {self.column_of(field): field.used_by[0] for field in reversed(self.fields.values())}
        return {name: user for name, user in named.items() if name not in self.path_fields}

    @property
    def decoders(self) -> list[UserCode]:
        """The user's functions that reading calls."""
        of_fields = (getattr(field.media, "decode", None) for field in self.fields.values())
        return list(filter(None, [self.source.decode, *of_fields]))

    @property
    def in_header(self) -> list[str]:
        return [*self.columns, *self.hints]

    @functools.cached_property
    def label_columns(self) -> list[str]:
        """Those that a test file may lack."""
        return self._columns_with_only(lambda field: field.is_label or field.is_optional)

    def optional_columns(self, file: InputFile) -> list[str]:
        if file.split == "test":
            return self.label_columns
        return self._columns_with_only(lambda field: field.is_optional) if self.is_new else []

    def _columns_with_only(self, is_such: Callable[[Field], bool]) -> list[str]:
        fields = self.fields.values()
        needed = {self.column_of(field) for field in fields if not is_such(field)}
        return [name for name in dict.fromkeys(map(self.column_of, fields)) if name not in needed]

    @functools.cached_property
    def path_fields(self) -> list[str]:
        return pattern_names(self.source.pattern)

    def refuse_leaks(self, path: str, selectors: Mapping[str, Item], overlap: Callable[[Item, Item], bool]) -> None:
        """`selectors` says where each column is. Only a file tells whether `data[:, 0:9]` holds `data[:, -1]`."""
        read = [(field, name) for field in self.fields.values() if (name := self.column_of(field)) in selectors]
        labels = [(self.answers[field.name], name) for field, name in read if field.name in self.answers]
        for (head, label), (field, name) in itertools.product(labels, read):
            if field.is_input and field.name not in self.answers and overlap(selectors[name], selectors[label]):
                cause = f"{quoted(name)} is an input, and overlaps {quoted(label)}, which is the label of {head}"
                cure = "Mend source.fields or the feature, or say `reconstruct: true` on the head"
                raise JobError(f"{storage.shown(path)}: {cause}. The model would be given the answer. {cure}.")
        for (target, own), (field, name) in itertools.product(read, read) if self.known_ahead else ():
            is_at_stake = target.name in self.forecast and field.name in self.known_ahead
            if is_at_stake and overlap(selectors[name], selectors[own]):
                cause = f"{quoted(name)} is known ahead, and overlaps {quoted(own)}"
                cure = "Mend source.fields, or remove `known_ahead`"
                raise JobError(f"{storage.shown(path)}: {cause}, the label of {self.forecast[target.name]}. {cure}.")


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
    """Consecutive rows. One that cannot be read stays among them, and has a fault."""

    columns: dict[str, pa.Array]
    row_numbers: np.ndarray
    """Each row's line in a text file, or else its number from 1."""
    faults: dict[int, Fault] = dataclasses.field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    """The columns that the file does without, and that are filled with nulls."""
    unmatched: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Once they are converted: by join, which have found no row."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def cut(self, start: int, stop: int) -> "Rows":
        faults = {index - start: fault for index, fault in self.faults.items() if start <= index < stop}
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Rows(columns, self.row_numbers[start:stop], faults, self.absent)

    def taken(self, chosen: np.ndarray) -> "Rows":
        """Those in this mask."""
        places = np.cumsum(chosen) - 1
        faults = {int(places[index]): fault for index, fault in self.faults.items() if chosen[index]}
        columns = {name: column.filter(chosen) for name, column in self.columns.items()}
        return Rows(columns, self.row_numbers[chosen], faults, self.absent)


class Reader(abc.ABC):
    """One file. It holds no open handle, so that it can be sent to the workers that read its spans."""

    extensions: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]] = ()
    """The keys of `source` that this format has and others lack."""
    has_fixed_types: ClassVar[bool] = False
    """Whether a column keeps its type from row to row."""
    is_one_example = False
    """Whether the whole file is."""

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
        """At most this many parts from across the file, found without reading it all. Row numbers may be wrong."""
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
        """How to find a row again, given its entry in `Rows.row_numbers`."""
        return {"file": self.name, "row": row}

    def batches(self, span: Any) -> Iterator[Rows]:
        """What `read` gives, with the wanted columns that come from the file's path or that it does without."""
        given = self._stand_ins | self._from_pattern()
        for rows in self.read(span):
            added = {name: _repeated(value, len(rows)) for name, value in given.items() if name not in rows.columns}
            absent = frozenset(name for name in self._optional_labels if name in added and given[name] is None)
            yield dataclasses.replace(rows, columns=rows.columns | added, absent=absent)

    def can_do_without(self, column: str) -> bool:
        """Whether `batches` fills this wanted column in, where the file lacks it."""
        return column in self._stand_ins

    def locate(self, present: Sequence[str], advice: str = "") -> dict[str, int]:
        """Where each wanted column is among those of the file, unless it does without it."""
        wanted, self._present = self.request.columns, present
        found = find_columns(wanted, present, self.name)
        absent = [name for name in reversed(wanted) if name not in found and not self.can_do_without(name)]
        if absent:
            names = [*present, *(key for key, _ in self.file.partition if key not in present)]
            first, *others = (missing_column(name, wanted[name], names, self.name, advice) for name in absent)
            first.others = others
            raise first
        self.request.refuse_leaks(self.name, found, operator.eq)
        return found

    @functools.cached_property
    def in_partition(self) -> dict[str, Any]:
        """The wanted columns that its `key=value` folders or its table's log give, with their values."""
        partition = self.file.partition
        found = find_columns(self.request.columns, [key for key, _ in partition], self.name)
        return {name: partition[selector][1] for name, selector in found.items()}

    @functools.cached_property
    def _stand_ins(self) -> dict[str, Any]:
        in_table = [name for name, _ in paths_in(self.file.table_schema or ())]
        of_table = find_columns(self.request.columns, in_table, self.name)
        return dict.fromkeys([*of_table, *self._optional_labels]) | self.in_partition

    @functools.cached_property
    def _optional_labels(self) -> list[str]:
        return self.request.optional_columns(self.file)

    def _from_pattern(self) -> dict[str, str | None]:
        request, path, labels = self.request, self.file.path, self._optional_labels
        names = [name for name in map(request.column_of, request.fields.values()) if name in request.path_fields]
        pattern = request.source.pattern or ""
        if not names or (set(names) <= set(labels) and not fits_pattern(pattern, path)):
            return dict.fromkeys(names)
        cells = fields_in_path(pattern, path)
        # Test files without labels lie in the split's own folder, where the others have that of a class.
        return {name: None if name in labels and cells[name].lower() == "test" else cells[name] for name in names}


def _repeated(value: Any, count: int) -> pa.Array:
    """A folder's `rate=1.125` has a decimal point, whatever the mark of the files in it."""
    if isinstance(value, str) and re.fullmatch(r"-?\d+\.\d+", value):
        return pa.repeat(mixed_column(pa.array([value]), [float(value)])[0], count)
    return pa.repeat(value, count)


def columns_of(schema: pa.Schema) -> list[ListedColumn]:
    """With a struct's keys in its place, unless it holds a file."""
    listed: list[ListedColumn] = []

    def add(name: str, kind: pa.DataType) -> None:
        items = item_type(kind)
        if not pa.types.is_nested(items) or (pa.types.is_struct(items) and {"bytes", "path"} <= set(items.names)):
            listed.append(ListedColumn(name))
        elif pa.types.is_struct(kind):
            for field in kind:
                if f"{name}.{field.name}" not in schema.names:
                    add(f"{name}.{field.name}", field.type)
        else:
            listed.append(
                ListedColumn(name, obstacle=HOLDS_LISTED_OBJECTS if pa.types.is_struct(items) else HOLDS_MAPS)
            )

    for field in schema:
        add(field.name, field.type)
    return listed


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """At most this many, from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]
