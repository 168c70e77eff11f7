"""The first steps of the transform graph: one rule for spaces, `replace`, `missing` and `default`."""

import dataclasses
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fullpass_common.errors import JobError
from transforms.fields import BETWEEN_ITEMS, ITEM_END
from transforms.lazy import Tensor, tf
from transforms.ops import spelling
from transforms.ops.tables import packed_table


@dataclasses.dataclass(frozen=True)
class Rules:
    key: str
    replace: dict[str, str]
    missing: tuple[str, ...]
    default: str | None

    def rewrites(self) -> dict[str, str]:
        """All of the rules as one mapping, in which the empty text is a missing value."""
        blank = self.default or ""
        rewritten = {old: blank if new == "" or new in self.missing else new for old, new in self.replace.items()}
        return dict.fromkeys(self.missing, blank) | ({"": blank} if blank else {}) | rewritten


@dataclasses.dataclass(frozen=True)
class Tokens:
    """A batch of texts, held as its distinct values so that string work is done once for each."""

    distinct: Tensor
    index: Tensor

    @classmethod
    def of(cls, texts: Tensor) -> "Tokens":
        return cls(*tf.unique(texts))

    def spread(self, per_distinct: Tensor) -> Tensor:
        """From one value for each distinct text to one for each row."""
        return tf.gather(per_distinct, self.index)

    def counts(self) -> Tensor:
        size = tf.size(self.distinct, self.index.dtype)
        return tf.raw_ops.DenseBincount(input=self.index, size=size, weights=tf.zeros([0], tf.int64))

    def split(self, separator: str, rules: Rules) -> Tensor:
        """The items listed in each distinct text, as a ragged tensor without empty items."""
        items = tf.strings.split(self.distinct, None if separator == " " else separator)
        flat = rewrite(tidy(items.values), dataclasses.replace(rules, default=None).rewrites())
        items = items.with_values(flat)
        return tf.ragged.boolean_mask(items, items.with_values(tf.not_equal(flat, "")))


