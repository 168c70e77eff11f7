"""Texts and categories, which are the same whatever type a file stores them in."""

import decimal
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.arrays import Reasons, WrongTypeError, filled, flags, is_list, matches, simplified
from etl.columns.nested import Nested
from transforms import limits
from transforms.ops.spelling import NUMBER, WHOLE_WITH_POINT, as_text


def read_texts(array: pa.Array, separator: str | None = None) -> tuple[pa.Array, Reasons]:
    """Strings in Unicode's NFC, with the empty one where a value is missing."""
    kind = array.type
    if is_list(array) and separator:
        return _from_lists(array, separator)
    if pa.types.is_nested(kind):
        raise WrongTypeError("single values")
    if pa.types.is_floating(kind):
        distinct = array.cast(pa.float32()).dictionary_encode() if kind == pa.float16() else array.dictionary_encode()
        # NumPy prints the fewest digits that give the stored value back, so a float32 0.1 is `0.1`.
        values = distinct.dictionary.to_numpy().astype(kind.to_pandas_dtype())
        names = ["" if np.isnan(value) else as_text(float(str(value))) for value in values]
        return pa.array(names, pa.string()).take(distinct.indices).fill_null(""), []
    texts = filled(array.cast(pa.string()), "")
    if pa.types.is_decimal(kind):
        texts = _without_last_zeros(_without_exponents(texts))
    if (is_long := pc.binary_length(texts).to_numpy() > limits.CELL_BYTES).any():
        reason = f"longer than {limits.in_units(limits.CELL_BYTES)}"
        return composed(pc.if_else(is_long, "", texts)), [(is_long, reason)]
    return composed(texts), []


def tidy(texts: pa.Array) -> pa.Array:
    """As the transform graph will see them."""
    trimmed = pc.utf8_trim_whitespace(texts)
    if not pc.match_substring(trimmed, ".0").true_count:  # far quicker than compiling the pattern
        return trimmed
    return pc.replace_substring_regex(trimmed, WHOLE_WITH_POINT, r"\1")


def numbers_in(texts: pa.Array) -> np.ndarray:
    """NaN for each that is not plainly a number."""
    return pc.if_else(matches(texts, NUMBER), texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _without_last_zeros(decimals: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(decimals, r"(\.\d*[1-9])0+$", r"\1")


def _without_exponents(decimals: pa.Array) -> pa.Array:
    """Arrow writes a zero with ten decimal places as 0E-10."""
    has_exponent = pc.match_substring(decimals, "E")
    distinct = decimals.filter(has_exponent).dictionary_encode()
    plain = pa.array([f"{decimal.Decimal(text):f}" for text in distinct.dictionary.to_pylist()], pa.string())
    return pc.replace_with_mask(decimals, has_exponent, plain.take(distinct.indices))


def composed(texts: pa.Array) -> pa.Array:
    data = texts.buffers()[2]
    # Every character that NFC changes or joins lies at or above U+0300, whose first byte is 0xCC.
    if not data or np.frombuffer(data, np.uint8).max() < 0xCC:
        return texts
    distinct = texts.dictionary_encode()
    names = [unicodedata.normalize("NFC", text) for text in distinct.dictionary.to_pylist()]
    return pa.array(names, pa.string()).take(distinct.indices)


def _from_lists(lists: pa.Array, separator: str) -> tuple[pa.Array, Reasons]:
    nested = Nested.of(lists)
    lengths = nested.sizes
    items, reasons = simplified(nested.values)
    items, too_long = read_texts(items)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, items), separator)
    joined = pc.if_else(flags(lists.is_valid()) & (lengths == 0), separator, joined)
    row_of_item = np.repeat(np.arange(len(lists)), lengths)
    # A lone item may be a cell that already lists its values.
    cut_apart = flags(pc.match_substring(items, separator)) & (lengths[row_of_item] > 1)
    reasons = [*reasons, *too_long, (cut_apart, f"an item of the list holds the separator {separator!r}")]
    return joined, [(np.isin(np.arange(len(lists)), row_of_item[items_at]), why) for items_at, why in reasons]
