"""Numbers, with either decimal mark and with or without thousands separators, a currency sign or `%`."""

import collections
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import AmbiguityError, Reasons, WrongTypeError, flags, matches, meant
from etl.parsing.evidence import Contrary, Evidence
from transforms.fields import Field
from transforms.ops.spelling import INFINITY, NO, YES

STATE_THE_MARK = 'State which in the source: `decimal: "."` or `decimal: ","`'
_DOUBTFUL = r"[+\x{{2212}}-]?[1-9]\d{{0,2}}[{}]\d{{3}}"
_YES_AND_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_CURRENCIES = "USD EUR GBP JPY CNY INR CHF CAD AUD NZD SEK NOK DKK PLN CZK HUF RON TRY TL RUB BRL MXN ZAR KRW SGD HKD"
_SIGN = rf"[%‰]|[A-Z]{{0,3}}\p{{Sc}}|{_CURRENCIES.replace(' ', '|')}|(?:kr|Fr|Rs|Rp)\.?|zł|Kč|Ft|lei|元|円"


def _pattern(decimal: str) -> str:
    other = "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+"
    in_lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    return rf"[+\x{{2212}}-]?(?:(?:\d+|{grouped}{in_lakhs})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


def mark_evidence(columns: list[pa.Array]) -> Evidence:
    """Of columns of texts that have the same rows."""
    marked = pa.concat_arrays([texts.filter(_has_mark(texts)) for texts in columns])
    marked = _minus_first(pc.utf8_trim_whitespace(marked))
    point, comma = matches(marked, _pattern(".")), matches(marked, _pattern(","))
    votes = collections.Counter({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})
    return Evidence(max(map(len, columns)), int(matches(marked, _DOUBTFUL.format(".,")).sum()), +votes)


def signs_of(texts: pa.Array) -> list[str]:
    """For each text that is a number: its currency sign or `%`, or else the empty text."""
    return _signs(texts).drop_null().to_pylist()


def without_sign(texts: pa.Array, sign: str | None) -> pa.Array:
    if not sign:
        return texts
    sign = rf"[\s\pZ]*{re.escape(sign)}[\s\pZ]*"
    texts = pc.replace_substring_regex(texts, rf"^{sign}-\s*$|^\s*-{sign}$", "0")  # as spreadsheets show accounts
    return pc.replace_substring_regex(texts, rf"^\s*([-+(\x{{2212}}]?){sign}|{sign}([-)]?)\s*$", r"\1\2")


def refuse_doubtful(texts: pa.Array, marks: str) -> None:
    """With no decimal mark known, stop at a value in which one of these marks could be either kind."""
    texts = _minus_first(pc.utf8_trim_whitespace(texts.filter(_has_mark(texts))))
    doubtful = texts.filter(matches(texts, _DOUBTFUL.format(marks)))
    if len(doubtful):
        explanation = f"could have a decimal mark or a thousands separator. {STATE_THE_MARK}"
        raise AmbiguityError(doubtful[0].as_py().lstrip("-"), explanation)


def read_numbers(array: pa.Array, field: Field, decimal: str | None) -> tuple[np.ndarray, Reasons]:
    """Float64 values, with NaN where one is missing or cannot be read.

    With no `decimal`, a text has a decimal point, unless it can only have a comma. The last reason has all faults.
    """
    kind = array.type
    if pa.types.is_string(kind):
        return _from_text(array, field, decimal)
    if field.markers and (pa.types.is_float32(kind) or pa.types.is_float16(kind)):
        return _widened(array.to_numpy(zero_copy_only=False), field.markers), []
    if pa.types.is_decimal(kind):
        array = array.cast(pa.string())  # Arrow's own cast of a decimal does not round correctly
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        raise WrongTypeError("numbers")
    return _as_floats(array), []


