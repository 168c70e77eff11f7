"""A column in which some cells are numbers and others text, as JSON, spreadsheets and data frames allow.

The texts follow their file's decimal mark. The numbers must not, or 1.234 would be read as 1234 beside "2,5".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MIXED = pa.struct([("text", pa.string()), ("was a fraction", pa.bool_())])


def mixed_column(texts: pa.Array, cells: Sequence[Any]) -> pa.Array:
    """`texts` are the cells, written with a decimal point."""
    is_fraction = [isinstance(cell, float | np.floating) and cell == cell and not cell.is_integer() for cell in cells]
    if not any(is_fraction):
        return texts
    return pa.StructArray.from_arrays([texts, pa.array(is_fraction)], fields=list(_MIXED), mask=texts.is_null())


def as_texts(column: pa.Array, decimal: str | None = ".") -> pa.Array:
    """With the numbers in this decimal mark, or with None left out. Any other column stays as it is."""
    if column.type != _MIXED:
        return column
    texts, is_fraction = column.flatten()
    return pc.if_else(is_fraction, pc.replace_substring(texts, ".", decimal) if decimal else None, texts)
