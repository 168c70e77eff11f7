"""How the reasons for rejected rows are shown."""

from typing import Any

from fullpass_common.errors import quoted
from fullpass_common.files import storage


def reason_lines(reasons: list[dict[str, Any]]) -> list[str]:
    """Indented, from a manifest's `rejected_reasons`."""
    lines = []
    for entry in reasons:
        example = entry["example"]
        where = f"{storage.shown(example['file'])}, row {example['row']}"
        lines.append(f"  {entry['rows']:,} x {entry['reason']}; first at {where}: {quoted(example['value'])}")
    return lines
