"""The names under which the export takes its fields."""

import keyword
import re
import unicodedata
from collections.abc import Iterable


def signature_names(fields: Iterable[str]) -> dict[str, str]:
    """Each field's own name where a signature can hold it, else a plain one that is like it."""
    fields = list(fields)
    names: dict[str, str] = {}
    taken: set[str] = set()
    # Plain names choose first, so that `age` keeps its name beside `Age`.
    for field in sorted(fields, key=lambda field: field != _identifier(field)):
        name = field if _can_hold(field) and _identifier(field) not in taken else _identifier(field)
        stem, number = name, 1
        while _identifier(name) in taken:
            number += 1
            name = f"{stem}_{number}"
        names[field] = name
        taken.add(_identifier(name))
    return {field: names[field] for field in fields}


def _can_hold(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name)) and not _is_reserved(name.lower())


def _is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name == "self"


def _identifier(name: str) -> str:
    """The Python parameter that TensorFlow would make of a name; two fields cannot share one."""
    plain = unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
    plain = re.sub(r"[^a-z0-9_]", "_", plain).lstrip("_") or "field"
    return f"{plain}_" if _is_reserved(plain) else plain
