"""How values are spelled, for the job file, the readers and the transform graph alike."""

import math
import re
import unicodedata

NO_NUMBER = ("", "na", "n/a", "nan", "null", "?")
"""What means "no value" in a number or a time, in any letter case."""

YES = ("1", "true", "yes", "t", "y")
NO = ("0", "false", "no", "f", "n")
TRUTH_VALUES = (("true", "True", "TRUE"), ("false", "False", "FALSE"))
"""As JSON, Python and spreadsheets write them."""

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
INFINITY = r"[+-]?(?i:inf|infinity)"
WHOLE_WITH_POINT = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
OUTER_SPACES = r"^[\s\pZ]+|[\s\pZ]+$"


def as_text(value: object) -> str:
    """A value as the category that it stands for: 8.0 is `8`, and the text `007` stays as it is."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return re.sub(WHOLE_WITH_POINT, r"\1", unicodedata.normalize("NFC", str(value)).strip())


def as_number(text: str) -> float | None:
    """The number that a text spells plainly, NaN where it says "no value", else None."""
    if text.lower() in NO_NUMBER:
        return math.nan
    return float(text) if re.fullmatch(f"{NUMBER}|{INFINITY}", text) else None


def is_word(text: str) -> bool:
    """Whether a text is something that a float64 cannot carry into the transform graph."""
    number = as_number(text)
    return number is None or math.isnan(number)


def in_natural_order(values: list[str]) -> list[str]:
    """Sorted as numbers where all are numbers, else as text."""
    return sorted(values) if any(map(is_word, values)) else sorted(values, key=lambda value: (float(value), value))
