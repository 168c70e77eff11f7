"""How a file writes its values: its decimal mark, and for each field of dates the order of their parts."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from etl.parsing import numbers, times
from etl.parsing.evidence import Evidence
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from transforms.fields import Field
from transforms.job.sections import Source

Conventions = dict[str, Any]
"""By the keys below. Those of a source also have `format` and `delimiters`, which say what files they hold for."""

DECIMAL, DAY_FIRST, YEAR_LAST = "decimal", "day_first:", "year_last:"
LIST_DECIMAL = "list_decimal"
"""The mark in a cell that lists numbers. Only the job can state it, since commas may separate the numbers there."""

_FIRST_ROWS = 2000

ColumnOf = Callable[[Field], pa.Array]


class FileKind(NamedTuple):
    """A file of another kind was written by another program, and so says nothing about this one's conventions."""

    format: str
    delimiter: str

    def describe(self) -> Conventions:
        return {"format": self.format, "delimiters": self.delimiter}

    def follows(self, conventions: Conventions) -> bool:
        return conventions.get("format") == self.format and self.delimiter in conventions["delimiters"]


@dataclasses.dataclass(frozen=True)
class Use:
    """A convention that a task has read a file by."""

    key: str
    value: Any
    is_assumed: bool
    """Whether values with two readings were read by it, though the file did not settle it."""
    kind: FileKind
    file: str = dataclasses.field(compare=False)


class FileConventions:
    """Those that the job states or the training data had; else those that the file settles; else the usual ones.

    Where one stays open, each value is read in the one way that it allows.
    """

    def __init__(
        self, fields: Iterable[Field], source: Source, kind: FileKind, usual: Conventions, trained: Conventions
    ) -> None:
        self.kind = kind
        self._fields: dict[str, list[Field]] = {}
        for field in fields:
            if field.form == "number" or field.also_number:
                self._fields.setdefault(DECIMAL, []).append(field)
            if (field.form == "time" or field.time_unit) and not field.time_format:
                self._fields.setdefault(DAY_FIRST + field.name, []).append(field)
                self._fields.setdefault(YEAR_LAST + field.name, []).append(field)
        self._usual = usual if kind.follows(usual) else {}
        self._given = _without_kind(trained) if kind.follows(trained) else {}
        if source.decimal:
            self._given |= dict.fromkeys((DECIMAL, LIST_DECIMAL), source.decimal)
        for key in self._fields.keys() - {DECIMAL} if source.date_order else ():
            self._given[key] = key.startswith(YEAR_LAST) or source.date_order == "dmy"
        self.decided = dict(self._given)
        self.assumed: Conventions = {}
        self.disputed: set[str] = set()
        """Open, and a few values speak against what would be assumed."""
        self.evidence: dict[str, Evidence] = collections.defaultdict(Evidence)

    def get(self, key: str) -> Any:
        return self.decided.get(key, None if key in self.disputed else self._usual.get(key))

    def date_order(self, field: Field) -> times.DateOrder:
        day_first, year_last = DAY_FIRST + field.name, YEAR_LAST + field.name
        return times.DateOrder(self.get(day_first), bool(self.get(year_last)), day_first in self.disputed)

    def learn(self, column_of: ColumnOf) -> None:
        """Weigh these rows for each convention that is still open."""
        for key in self._fields.keys() - self.decided.keys():
            columns = [(field, column_of(field)) for field in self._fields[key]]
            # The first rows nearly always suffice.
            for rows in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None)):
                written = [(field, column[rows]) for field, column in columns if pa.types.is_string(column.type)]
                if key not in self.decided and written and len(written[0][1]):
                    self.evidence[key] += _evidence(key, written)
                    self._decide(key, is_complete=False)

    @property
    def doubts(self) -> set[str]:
        """The open conventions that some of the values need."""
        return {key for key, evidence in self.evidence.items() if evidence.doubtful and key not in self.decided}

    def conclude(self) -> None:
        """Decide the doubts, since no more evidence is to come."""
        for key in self.doubts:
            self._decide(key, is_complete=True)
        self.disputed.clear()
        for key in self.doubts:
            self.assumed[key] = self._usual.get(key, "." if key == DECIMAL else True)
            if self.evidence[key].leader not in (None, self.assumed[key]):
                self.disputed.add(key)

    def _decide(self, key: str, is_complete: bool) -> None:
        if (value := self.evidence[key].verdict(is_complete)) is not None:
            self.decided[key] = value

    def detected(self) -> Conventions:
        """What is worth telling the user."""
        found = {key: value for key, value in self.decided.items() if key not in self._given}
        return {key: value for key, value in found.items() if key.startswith(DAY_FIRST) or value == ","}

    def uses(self, file: str) -> list[Use]:
        kinds = ((False, self.decided), (True, self.assumed))
        return [Use(*item, is_assumed, self.kind, file) for is_assumed, found in kinds for item in found.items()]


def _evidence(key: str, columns: list[tuple[Field, pa.Array]]) -> Evidence:
    if key == DECIMAL:
        return numbers.mark_evidence([numbers.without_sign(column, field.sign) for field, column in columns])
    return (times.day_evidence if key.startswith(DAY_FIRST) else times.year_evidence)(columns[0][1])


def _without_kind(conventions: Conventions) -> Conventions:
    return {key: value for key, value in conventions.items() if key not in ("format", "delimiters")}


def shared_conventions(usual: Conventions, uses: Iterable[Use]) -> Conventions:
    """For new data: those on which all files of the first one's kind agree."""
    values = {key: {value} for key, value in usual.items()}
    for use in uses:
        if use.kind.follows(usual):
            values.setdefault(use.key, set()).add(use.value)
    return {key: found.pop() for key, found in sorted(values.items()) if len(found) == 1}


def trained_conventions(manifest: Mapping[str, Any]) -> Conventions:
    """Version 0.1 did not record the delimiter, which the decimal mark narrows down, and put every year last."""
    conventions = manifest["conventions"]
    if "format" in conventions:
        return dict(conventions)
    delimiters = {",": ";", ".": ","}.get(conventions.get(DECIMAL), ",;") + "\t| "
    years = {YEAR_LAST + name: True for name in manifest["fields"]}
    return {"format": manifest["format"] or "csv", "delimiters": delimiters, **conventions, **years}


def require_agreement(uses: list[Use]) -> None:
    """Files may differ. But one file may not, nor may a file follow the others where those do not agree."""
    first: dict[Use, Use] = {}
    by_file: dict[tuple[str, str], Use] = {}
    for use in uses:
        if not use.is_assumed:
            first.setdefault(use, use)
            if (earlier := by_file.setdefault((use.key, use.file), use)) != use:
                cause = f"one part of it has {_described(earlier)}, and another {_described(use)}"
                raise DataError(f"{storage.shown(use.file)}: {cause}. {_cure(use)}.")
    for use in uses:
        for other in first.values() if use.is_assumed else ():
            if (other.key, other.kind) == (use.key, use.kind) and other.value != use.value:
                where = "a later part of it" if other.file == use.file else storage.shown(other.file)
                cause = f"some values could have {_described(use)}, or {_described(other)} as {where} has"
                raise DataError(f"{storage.shown(use.file)}: {cause}. {_cure(use)}.")


def _described(use: Use) -> str:
    if use.key == DECIMAL:
        return "a decimal comma" if use.value == "," else "a decimal point"
    return f"the {'day' if use.value else 'month'} first in {quoted(use.key.removeprefix(DAY_FIRST))}"


def _cure(use: Use) -> str:
    return numbers.STATE_THE_MARK if use.key == DECIMAL else times.STATE_THE_ORDER
