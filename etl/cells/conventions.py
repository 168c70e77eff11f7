"""How a file writes its values: its decimal mark, and for each field of dates whether the day comes first."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from etl.cells import numbers, times
from transforms.errors import DataError, quoted
from transforms.fields import Field
from transforms.files import storage

Conventions = dict[str, Any]
"""By `decimal`, and by `day_first:FIELD`."""

DECIMAL, DAY_FIRST = "decimal", "day_first:"


@dataclasses.dataclass(frozen=True)
class Use:
    """A convention that a task has read a file by."""

    key: str
    value: Any
    is_assumed: bool
    """Whether values with two readings were read by it, though nothing in the file called for it."""
    file: str = dataclasses.field(compare=False)


class FileConventions:
    """A file keeps the conventions that its values call for. Where they call for none, the usual ones stand in."""

    def __init__(self, fields: Iterable[Field], decimal: str | None, usual: Conventions) -> None:
        self.settled: Conventions = {DECIMAL: decimal} if decimal else {}
        self.assumed: Conventions = {}
        self._usual = usual
        self._fields: dict[str, list[Field]] = {}
        for field in fields:
            if field.form == "number" or field.also_number:
                self._fields.setdefault(DECIMAL, []).append(field)
            if (field.form == "time" or field.time_unit) and not field.time_format:
                self._fields.setdefault(DAY_FIRST + field.name, []).append(field)

    def get(self, key: str) -> Any:
        return self.settled.get(key, self._usual.get(key))

    def learn(self, column_of: Callable[[Field], pa.Array]) -> set[str]:
        """Settle what these columns call for. Returns the keys that stay open though some of the values need them."""
        doubts = set()
        for key in self._fields.keys() - self.settled.keys():
            written = [column for column in map(column_of, self._fields[key]) if pa.types.is_string(column.type)]
            value, matters = numbers.decimal_mark(written) if key == DECIMAL else times.day_comes_first(written)
            if value is not None:
                self.settled[key] = value
            elif matters:
                doubts.add(key)
        return doubts

    def assume(self, keys: set[str]) -> None:
        self.assumed |= {key: self._usual.get(key, "." if key == DECIMAL else None) for key in keys}

    def uses(self, file: str) -> list[Use]:
        kinds = ((False, self.settled), (True, self.assumed))
        return [Use(*item, is_assumed, file) for is_assumed, found in kinds for item in found.items()]


def require_agreement(uses: list[Use]) -> None:
    """Files may differ. But one file may not, nor may a file follow the others where those do not agree."""
    first: dict[tuple[str, Any], Use] = {}
    by_file: dict[tuple[str, str], Use] = {}
    for use in uses:
        if not use.is_assumed:
            first.setdefault((use.key, use.value), use)
            if (earlier := by_file.setdefault((use.key, use.file), use)) != use:
                cause = f"one part of it has {_described(earlier)}, and another {_described(use)}"
                raise DataError(f"{storage.shown(use.file)}: {cause}. {_cure(use)}.")
    for use in uses:
        for other in first.values() if use.is_assumed else ():
            if other.key == use.key and other.value != use.value:
                where = "a later part of it" if other.file == use.file else storage.shown(other.file)
                cause = f"some values could have {_described(use)}, or {_described(other)} as {where} has"
                raise DataError(f"{storage.shown(use.file)}: {cause}. {_cure(use)}.")


def _described(use: Use) -> str:
    if use.key == DECIMAL:
        return "a decimal comma" if use.value == "," else "a decimal point"
    return f"the {'day' if use.value else 'month'} first in {quoted(use.key.removeprefix(DAY_FIRST))}"


def _cure(use: Use) -> str:
    return numbers.STATE_THE_MARK if use.key == DECIMAL else times.STATE_THE_ORDER
