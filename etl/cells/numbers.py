"""Numbers, with either decimal mark and with or without thousands separators."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import AmbiguityError, Reasons, WrongTypeError, flags, matches, meant
from transforms.fields import Field
from transforms.values.spelling import INFINITY, NO, YES

STATE_THE_MARK = 'State which in the source: `decimal: "."` or `decimal: ","`'
_DOUBTFUL = r"[+\x{{2212}}-]?[1-9]\d{{0,2}}[{}]\d{{3}}"
_EVIDENCE_ROWS = 2000
_YES_AND_NO = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_SPACERS = " \u00a0\u202f\u2009'\u2019"


def _pattern(decimal: str) -> str:
    other = "," if decimal == "." else "."
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+"
    in_lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    return rf"[+\x{{2212}}-]?(?:(?:\d+|{grouped}{in_lakhs})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"


def decimal_mark(columns: list[pa.Array]) -> tuple[str | None, bool]:
    """The mark that most of the values call for, where any can be read in only one way; and whether any has two."""
    lead, matters = 0, False
    for texts in columns:
        marked = _with_marks(texts)
        # Only where the first values tell nothing are all looked at.
        for some in (marked[:_EVIDENCE_ROWS], marked[_EVIDENCE_ROWS:]):
            if own := int(matches(some, _pattern(".")).sum()) - int(matches(some, _pattern(",")).sum()):
                break
            matters = matters or bool(matches(some, _DOUBTFUL.format(".,")).any())
        lead += own
    return "." if lead > 0 else "," if lead < 0 else None, matters


def refuse_doubtful(texts: pa.Array, marks: str) -> None:
    """With no decimal mark known, stop at a value in which one of these marks could be either kind."""
    texts = _sign_first(pc.utf8_trim_whitespace(texts))
    doubtful = texts.filter(matches(texts, _DOUBTFUL.format(marks)))
    if len(doubtful):
        explanation = f"could have a decimal mark or a thousands separator. {STATE_THE_MARK}"
        raise AmbiguityError(doubtful[0].as_py().lstrip("-"), explanation)


def read_numbers(array: pa.Array, field: Field, decimal: str) -> tuple[np.ndarray, Reasons]:
    """Float64 values, with NaN where one is missing or cannot be read."""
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


def _from_text(texts: pa.Array, field: Field, decimal: str) -> tuple[np.ndarray, Reasons]:
    if decimal == "." and not field.words and (values := _if_plain(texts)) is not None:
        return values, []
    # What stands in for a word is written in the job, and so has a decimal point.
    texts = meant(texts, {old: new.replace(".", decimal) for old, new in field.words.items()})
    if decimal == "." and (values := _if_plain(texts)) is not None:
        return values, []
    texts = _sign_first(meant(pc.ascii_lower(texts), _YES_AND_NO))
    # A lone letter among other numbers is more likely a slip than a yes or a no.
    if not (matches(texts, _pattern(decimal)) & ~matches(texts, "[01]")).any():
        texts = meant(texts, dict.fromkeys(YES, "1") | dict.fromkeys(NO, "0"))
    readable = matches(texts, f"{_pattern(decimal)}|{INFINITY}")
    plain = pc.replace_substring_regex(texts, f"[{',' if decimal == '.' else '.'}{_SPACERS}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    unreadable = flags(texts.is_valid()) & ~readable
    other_mark = unreadable & matches(texts, _pattern("," if decimal == "." else "."))
    reasons = [(other_mark, f"not a number with the decimal mark {decimal!r}"), (unreadable, "not a number")]
    return _as_floats(pc.if_else(readable, plain, None)), reasons


def _if_plain(texts: pa.Array) -> np.ndarray | None:
    try:
        # A failing cast is slow, so the first rows go ahead.
        _as_floats(texts[:256])
        return _as_floats(texts)
    except pa.ArrowInvalid:
        return None


def _as_floats(array: pa.Array) -> np.ndarray:
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _with_marks(texts: pa.Array) -> pa.Array:
    has_mark = pc.or_(pc.match_substring(texts, "."), pc.match_substring(texts, ","))
    return _sign_first(pc.utf8_trim_whitespace(texts.filter(has_mark)))


def _sign_first(texts: pa.Array) -> pa.Array:
    """Accounts write a negative number as (18.75) or as 18.75-."""
    if not pc.any(pc.or_(pc.ends_with(texts, ")"), pc.ends_with(texts, "-"))).as_py():
        return texts
    return pc.replace_substring_regex(texts, r"^(?:\((\d[^()]*)\)|(\d[^-]*)-)$", r"-\1\2")
