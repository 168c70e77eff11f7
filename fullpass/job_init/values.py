"""The sampled values of one field, read as the cells of a job would be."""

import collections
import contextlib
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns import mixed
from etl.columns.arrays import WrongTypeError, flags, is_list, matches, simplified
from etl.columns.nested import Nested, single_values
from etl.files.listing import InputFile
from etl.parsing import notation, numbers
from etl.parsing.texts import read_texts, tidy
from transforms.fields import Field
from transforms.ops.spelling import NO_NUMBER

_FIGURES = r"\s*[-+(\x{2212}]?[.,]?\d[\d.,' \x{a0}\x{2009}\x{2019}\x{202f}]*(?:[eE][+-]?\d+)?[-)]?\s*"
_NO_VALUE = re.compile(r"(?i)n/?a|n\.a\.?|#n/a|nan|nat|null|\(null\)|<na>|\\n|\?+")
_NO_NUMBER_EITHER = re.compile(r"(?i)none|nil|missing|unknown|unk|undefined|not available|[-\u2013\u2014]+|\.+")


class Values:
    def __init__(self, name: str, pieces: list[tuple[InputFile, pa.Array]]) -> None:
        self.name, self.pieces = name, pieces
        self.rows = sum(len(column) for _, column in pieces)
        self.decimal: str | None = None
        """The source's, which is set once all fields have been asked, if they settle it."""

    @functools.cached_property
    def nested(self) -> list[Nested]:
        return [Nested.of(column) for _, column in self.pieces if is_list(getattr(column, "storage", column))]

    @functools.cached_property
    def holds_lists(self) -> bool:
        """Records hold even one value as a list."""
        return any((each.sizes > 1).any() for each in self.nested)

    @functools.cached_property
    def _singles(self) -> list[pa.Array]:
        if self.holds_lists:
            raise WrongTypeError("single values")
        return [single_values(column)[0] for _, column in self.pieces]

    @functools.cached_property
    def stored_type(self) -> pa.DataType:
        """Of its single values: text, unless all files agree on another."""
        kinds = {simplified(column[:0])[0].type for column in self._singles if column.null_count < len(column)}
        are_numbers = kinds and all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds)
        return kinds.pop() if len(kinds) == 1 else pa.float64() if are_numbers else pa.string()

    @functools.cached_property
    def stored(self) -> pa.Array:
        """In `stored_type`."""
        columns = [simplified(mixed.as_texts(column, self.decimal or "."))[0] for column in self._singles]
        kind = self.stored_type
        if pa.types.is_string(kind):
            return pc.utf8_trim_whitespace(pa.concat_arrays([read_texts(column)[0] for column in columns]))
        filled = (column if column.null_count < len(column) else pa.nulls(len(column)) for column in columns)
        return pa.concat_arrays([column.cast(kind, safe=False) for column in filled])

    @property
    def is_written(self) -> bool:
        return pa.types.is_string(self.stored_type)

    def written_figures(self) -> pa.Array:
        """Its texts, if most look like numbers, as evidence of the decimal mark."""
        with contextlib.suppress(WrongTypeError):
            if self.is_written:
                columns = [simplified(mixed.as_texts(column, None))[0] for column in self._singles]
                texts = pa.concat_arrays([read_texts(column)[0] for column in columns])
                texts = numbers.without_sign(texts, self._as_field(texts).sign)
                if 2 * matches(texts, _FIGURES).sum() > flags(pc.not_equal(texts, "")).sum():
                    return texts
        return pa.array([], pa.string())

    def _as_field(self, column: pa.Array) -> Field:
        field = Field(self.name, "number")
        return notation.with_notation(field, notation.notations_in(column, field))

    @functools.cached_property
    def texts(self) -> pa.Array:
        """As categories, with the empty one where a value is missing."""
        return tidy(read_texts(self.stored)[0])

    @functools.cached_property
    def _all_counts(self) -> collections.Counter[str]:
        found = self.texts.value_counts()
        return collections.Counter(dict(zip(*(part.to_pylist() for part in found.flatten()), strict=True)))

    @functools.cached_property
    def blanks(self) -> list[str]:
        """Its spellings of "no value", as a category."""
        others = [text for text in self._all_counts if text and text != "NA"]
        among_codes = bool(others) and all(re.fullmatch("[A-Z]{2,4}", text) for text in others)
        among_codes = among_codes and any(len(text) == 2 and text != "NO" for text in others)  # EU, NA, AS
        return [text for text in self._all_counts if _NO_VALUE.fullmatch(text) and not (text == "NA" and among_codes)]

    @functools.cached_property
    def counts(self) -> collections.Counter[str]:
        """Of its categories."""
        blanks = {"", *self.blanks}
        return collections.Counter({text: count for text, count in self._all_counts.items() if text not in blanks})

    @functools.cached_property
    def _as_numbers(self) -> tuple[np.ndarray, np.ndarray]:
        with contextlib.suppress(WrongTypeError):
            field = self._as_field(self.stored)
            if not self.is_written or field.sign or matches(self.stored, _FIGURES).any():
                values, reasons = numbers.read_numbers(self.stored, field, self.decimal)
                is_word = reasons[-1][0] if reasons else np.zeros(self.rows, bool)
                return np.where(np.isfinite(values), values, np.nan), is_word
        return np.full(self.rows, np.nan), np.zeros(self.rows, bool)

    @property
    def numbers(self) -> np.ndarray:
        """NaN where a row has none."""
        return self._as_numbers[0]

    @functools.cached_property
    def finite(self) -> np.ndarray:
        return self.numbers[~np.isnan(self.numbers)]

    @functools.cached_property
    def words(self) -> collections.Counter[str]:
        """What stands among its numbers and would have its row rejected."""
        return collections.Counter(self.stored.filter(self._as_numbers[1]).to_pylist())

    @functools.cached_property
    def ids(self) -> np.ndarray:
        """A number for each row's category."""
        is_blank = flags(pc.is_in(self.texts, pa.array(["", *self.blanks])))
        return np.where(is_blank, np.nan, self.texts.dictionary_encode().indices.to_numpy())


def says_no_number(word: str) -> bool:
    """Among numbers or times, more words mean "no value" than among categories."""
    return word.lower() in NO_NUMBER or bool(_NO_VALUE.fullmatch(word) or _NO_NUMBER_EITHER.fullmatch(word))