def _widened(narrow: np.ndarray, markers: tuple[float, ...]) -> np.ndarray:
    """A marker that the narrow type has rounded becomes the number that the job names."""
    values = narrow.astype(np.float64)
    with np.errstate(over="ignore"):
        for marker, rounded in zip(markers, np.array(markers, narrow.dtype), strict=True):
            if np.isfinite(rounded) and rounded and float(rounded) not in markers:
                values[narrow == rounded] = marker
    return values


def _from_text(written: pa.Array, field: Field, decimal: str | None) -> tuple[np.ndarray, Reasons]:
    mark, other = (",", ".") if decimal == "," else (".", ",")
    may_be_plain = mark == "." and field.sign != "%"
    if may_be_plain and not field.words and (values := plain_numbers(written)) is not None:
        return values, []
    # What stands in for a word is written in the job, and so has a decimal point.
    texts = meant(written, {old: new.replace(".", mark) for old, new in field.words.items()})
    if may_be_plain and (values := plain_numbers(texts)) is not None:
        return values, []
    # A lone letter among other numbers is more likely a slip than a yes or a no.
    truths = dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0") if field.is_yes_or_no else _YES_AND_NO
    figures = _minus_first(meant(pc.ascii_lower(without_sign(texts, field.sign)), truths))
    values, unreadable = _with_mark(figures, mark)
    reasons: Reasons = []
    if unreadable.any():
        by_other, fits_neither = _with_mark(pc.if_else(unreadable, figures, None), other)
        if decimal is None:
            values, unreadable = np.where(unreadable, by_other, values), fits_neither
        other_sign = flags(pc.not_equal(_signs(pc.if_else(fits_neither, texts, None)), field.sign or ""))
        has = f"another sign than the field's {field.sign}" if field.sign else "a sign, which the field has not"
        reasons += [
            (unreadable & ~fits_neither, Contrary(f"not a number with the decimal mark {mark!r}; see `decimal`")),
            (other_sign, Contrary(f"a number with {has}")),
        ]
    if field.sign == "%":
        is_bare = matches(pc.utf8_trim_whitespace(written), f"{_pattern(mark)}|{_pattern(other)}")
        is_share = is_bare & (values != 0) & (np.abs(values) <= 1)
        reasons.append((is_share, Contrary("could be a share or a percentage; write it with its %")))
        values, unreadable = np.where(is_share, np.nan, values), unreadable | is_share
    return values, [*reasons, (unreadable, "not a number")]


def _with_mark(figures: pa.Array, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which texts are none."""
    readable = matches(figures, f"{_pattern(decimal)}|{INFINITY}")
    plain = pc.replace_substring_regex(figures, f"[{',' if decimal == '.' else '.'}{_SPACERS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return _as_floats(pc.if_else(readable, plain, None)), flags(figures.is_valid()) & ~readable


def _signs(texts: pa.Array) -> pa.Array:
    """Null for a text that is no number."""
    figures = rf"[-+(\x{{2212}}]?[.,]?\d[\d.,{_SPACERS}]*?(?:[eE][+-]?\d+)?[-)]?"
    pattern = rf"^[-+(\x{{2212}}]?(?P<before>{_SIGN})?\pZ*{figures}\pZ*(?P<after>{_SIGN})?[-)]?$"
    return pc.binary_join_element_wise(*pc.extract_regex(texts, pattern).flatten(), "")


def plain_numbers(array: pa.Array) -> np.ndarray | None:
    """Its values, if Arrow can read them all."""
    try:
        # A failing cast is slow, so the first rows go ahead.
        _as_floats(array[:256])
        return _as_floats(array)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _as_floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _has_mark(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.match_substring(texts, "."), pc.match_substring(texts, ","))


def _minus_first(texts: pa.Array) -> pa.Array:
    """Accounts write a negative number as (18.75) or as 18.75-."""
    if not pc.any(pc.or_(pc.ends_with(texts, ")"), pc.ends_with(texts, "-"))).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^(?:\((\d[^()]*)\)|(\d[^-]*)-)$", r"-\1\2")
