"""Fields in files of arrays: the columns of a matrix, one example in each file, and files that are zipped."""

import collections
import dataclasses
import itertools
import os
import re
from typing import Any

import numpy as np

from etl.columns.names import loose_name
from etl.files.listing import InputFile, match_files
from etl.formats.base import ListedColumn
from etl.formats.selectors import find_selector
from fullpass.job_init.file_sets import SPLIT_WORDS, path_values
from fullpass_common.files import storage

_SEPARATE_COLUMNS = 16
_FEW_FILES = 20
_NAMES_OF_LABELS = ("y", "label", "labels", "target", "targets")


def infer_arrays(
    arrays: list[ListedColumn], labels: list[str], files: list[InputFile], keys: dict[str, Any]
) -> tuple[list[ListedColumn], list[str]]:
    """The fields and the labels' names among them. Adds `example` and `fields` to the source's keys, as needed."""
    if "example" not in keys and _is_one_example_each(arrays, labels, files, keys.get("pattern")):
        keys["example"] = "file"
    labels = [label.removeprefix("@") for label in labels] if "example" in keys else labels
    arrays, fields = _sliced(labels, arrays, files[0].path)
    if fields:
        keys["fields"] = fields
    names = {selector_text: name for name, selector_text in fields.items()}
    labels = [names.get(label, label) for label in labels]
    return arrays if keys.get("example") in ("file", "group") else with_rows_of_labels(arrays, labels), labels


def _is_one_example_each(
    arrays: list[ListedColumn], labels: list[str], files: list[InputFile], pattern: str | None
) -> bool:
    """A few files whose paths each give another label hold the rows of a class."""
    if not set(labels) <= path_values(files[0], pattern).keys():
        shapes = [array.shape for array in arrays if array.name in labels]
        return len(files) > 1 and bool(shapes) and all(shape in ((), (1,)) for shape in shapes)
    distinct = {tuple(map(path_values(file, pattern).get, labels)) for file in files[: _FEW_FILES + 1]}
    return len(files) > min(len(distinct), _FEW_FILES)


def _sliced(labels: list[str], arrays: list[ListedColumn], path: str) -> tuple[list[ListedColumn], dict[str, str]]:
    """The arrays, with each that a label is cut from in pieces; and where those pieces are, by their new names."""
    shapes = {array.name: array.shape or () for array in arrays}
    stand_ins = {name: np.broadcast_to(np.float32(0), shape) for name, shape in shapes.items()}
    fields: dict[str, str] = {}
    pieces = []
    taken: dict[str, set[int]] = collections.defaultdict(set)
    for label in labels:
        if label.endswith("]") and label not in shapes:
            selector = find_selector(label, "--predict", stand_ins, path)
            fields[name := _name_of_slice(label)] = label
            pieces.append(ListedColumn(name, shapes[selector.array][:1]))
            is_of_columns = len(shapes[selector.array]) == len(selector.index) == 2
            columns = np.arange(shapes[selector.array][-1])
            taken[selector.array].update(np.ravel(columns[selector.index[1]] if is_of_columns else columns).tolist())
    for array, of_labels in taken.items():
        others = [column for column in range(shapes[array][-1]) if column not in of_labels]
        runs = [list(run) for _, run in itertools.groupby(enumerate(others), lambda pair: pair[1] - pair[0])]
        spans = [f"{run[0][1]}:{run[-1][1] + 1}" if len(run) > 1 else run[0][1] for run in runs]
        for index in others if len(others) <= _SEPARATE_COLUMNS else spans:
            selector_text = f"{array}[:, {index}]"
            fields[name := _name_of_slice(selector_text)] = selector_text
            pieces.append(ListedColumn(name, shapes[array][:1]))
    return [array for array in arrays if array.name not in taken] + pieces, fields


def _name_of_slice(selector_text: str) -> str:
    """`data[:, 0:4]` is data_0_to_4."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=\d):(?=\d)", " to ", selector_text).replace("-", " minus ")))


def with_rows_of_labels(arrays: list[ListedColumn], labels: list[str]) -> list[ListedColumn]:
    """An array of another length cannot be read row by row with them."""
    lengths = [array.shape[:1] for array in arrays if array.shape]
    rows = next((array.shape[:1] for array in arrays if array.name in labels and array.shape), max(lengths, default=()))
    return [
        array
        if (array.shape or ())[:1] == rows or array.name in labels
        else dataclasses.replace(array, obstacle=f"its shape is {list(array.shape or ())}, which has other rows")
        for array in arrays
    ]


def zipped_files(files: list[InputFile], labels: list[str]) -> dict[str, list[InputFile]]:
    """Where `.npy` files hold one field each, as x.npy and y_train.npy do: the files of each field. Else nothing."""
    if len(files) == 1:
        beside = [f"{os.path.dirname(files[0].path)}/{label}.npy" for label in labels]
        files = files + [match_files(path)[0] for path in beside if storage.exists(path) and path != files[0].path]
    fields = collections.defaultdict(list)
    for file in files:
        fields[_without_split(os.path.basename(file.path).partition(".")[0])].append(file)
    names = {loose_name(name): name for name in fields}
    usual = [names[name] for name in _NAMES_OF_LABELS if name in names]
    renamed = {}
    for label in labels:
        name = names.get(loose_name(_without_split(label)), usual[0] if len(usual) == len(labels) == 1 else None)
        if name is None or len(fields) == len(labels):
            return {}
        renamed[name] = label
    return {renamed.get(name, name): own for name, own in fields.items()}


def _without_split(name: str) -> str:
    return "_".join(word for word in re.split(r"[_-]", name) if word.lower() not in SPLIT_WORDS) or name
