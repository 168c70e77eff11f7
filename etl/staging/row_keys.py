"""The columns that are staged beside a row's fields, to say where it stands: in a split, and in a sequence."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.files.listing import InputFile
from etl.formats.base import Fault, Rows
from etl.parsing.texts import tidy
from etl.staging.row_hashes import row_hashes
from etl.staging.splitting import POSITION, STRATUM, draws_of
from transforms.features.category import LIST_SEPARATOR
from transforms.fields import Field
from transforms.job.definition import Job

# No field can have these names.
NAMED_SPLIT = "\0split"
CONTENT = "\0content"
"""The hash of a row's fields."""
INPUTS = "\0inputs"
"""The hash of those that are not labels."""
ENTITY = "\0entity"
"""Whose sequence a row is in."""
ORDER = "\0order"
STEP = "\0step"
"""Rows follow each other in a sequence where this rises by one. Before sorting, it is their order in the source."""
KEPT = "\0kept"
"""False for a rejected row, which is staged only to end its sequence once the rows are sorted."""
GAP = "\0gap"
"""Where windows have a step: above 0 for a row that stands for a time without one."""
COPIED = "\0keep:"
"""Before the name of a column that is passed on as the source has it."""
# These are carried like the job's own fields, but have no part in a row's hash, or in the graph.
SLICE = "\1slice"
"""The field that scores are sliced by."""
PLACE, OWN_CONTENT = "\1place", "\1content"
"""Where rows are marked: a number that follows from a row's file and line, and a copy of `CONTENT`."""
STORED = "\1keep:"
"""Before the name of a field that is kept with the records."""

_SPLIT_NAMES = {"train": 0, "training": 0, "test": 2, "testing": 2} | dict.fromkeys(
    ("validation", "valid", "val", "dev"), 1
)


def is_field(column: str) -> bool:
    return not column.startswith(("\0", "\1", "\2"))


def is_carried(column: str) -> bool:
    return is_field(column) or column.startswith("\1")


def kept_fields(job: Job) -> dict[str, Field]:
    return {
        STORED + name: Field(name, "text", ("keep",), separator=LIST_SEPARATOR, is_optional=True) for name in job.keep
    }


def ordering_field(job: Job, fields: dict[str, Field], name: str, user: str) -> Field:
    """A number or a time, as a number."""
    like = fields.get(name, Field(name, "number"))
    words = dict.fromkeys(job.missing_in([name])[0], "") | like.words
    times: dict[str, Any] = {"time_format": like.time_format, "time_zone": like.time_zone}
    # A step needs the true distances between dates such as 20240131.
    times["as_moments"] = like.form == "time" and bool(job.window and job.window.order_by == name)
    return Field(name, "number", (user,), words=words, time_unit=like.time_unit or "s", **times)


def key_fields(job: Job, fields: dict[str, Field]) -> dict[str, Field]:
    """The fields that the split and the windows need, to be read beside the others."""
    ordering, wanted = functools.partial(ordering_field, job, fields), {}
    if job.window and job.window.by:
        wanted[ENTITY] = Field(job.window.by, "text", ("window.by",))
    if job.window and job.window.order_by:
        wanted[ORDER] = ordering(job.window.order_by, "window.order_by")
    if job.split.by:
        wanted[POSITION] = Field(job.split.by, "text", ("split.by",))
    elif job.order_by:
        user = "split.order_by" if job.split.order_by else "time" if job.time else "window.order_by"
        wanted[POSITION] = ordering(job.order_by, user)
    if job.split.from_:
        wanted[NAMED_SPLIT] = Field(job.split.from_, "text", ("split.from",))
    if job.split.stratify:
        # A head stands for its field.
        head = job.heads.get(job.split.stratify)
        wanted[STRATUM] = Field(head.sources[0] if head else job.split.stratify, "text", ("split.stratify",))
        if head and (edges := getattr(head, "bins", None)):
            wanted[STRATUM] = dataclasses.replace(head.needs()[0], used_by=("split.stratify",), edges=tuple(edges))
    return wanted


@dataclasses.dataclass(frozen=True)
class Counters:
    """Where a batch of rows begins."""

    in_file: int
    """Rows that this task has read from the file."""
    kept: int
    """Rows that this task has kept."""
    serial: int
    """A number that rises through the whole source."""


