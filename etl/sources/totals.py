"""The row of totals under a spreadsheet's table, which would pass for one very large example."""

import re
from collections.abc import Iterable

REASON = "it is a row of totals"
_LABEL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totale|totaal):?")


def totals_label(cells: Iterable[object]) -> str | None:
    """A row's first value, if that is a word such as "Total". Only a last row that alone has it is taken for totals."""
    first = next((text for cell in cells if cell is not None and (text := str(cell).strip())), "")
    return first if _LABEL.fullmatch(first) else None
