"""Finds what `--predict` names among a source's fields."""

import difflib
import re

from etl.columns.names import find_columns, loose_name
from etl.formats.base import ListedColumn, Reader
from fullpass.job_init.headers import numbered
from fullpass_common.errors import JobError, listed, quoted, suggestion
from fullpass_common.files import storage


class NoLabelError(JobError):
    """These files lack what is to be predicted."""


def names_in(predict: str, columns: list[str]) -> list[str]:
    """A comma is part of a name inside brackets, and where a column has that name."""
    with_commas = [re.escape(name) + "(?![^,])" for name in sorted(columns, key=len, reverse=True) if "," in name]
    names = re.findall("|".join([*with_commas, r"(?:\[[^\]]*\]|\([^)]*\)|[^,])+"]), predict)
    return list(dict.fromkeys(name if name in columns else name.strip() for name in names if name.strip()))


def is_near(label: str, columns: list[str]) -> bool:
    """Whether it is meant for one of these. For a folder's name, any other word will do."""
    is_slice_or_number = label.endswith("]") or label.isdecimal()
    names = set(map(loose_name, columns)) - {"content"}
    return is_slice_or_number or bool(difflib.get_close_matches(loose_name(label), names, cutoff=0.8))


def found_labels(labels: list[str], columns: list[ListedColumn], reader: Reader, was_named: bool) -> list[str]:
    """As the file spells them. `was_named` says that the names are not the file's own."""
    names, path = [column.name for column in columns], storage.shown(reader.name)
    is_numbered = was_named and names[:1] == numbered(1)
    labels = [f"column_{label}" if is_numbered and label.isdecimal() else label for label in labels]
    labels = [label.lstrip("/") if label.lstrip("/") in names else label for label in labels]
    found = find_columns(dict.fromkeys(labels, "--predict"), names, reader.name)
    for label in labels:
        if label not in found:
            cause = f"--predict: {path} has no {quoted(label)}.{'' if is_numbered else suggestion(label, names)}"
            raise NoLabelError(f"{cause}\n{_advice(columns, is_numbered)}")
        if obstacle := columns[found[label]].obstacle:
            raise NoLabelError(f"--predict: {quoted(label)} in {path} cannot be a label: {obstacle}. Name another.")
    return list(dict.fromkeys(names[found[label]] for label in labels))


def _advice(columns: list[ListedColumn], is_numbered: bool) -> str:
    names = [column.name for column in columns]
    if is_numbered:
        return f"It has no header. Give a column's number, 1 to {len(names)}, or name them: --source columns=a,b,c"
    by_path = "--pattern takes a label from each file's name, as in '{label}_*'."
    if names == ["content"]:
        return f"A label is the name of a file's folder, and these files are not in folders of classes. {by_path}"
    if matrix := next((column for column in columns if len(column.shape or ()) == 2), None):
        by_slice = f"A column of a matrix goes by a slice, such as {quoted(matrix.name + '[:, -1]')}."
        return f"It has: {listed(names)}. {by_slice} {by_path}"
    return f"It has: {listed(names)}."