@dataclasses.dataclass(frozen=True)
class RowKeys:
    fields: dict[str, Field]
    is_windowed: bool
    marks_rows: bool = False

    @property
    def needs_sorting(self) -> bool:
        return ENTITY in self.fields or ORDER in self.fields

    @property
    def splits_by_content(self) -> bool:
        return not (self.is_windowed or {POSITION, NAMED_SPLIT} & self.fields.keys())

    @property
    def splits_in_order(self) -> bool:
        return self.is_windowed and not {POSITION, NAMED_SPLIT} & self.fields.keys()

    def reject_unplaced(self, rows: Rows, file: InputFile) -> Rows:
        """Those without the time or the name that their split or their sequence goes by."""
        faults = rows.faults
        if field := self.fields.get(NAMED_SPLIT):
            names, reason = rows.columns[NAMED_SPLIT], "not train, validation or test"
            unknown = np.flatnonzero(np.isnan(_split_numbers(names))).tolist()
            faults = {row: Fault(reason, names[row].as_py(), field.name) for row in unknown} | faults
        for name in (ORDER, POSITION) if file.split == "train" else (ORDER,):
            if name in self.fields and self.fields[name].form == "number":
                timeless = np.flatnonzero(~np.isfinite(rows.columns[name].to_numpy())).tolist()
                faults = dict.fromkeys(timeless, Fault("no value to order it by", "", self.fields[name].name)) | faults
        return dataclasses.replace(rows, faults=faults)

    def with_keys(self, rows: Rows, file: InputFile, before: Counters) -> pa.RecordBatch:
        """The rows to stage."""
        kept, numbers = np.ones(len(rows), bool), np.arange(len(rows))
        kept[list(rows.faults)] = False
        columns = rows.columns | self._hashes(rows)
        if self.marks_rows:
            places = rows.row_numbers.astype(np.uint64) + np.uint64(_hash(file.path))
            columns |= {PLACE: places, OWN_CONTENT: columns[CONTENT]}
        if (field := self.fields.get(STRATUM)) and field.edges:
            values = rows.columns[STRATUM].to_numpy()
            is_known = np.isfinite(values) & ~np.isin(values, field.markers)
            columns[STRATUM] = ((np.searchsorted(field.edges, values, "right") + 1) * is_known).astype(np.uint64)
        elif field:
            columns[STRATUM] = text_hashes(pc.ascii_lower(columns[STRATUM]))
        if NAMED_SPLIT in self.fields:
            draws = np.minimum(draws_of(columns[CONTENT]), 1 - 2**-50)  # so that no sum rounds up to the next split
            columns[POSITION] = _split_numbers(columns.pop(NAMED_SPLIT)) + draws
        elif POSITION in self.fields:
            is_group = self.fields[POSITION].form == "text"
            columns[POSITION] = text_hashes(columns[POSITION]) if is_group else columns[POSITION]
        elif self.is_windowed:
            columns[POSITION] = np.cumsum(kept, dtype=np.float64) + (before.kept - 1)
        else:
            columns[POSITION] = columns[CONTENT]
        if self.needs_sorting:
            entities, order = self.sequence_keys(rows, file)
            return pa.record_batch(
                columns | {ENTITY: entities, ORDER: order, STEP: numbers + before.serial, KEPT: kept}
            )
        if self.is_windowed:
            columns |= {ENTITY: self.sequence_keys(rows, file)[0], STEP: numbers + before.in_file}
        return pa.record_batch(columns).filter(kept) if rows.faults else pa.record_batch(columns)

    def _hashes(self, rows: Rows) -> dict[str, np.ndarray]:
        own = [name for name in self.fields if is_field(name)]
        inputs = row_hashes({name: rows.columns[name] for name in own if self.fields[name].is_input}, len(rows))
        labels = row_hashes({name: rows.columns[name] for name in own if not self.fields[name].is_input}, len(rows))
        return {CONTENT: inputs + labels, INPUTS: inputs}

    def sequence_keys(self, rows: Rows, file: InputFile) -> tuple[np.ndarray, np.ndarray]:
        """Each row's entity and time. A row in which they cannot be read takes those of the row before it."""
        entities = text_hashes(rows.columns[ENTITY]) if ENTITY in self.fields else np.zeros(len(rows), np.uint64)
        entities = _filled(entities, [index for index, fault in rows.faults.items() if fault.field is None])
        if ORDER not in self.fields:
            return entities + np.uint64(_hash(file.path)), np.zeros(len(rows))
        order = rows.columns[ORDER].to_numpy()
        return entities, np.nan_to_num(_filled(order, np.flatnonzero(~np.isfinite(order))))


def text_hashes(texts: pa.Array) -> np.ndarray:
    distinct = tidy(texts).dictionary_encode()
    names = distinct.dictionary.to_pylist()
    return np.fromiter(map(_hash, names), np.uint64, len(names))[distinct.indices.to_numpy()]


def _split_numbers(names: pa.Array) -> np.ndarray:
    """NaN for a name that is no split's."""
    found = pc.index_in(pc.ascii_lower(tidy(names)), pa.array(_SPLIT_NAMES.keys()))
    return pa.array(_SPLIT_NAMES.values(), pa.float64()).take(found).to_numpy(zero_copy_only=False)


def _hash(text: str) -> int:
    """Stored splits depend on this function never changing."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=8).digest())


def _filled(values: np.ndarray, unknown: list[int] | np.ndarray) -> np.ndarray:
    if len(unknown) in (0, len(values)):
        return values
    known = np.setdiff1d(np.arange(len(values)), unknown)
    return values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), "right") - 1, 0)]]