def end_to_end(several: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The distinct texts of all, so that one step does the work of many; and how many each has."""
    distinct = [tokens.distinct for tokens in several]
    return tf.concat(distinct, 0), tf.concat(tf.shape_n(distinct), 0)


def lookup(keys: Sequence[str], values: Iterable[Any], texts: Tensor, default: Any, dtype: str = "int64") -> Tensor:
    """A key `True`, from a CSV file, is also found as the `true` of JSON or Parquet."""
    if not keys:
        return tf.fill(tf.shape(texts), tf.constant(default, dtype))
    keys, values = list(keys), list(values)
    for spellings in spelling.TRUTH_VALUES:
        if known := [text for text in spellings if text in keys]:
            keys += (others := [text for text in spellings if text not in known])
            values += [values[keys.index(known[0])]] * len(others)
    return packed_table([[text.encode() for text in keys]], np.array(values, dtype), default).lookup(texts)


def positions(keys: Sequence[str], texts: Tensor) -> Tensor:
    """Where each text stands among the keys; -1 where it does not."""
    return lookup(keys, range(len(keys)), texts, -1)


def strip(texts: Tensor) -> Tensor:
    return tf.strings.regex_replace(texts, spelling.OUTER_SPACES, "")


def tidy(texts: Tensor) -> Tensor:
    """`spelling.as_text`, in the graph."""
    return tf.strings.regex_replace(strip(texts), spelling.WHOLE_WITH_POINT, r"\1", replace_global=False)


def truths_in_lower_case(texts: Tensor) -> Tensor:
    """Each file format has its own letter case for true and false."""
    for usual, *others in spelling.TRUTH_VALUES:
        texts = tf.strings.regex_replace(texts, f"^(?:{'|'.join(others)})$", usual, replace_global=False)
    return texts


def rewrite(texts: Tensor, rewrites: dict[str, str]) -> Tensor:
    if not rewrites:
        return texts
    found = positions(list(rewrites), texts)
    return tf.where(found >= 0, tf.gather(list(rewrites.values()), tf.maximum(found, 0)), texts)


def says_no_value(texts: Tensor) -> Tensor:
    return tf.strings.regex_full_match(texts, f"(?i){'|'.join(map(re.escape, spelling.NO_NUMBER))}")


def require(valid: Tensor, texts: Tensor, message: str) -> Tensor:
    """The texts, or a failure that shows the ones that are not valid."""
    check = tf.debugging.Assert(tf.reduce_all(valid), [message, tf.boolean_mask(texts, ~valid)], summarize=3)
    with tf.control_dependencies([check]):
        return tf.identity(texts)


def as_numbers(texts: Tensor) -> tuple[Tensor, Tensor]:
    """Float64 from decimal text, and which texts are a number or say "no value"."""
    finite = tf.strings.regex_full_match(texts, spelling.NUMBER)
    valid = finite | says_no_value(texts) | tf.strings.regex_full_match(texts, spelling.INFINITY)
    return tf.strings.to_number(tf.where(finite, texts, "nan"), tf.float64), valid


def parse_numbers(texts: Tensor, key: str) -> Tensor:
    """Any other text fails."""
    values, valid = as_numbers(texts)
    with tf.control_dependencies([require(valid, texts, f"{key} needs a number, and got")]):
        return tf.identity(values)


def one_per_row(field: Tensor, key: str) -> Tensor:
    """Of shape `[batch]`. What `preprocess` returns may have any shape."""
    if isinstance(field, tf.RaggedTensor) or field.shape[1:].num_elements() != 1:
        raise JobError(f"{key} needs one value a row, and its field has the shape {field.shape}. Use a tensor.")
    return field if field.shape.rank == 1 else tf.reshape(field, [-1])


def text(field: Tensor | Tokens, rules: Rules, as_typed: bool = False) -> Tokens:
    """A field as tidy texts, with the empty text for a missing one. `as_typed` keeps those that no rule names."""
    tokens = field if isinstance(field, Tokens) else Tokens.of(one_per_row(field, rules.key))
    is_text = tokens.distinct.dtype == tf.string
    texts = tidy(tokens.distinct) if is_text else number_as_text(tokens.distinct)
    rewritten = rewrite(texts, rules.rewrites())
    if as_typed and is_text:
        rewritten = tf.where(tf.equal(rewritten, texts), tokens.distinct, rewritten)
    return Tokens(rewritten, tokens.index)


def blank(dtype: Any) -> float | str:
    """What stands for a missing value of this type."""
    return "" if dtype == tf.string else math.nan


def are_lists(texts: Tensor) -> Tensor:
    return tf.equal(tf.strings.substr(tf.strings.join([" ", texts]), -1, 1), ITEM_END)


def items(texts: Tensor) -> Tensor:
    """Each text's items as a ragged tensor: those of a list, or else what lies between its spaces."""
    spaced = tf.strings.regex_replace(tf.strings.join([texts, " "]), BETWEEN_ITEMS, ITEM_END)
    spaced = tf.strings.regex_replace(spaced, f"^{ITEM_END}", "")
    return tf.strings.split(tf.where(are_lists(texts), texts, spaced), ITEM_END)[:, :-1]


def padded(lists: Tensor, step: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
    """From flat lists to steps of this shape, filled up with zeros; and a mask that is 1 for each real step."""
    lengths = lists.row_lengths() // math.prod(step)
    steps = tf.RaggedTensor.from_row_lengths(tf.reshape(lists.values, [-1, *step]), lengths, validate=False)
    longest = tf.maximum(tf.reduce_max(lengths), 1)
    return (
        tf.ensure_shape(steps.to_tensor(shape=tf.stack([steps.nrows(), longest, *step])), [None, None, *step]),
        tf.ensure_shape(tf.sequence_mask(lengths, longest, tf.float32), [None, None]),
    )


def number_as_text(values: Tensor) -> Tensor:
    """With the fewest digits that give each number back, as a file's number is read. NaN is the empty text."""
    if not values.dtype.is_floating:
        return tf.strings.as_string(values)
    most, *fewer = (17, 16, 15) if values.dtype == tf.float64 else (9, 8, 7, 6)
    texts = tf.strings.as_string(values, precision=most, shortest=True)
    for digits in fewer:
        shorter = tf.strings.as_string(values, precision=digits, shortest=True)
        texts = tf.where(tf.equal(tf.strings.to_number(shorter, values.dtype), values), shorter, texts)
    is_whole = tf.equal(values, tf.round(values)) & (tf.abs(values) < 2.0**63)
    whole = tf.strings.as_string(tf.cast(tf.where(is_whole, values, tf.zeros_like(values)), tf.int64))
    return tf.where(is_whole, whole, tf.where(tf.math.is_nan(values), "", texts))


def numbers(field: Tensor, rules: Rules) -> Tensor:
    """A field as float64, in which whatever is not finite is missing."""
    rewrites = dataclasses.replace(rules, default=None).rewrites()
    if field.dtype == tf.string:
        tokens = Tokens.of(field)
        words = {old: new for old, new in rewrites.items() if spelling.is_word(old)}
        field = tokens.spread(parse_numbers(rewrite(strip(tokens.distinct), words), rules.key))
    given = values = tf.cast(field, tf.float64)
    for old, new in rewrites.items():
        for marker in () if spelling.is_word(old) else as_held(float(old), field.dtype == tf.float32):
            values = tf.where(tf.equal(given, exact(marker)), exact(spelling.as_number(new)), values)
    default = spelling.as_number(rules.default or "")
    return values if default is None or math.isnan(default) else fill_missing(values, default)


def as_held(marker: float, is_float32: bool) -> list[float]:
    """A marker such as -999.9, and what a float32 makes of it."""
    with np.errstate(over="ignore"):
        rounded = float(np.float32(marker))
    # 99999999 rounds to 100000000, which among wider numbers is a value like any other.
    is_ordinary = rounded.is_integer() and abs(rounded) < 2**53 and not is_float32
    return [marker] if is_ordinary or rounded in (marker, 0) or math.isinf(rounded) else [marker, rounded]


def exact(value: Any) -> Tensor:
    """A float64 constant. Left to itself, TensorFlow takes a Python float through float32."""
    return tf.constant(value, tf.float64)


def fill_missing(values: Tensor, stand_in: Any) -> Tensor:
    return tf.where(tf.math.is_finite(values), values, exact(stand_in))
