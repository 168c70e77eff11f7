"""Works out the source: which files to read, how, and which of their fields are the labels."""

import contextlib
import dataclasses
import os
import statistics
from typing import Any

from etl.columns.names import MissingColumnError
from etl.files.listing import InputFile, match_files
from etl.files.path_fields import pattern_names
from etl.formats.base import ListedColumn, Reader, columns_of
from etl.formats.registry import READERS
from fullpass.job_init import array_fields
from fullpass.job_init.array_examples import reader_of_examples
from fullpass.job_init.class_folders import class_folders
from fullpass.job_init.elements.mask_folders import MaskedImages, find_masks
from fullpass.job_init.file_sets import all_files, by_split, kinds_of_files, partition_keys, path_of, path_values
from fullpass.job_init.headers import header_keys
from fullpass.job_init.labels import NoLabelError, found_labels, is_near, names_in
from fullpass.job_init.opening import format_and_whether_to_state, opened, source_of
from fullpass.job_init.tables.sorting import is_a_table
from fullpass_common.errors import DataError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted

_EMPTY_FILES_PASSED = 20
_DOCUMENTS_IN_A_CLASS, _DOCUMENT_BYTES = 10, 2**16


@dataclasses.dataclass
class Layout:
    parts: list[dict[str, Any]]
    """The keys of the source. Several parts are zipped."""
    columns: list[ListedColumn]
    labels: list[str]
    files: list[InputFile]
    is_one_example_each: bool = False
    notes: list[str] = dataclasses.field(default_factory=list)
    masked: MaskedImages | None = None
    """Where the one label is a file beside each of the source's."""


def find_layout(inputs: list[str], predict: str, stated: dict[str, Any]) -> Layout:
    """That of the most numerous kind of file which has the labels. `stated` are keys of the source."""
    pattern = source_of([stated | {"path": inputs}]).pattern
    files = list({file.path: file for file in match_files(inputs)}.values())
    if masked := None if pattern else find_masks(files, predict):
        layout = _beside_masks(masked, files, inputs, predict, stated)
    else:
        layout = _first_with_labels(kinds_of_files(files, pattern), inputs, predict, stated)
    used = {file.path for file in layout.files}.union(layout.masked.masks.values() if layout.masked else ())
    # The files that a table lists are read through it.
    used.update([*masked.masks, *masked.masks.values()] if masked and is_a_table(layout.files[0]) else ())
    if unused := [file.path for file in files if file.path not in used]:
        names = listed(map(os.path.basename, unused), 5)
        layout.notes.append(f"the source leaves out {counted(len(unused), 'file')} of the input: {names}")
    return layout


def _first_with_labels(kinds: list[list[InputFile]], inputs: list[str], predict: str, stated: dict[str, Any]) -> Layout:
    failures = []
    for kind in kinds:
        try:
            return _zipped(kind, inputs, predict, stated) or _alike(kind, inputs, predict, stated)
        except (NoLabelError, DataError) as error:
            failures.append(error)
    raise failures[0]


def _beside_masks(
    masked: MaskedImages, files: list[InputFile], inputs: list[str], predict: str, stated: dict[str, Any]
) -> Layout:
    """The masks are the label, unless a table has it, or it does not name them and there are folders of classes."""
    kinds = kinds_of_files(tables, None) if (tables := list(filter(is_a_table, files))) else []
    if kinds := kinds + [masked.images] * (not masked.are_named(predict)):
        with contextlib.suppress(NoLabelError, DataError):
            return _first_with_labels(kinds, inputs, predict, stated)
    if len(labels := names_in(predict, [])) > 1 or labels[0] in ("content", "path"):
        cause = f"the one label of these images is their masks, which cannot be called {quoted(predict)}"
        raise NoLabelError(f"--predict: {cause}. Give one other name, such as mask.")
    splits = by_split(masked.in_source, by_file_name=False)
    source = {"path": path_of(splits, inputs, None)} | stated
    return Layout([source], [ListedColumn("content")], labels, all_files(splits), True, masked=masked)


