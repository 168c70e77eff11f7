"""What a column of numbers is: an amount, a code, or only a row's name."""

import collections
import re
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.arrays import matches
from fullpass.job_init import names
from fullpass.job_init.draft import Entry
from fullpass.job_init.values import Values, says_no_number
from transforms.ops.scaling import signed_log
from transforms.ops.spelling import as_text

FEW = 24
_FEW_WORDS = 10
_SELDOM, _SELDOM_AMONG_AMOUNTS = 0.002, 0.02
"""Shares of rows that may be rejected for a word among numbers. Codes lose nothing as a category, so take fewer."""
_SENTINELS = (-9999, -999, -99, 999, 9999, 99999, 999999)
_WITH_A_UNIT = re.compile(r"[-+(]?[\d., ]+ ?[a-zA-Zµ°]{1,3}\)?")


def is_numeric(values: Values) -> bool:
    """Whether it is worth reading as numbers, though some cells may hold words."""
    odd = [count for word, count in values.words.items() if not says_no_number(word)]
    if not len(values.finite) or pa.types.is_boolean(values.stored_type):
        return False
    if values.is_written and matches(values.stored, r"0\d+").sum() > 0.01 * len(values.finite):
        return False  # codes such as 007
    if len(np.unique(values.finite)) > FEW and sum(odd) < len(values.finite):
        return len(odd) <= _FEW_WORDS or sum(odd) <= _SELDOM_AMONG_AMOUNTS * values.rows
    return sum(odd) <= _SELDOM * values.rows


def has_units(values: Values) -> bool:
    """As `12.5 kg` has, which no number is read from."""
    texts = list(values.counts)[:1000]
    units = collections.Counter(re.sub(r"[-+()\d., ]", "", text) for text in filter(_WITH_A_UNIT.fullmatch, texts))
    return len(texts) > FEW and max(units.values(), default=0) > 0.9 * len(texts)


def with_stand_ins(entry: Entry, values: Values) -> Entry:
    """With `replace` for the few words, and the far-off 999s, that stand where a number is missing."""
    words = [word for word in values.words if not says_no_number(word)]
    stand_ins = [*(words if len(words) <= _FEW_WORDS else ()), *map(as_text, _sentinels(values.finite))]
    if stand_ins:
        entry.options["replace"] = dict.fromkeys(stand_ins, "")
        entry.remark = "`replace` takes these to mean no value"
    return entry


def amounts(values: Values) -> np.ndarray:
    return values.finite[~np.isin(values.finite, _sentinels(values.finite))]


def number_feature(values: Values, may_be_codes: bool) -> Entry | None:
    """None for codes, which make a category."""
    numbers = amounts(values)
    if (numbers == numbers[0]).all() and len(numbers) == values.rows:
        return Entry(values.name, {"type": "number"}, left_out=f"every row has {as_text(float(numbers[0]))}")
    if are_whole(numbers) and (why := _why_an_id(values.name, numbers)):
        return Entry(values.name, {"type": "number"}, left_out=why)
    if may_be_codes and are_whole(numbers) and _are_codes(values.name, numbers):
        return None
    scale: dict[str, Any] = {"scale": "log"} if has_heavy_tail(numbers) else {}
    return with_stand_ins(Entry(values.name, {"type": "number"} | scale), values)


def are_whole(numbers: np.ndarray) -> bool:
    return bool((numbers == np.round(numbers)).all())


def count_from_the_start(distinct: np.ndarray) -> bool:
    """Whether nearly all whole numbers from 0 or 1 up to the largest are among these."""
    return bool(distinct[0] in (0, 1) and len(distinct) >= 0.8 * (distinct[-1] - distinct[0] + 1))


def has_heavy_tail(numbers: np.ndarray) -> bool:
    """And one that a logarithm tames."""
    skew = _skew(numbers)
    return len(np.unique(numbers)) > FEW and skew > 2 and abs(_skew(signed_log(numbers))) < 0.6 * skew


def _skew(numbers: np.ndarray) -> float:
    deviations = numbers - numbers.mean()
    deviations = deviations / (np.abs(deviations).max() or 1)
    return float(np.mean(deviations**3) / (deviations.std() ** 3 or 1))


def _sentinels(numbers: np.ndarray) -> list[float]:
    """Those that repeat, and lie farther from all other values than those spread."""
    others = numbers[~np.isin(numbers, _SENTINELS)]
    if len(np.unique(others)) <= FEW:
        return []
    low, high = others.min() - np.ptp(others), others.max() + np.ptp(others)
    return [float(value) for value in _SENTINELS if not low <= value <= high and (numbers == value).sum() > 1]


def _why_an_id(name: str, numbers: np.ndarray) -> str | None:
    rows, distinct, steps = len(numbers), len(np.unique(numbers)), np.diff(numbers)
    if rows > 4 and np.mean(steps == 1) > 0.9 and (distinct == rows or distinct > max(rows / 3, 2 * FEW)):
        return "it counts the rows"
    # Measurements this close together would have been equal many times over.
    never_meets = distinct == rows > 20 and rows**2 / (2 * (np.ptp(numbers) + 1)) > 10
    is_named = names.hints_at(name, names.IDENTIFIER) and distinct > 0.9 * rows > 4
    is_too_long = 2**53 < np.median(np.abs(numbers)) < 2**64
    if never_meets or is_named or is_too_long or (rows > 1000 and (steps > 0).all()):
        return "it names rows, and measures nothing"
    return None


def _are_codes(name: str, numbers: np.ndarray) -> bool:
    distinct = np.unique(numbers)
    if len(distinct) < 3 or len(distinct) > len(numbers) / 4 or names.hints_at(name, names.AMOUNT):
        return False
    if names.hints_at(name, names.CODE):
        return True
    return count_from_the_start(distinct) and (len(distinct) <= FEW or names.hints_at(name, names.SMALL_CODE))