def _zipped(files: list[InputFile], inputs: list[str], predict: str, stated: dict[str, Any]) -> Layout | None:
    if not predict or "pattern" in stated or not all(file.path.lower().endswith(".npy") for file in files):
        return None
    labels = names_in(predict, [])
    fields = array_fields.zipped_files(files, labels)
    arrays = {name: opened(own[0], {}).list_columns() for name, own in fields.items()}
    plain = [dataclasses.replace(own[0], name=name) for name, own in arrays.items() if own[0].name == "data"]
    columns = array_fields.with_rows_of_labels(plain, labels)
    splits = {column.name: by_split(fields[column.name], True) for column in columns if not column.obstacle}
    if not splits.keys() > set(labels):
        return None
    common = [split for split in splits[labels[0]] if all(split in own for own in splits.values())]
    splits = {name: {split: own[split] for split in common} for name, own in splits.items()}
    parts = [{"path": path_of(own, inputs, None), "fields": {name: "data"}} | stated for name, own in splits.items()]
    return Layout(parts, columns, labels, [file for own in splits.values() for file in all_files(own)])


def _alike(files: list[InputFile], inputs: list[str], predict: str, stated: dict[str, Any]) -> Layout:
    """Files that all have the same fields."""
    format_, must_state = format_and_whether_to_state(files[0], stated)
    keys: dict[str, Any] = ({"format": format_} if must_state else {}) | stated
    holds_arrays = "example" in READERS[format_].options
    may_be_examples = holds_arrays or format_ in ("files", "text")
    has_labels_in_paths = "pattern" in keys or len({os.path.dirname(file.path) for file in files}) > 1
    splits = by_split(files, by_file_name=format_ != "files" and not (may_be_examples and has_labels_in_paths))

    # Spreadsheets save tables as .txt too.
    as_table = {"format": "csv"} if format_ == "text" and "format" not in keys else {}
    reader, table_keys = _first_with_columns(splits["train"], keys | as_table, names_in(predict, []))
    reader = reader_of_examples(reader, names_in(predict, []), splits["train"], keys)
    names = [column.name for column in reader.list_columns()]
    in_partition = [key for key in partition_keys(splits["train"]) if key not in names]
    labels = names_in(predict, names := names + in_partition)
    may_be_folders = may_be_examples and "pattern" not in keys and not any(is_near(label, names) for label in labels)
    if labels and may_be_folders and (in_folders := class_folders(splits, labels)):
        splits, keys["pattern"] = in_folders
    in_path = list(dict.fromkeys(pattern_names(keys.get("pattern")) + in_partition))
    if as_table and set(labels) <= set(in_path):
        if _are_documents(splits["train"], keys.get("pattern"), labels):
            format_ = keys["format"] = "files"
        reader = opened(reader.file, keys)
    else:
        keys |= table_keys
    of_file = columns_of(schema) if (schema := reader.file.table_schema) else reader.list_columns()
    columns = [column for column in of_file if column.name not in in_path]

    if holds_arrays:
        columns, labels = array_fields.infer_arrays(columns, labels, splits["train"], keys)
    columns += map(ListedColumn, in_path)
    labels = found_labels(labels, columns, reader, "columns" in table_keys)
    in_files = [keys.get("fields", {}).get(label, label) for label in labels if label not in in_path]
    splits = {name: own for name, own in splits.items() if name == "train" or _has(own[0], keys | as_table, in_files)}
    source = {"path": path_of(splits, inputs, keys.get("pattern"))} | keys
    is_one_each = format_ == "files" or keys.get("example") == "file"
    return Layout([source], columns, labels, all_files(splits), is_one_each)


def _are_documents(files: list[InputFile], pattern: str | None, labels: list[str]) -> bool:
    """With many small files to a class, each is one text. Its lines would otherwise fall in several splits."""
    classes = {tuple(map(path_values(file, pattern).get, labels)) for file in files}
    are_plain = all(file.path.lower().endswith(READERS["text"].extensions) for file in files)
    is_small = statistics.median(file.size for file in files) < _DOCUMENT_BYTES
    return are_plain and is_small and len(files) >= _DOCUMENTS_IN_A_CLASS * len(classes)


def _first_with_columns(
    files: list[InputFile], keys: dict[str, Any], labels: list[str]
) -> tuple[Reader, dict[str, Any]]:
    """With the keys that a table needs to be read so."""
    for file in files[:_EMPTY_FILES_PASSED]:
        if (reader := opened(file, keys, hints=labels)).list_columns():
            found = {"sheet": reader.detected["sheet"]} if "sheet" in reader.detected else {}
            if "columns" in reader.options and "columns" not in keys:
                found |= header_keys(reader, keys | found, labels)
            return opened(file, keys | found, hints=labels) if found else reader, found
    raise DataError(f"{storage.shown(files[0].path)} has no rows. Check the input: it is empty.")


def _has(file: InputFile, keys: dict[str, Any], labels: list[str]) -> bool:
    """A test set is often published without its labels."""
    try:
        if labels:
            opened(file, keys, labels)
    except MissingColumnError:
        return False
    return True
