"""The steps from an input to a draft of its job."""

import contextlib
import math
import os
import re
from typing import Any

import chardet
import pyarrow as pa

from etl.columns.arrays import AmbiguityError, WrongTypeError
from etl.files.listing import list_files, match_files
from etl.files.path_fields import pattern_names
from etl.formats.text_files.encoding import EncodingError
from etl.parsing import numbers
from fullpass.job_init import names
from fullpass.job_init.draft import Draft, Entry
from fullpass.job_init.elements.mask_folders import MaskedImages, find_masks
from fullpass.job_init.elements.proposals import element_heads, evident_labels
from fullpass.job_init.features import feature_for
from fullpass.job_init.file_sets import split_named
from fullpass.job_init.groups import split_by_group
from fullpass.job_init.heads import head_for
from fullpass.job_init.layout import Layout, find_layout
from fullpass.job_init.leaks import leave_out_leaks
from fullpass.job_init.opening import request_for, source_of
from fullpass.job_init.sampling import BYTES_READ, Sample, draw_sample
from fullpass.job_init.saving import USAGE
from fullpass.job_init.series import find_series, make_forecast
from fullpass.job_init.tables.proposals import add_tables
from fullpass.job_init.tables.sorting import is_a_table, source_and_tables
from fullpass.job_init.tables.time import choose_time
from fullpass.job_init.trial import try_out, try_tables
from fullpass.job_init.values import Values, says_no_number
from fullpass_common.errors import DataError, JobError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted
from transforms.heads.registry import HEAD_KINDS
from transforms.ops.spelling import NO_NUMBER

_FEWEST_STEPS = 5
_TABLES_TRIED = 3


def draft_job(inputs: list[str], predict: str | None, stated: dict[str, Any], horizon: int | None = None) -> Draft:
    """`inputs` are absolute paths or globs, and `stated` keys of the source."""
    try:
        return _draft(inputs, predict, stated, horizon)
    except EncodingError as error:
        # Figures and repeats would drown the few letters that tell.
        cells = dict.fromkeys(cell for cell in re.split(rb"[,;\t\r\n]|  ", error.sample) if not cell.isascii())
        sample = b" ".join(cells) or error.sample
        found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"]
        if "encoding" in stated or not found:
            raise
    draft = _draft(inputs, predict, stated | {"encoding": found.lower()}, horizon)
    shown = quoted(" ".join(sample.decode(found, "replace").split()))
    draft.state("encoding", found.lower(), f"the text is not UTF-8, so check that {shown} is right")
    return draft


def _draft(inputs: list[str], predict: str | None, stated: dict[str, Any], horizon: int | None) -> Draft:
    evident = [] if predict else _evident_labels(inputs, stated)
    predict = predict or evident[0]
    source, tables = source_and_tables(inputs, predict)
    layout = find_layout([file.path for file in source] if tables else inputs, predict, stated)
    draft = Draft(layout.parts, notes=layout.notes)
    if "pattern" in draft.parts[0].keys() - stated:
        draft.remarks["pattern"] = "each file's label is the name of its folder"
    if evident[1:]:
        draft.notes.append(f"the label is taken to be {quoted(predict)}. --predict may name {listed(evident[1:])} too")
    if layout.masked:
        _derive_masks(draft, layout.masked, layout.labels[0])
    sample, values = _sampled_values(layout)
    if sample.cut_short:
        path = storage.shown(sample.cut_short.path)
        draft.notes.append(f"{path} can only be read from its start, and there was no time to look at all of it")
    _infer_decimal(draft, values)
    _choose_features(draft, layout, values)
    has_media = any(entry.is_media for entry in draft.used)
    of_elements = {} if horizon else element_heads(draft, layout.labels, values)
    draft.heads = [of_elements.get(label) or head_for(values[label], has_media) for label in layout.labels]
    rows = sample.rows_read * max(sum(file.size for file in layout.files) / BYTES_READ, 1)
    if horizon:
        make_forecast(draft, values, rows, horizon)  # in which no column can give away a label, since that lies ahead
    else:
        leave_out_leaks(draft, values)
        if series := find_series(draft, values, rows, takes_numbers=False):
            draft.notes.append(f"the rows are {series.described()}. To forecast N steps, add --horizon N")
    if not draft.used:
        reasons = "".join(f"\n  {quoted(entry.field)}: {entry.left_out}" for entry in draft.features[:10])
        where = storage.shown(layout.files[0].path)
        raise DataError(f"{where} has nothing to predict {listed(layout.labels)} from. Check the input.{reasons}")
    if tables and not horizon:
        choose_time(draft, values)
    if not (draft.time or horizon):
        split_by_group(draft, values)
    _infer_missing(draft, values)
    try_out(draft, sample)
    if tables:
        add_tables(draft, values, tables)
        try_tables(draft)
    return draft


def _evident_labels(inputs: list[str], stated: dict[str, Any]) -> list[str]:
    """Masks and tags are plainly labels. No other field is."""
    files = match_files(inputs)
    tables = files if len(files) == 1 else list(filter(is_a_table, files))
    tables.sort(key=lambda file: (split_named(os.path.basename(file.path)) != "train", -file.size))
    for table in tables[:_TABLES_TRIED]:
        try:
            layout = find_layout([table.path], "", stated)
            values = _sampled_values(layout)[1]
        except DataError:
            if len(files) == 1:
                raise
            continue
        _choose_features(draft := Draft(layout.parts), layout, values)
        if labels := evident_labels(draft.features, values):
            return labels
    if "pattern" not in stated and find_masks(files, "mask"):
        return ["mask"]
    raise JobError(USAGE)


def _derive_masks(draft: Draft, masked: MaskedImages, label: str) -> None:
    """From `path`, and by no pattern, so that new images may have any name and lie anywhere."""
    draft.derive[label], draft.remarks["derive"] = masked.rule.mask_in_sql(), "where the mask of each image lies"
    if masked.has_masks_in_source:
        draft.where, draft.remarks["where"] = masked.rule.is_no_mask_in_sql(), "the masks lie among the images"
    if lone := [file.path for file in masked.images if file.path not in masked.masks]:
        cause = f"there is no mask for {counted(len(lone), 'image')}: {listed(map(os.path.basename, lone), 3)}"
        if "max_rejected" in draft.parts[0]:
            draft.notes.append(cause)
        else:
            draft.state("max_rejected", math.ceil(200 * len(lone) / len(masked.images)) / 100, cause)


def _sampled_values(layout: Layout) -> tuple[Sample, dict[str, Values]]:
    source = source_of(layout.parts)
    fields = [column.name for column in layout.columns if column.name and not column.obstacle]
    files, labels, masks = list_files(source), layout.labels, layout.masked.masks if layout.masked else {}
    if masks:
        fields, files, labels = [*fields, "path"], [file for file in files if file.path in masks], []
    sample = draw_sample(files, request := request_for(source, fields), labels)
    if not sample.pieces:
        where = storage.shown(layout.files[0].path)
        if sample.faults:
            ((reason, _),) = sample.faults.most_common(1)
            raise DataError(f"{where}: none of {counted(sample.rows_read, 'row')} can be read ({reason}). Mend it.")
        raise DataError(f"{where} has no rows. Check the input: it is empty.")
    values = {
        name: Values(name, [(piece.file, piece.rows.columns[request.column_of(field)]) for piece in sample.pieces])
        for name, field in request.fields.items()
    }
    if masks:
        pieces = [(piece.file, pa.array([masks[piece.file.path]])) for piece in sample.pieces]
        values[layout.labels[0]] = Values(layout.labels[0], pieces)
    return sample, values


def _infer_decimal(draft: Draft, values: dict[str, Values]) -> None:
    """A job finds the mark by itself, but stops where no value tells."""
    figures = [each.written_figures() for each in values.values()]
    evidence = numbers.mark_evidence(figures)
    decimal = draft.parts[0].get("decimal") or evidence.verdict(is_complete=True)
    for texts in figures if evidence.doubtful and not decimal else ():
        try:
            numbers.refuse_doubtful(texts, ".," if evidence.leader == "," else ",")
        except AmbiguityError as doubt:
            remark = f"too few values tell the decimal mark, so check how {quoted(doubt.value)} is meant"
            draft.state("decimal", decimal := ".", remark)
            break
    for each in values.values():
        each.decimal = decimal


def _choose_features(draft: Draft, layout: Layout, values: dict[str, Values]) -> None:
    series = names.in_a_series(values)
    named = [where for where, column in enumerate(layout.columns) if column.name]
    for where, column in enumerate(layout.columns[: named[-1] + 1]):
        if not column.name:
            draft.features.append(Entry(f"column {where + 1}", {}, left_out="it has no name"))
        elif column.obstacle:
            draft.features.append(Entry(column.name, {}, left_out=column.obstacle))
        elif column.name not in layout.labels:
            draft.features.append(feature_for(values[column.name], values, column.name not in series))
    in_path = pattern_names(layout.parts[0].get("pattern")) if layout.is_one_example_each else []
    has_image = any(entry.type == "image" for entry in draft.used)
    for entry in draft.used:
        if re.fullmatch(r"__index_level_\d+__", entry.field) and entry.type != "datetime":
            entry.left_out = "it is the index that pandas has saved"
        elif entry.field in in_path:
            entry.left_out = "it comes from the file's name, which new files may not have"
        elif has_image and not entry.is_media and names.hints_at(entry.field, names.OF_A_PICTURE):
            entry.left_out = "it describes the image's file"
    # What looks like a row's number may be the one measurement of a small table.
    for entry in draft.features if not draft.used else ():
        if entry.type == "number" and len(set(values[entry.field].finite)) > _FEWEST_STEPS:
            entry.remark, entry.left_out = f"{entry.left_out}, but no other column is left", ""


def _infer_missing(draft: Draft, values: dict[str, Values]) -> None:
    """A spelling goes into the source, unless it is a value in some other column."""
    needed: list[tuple[Entry, str]] = []
    meaningful: set[str] = set()
    for entry in (each for each in [*draft.used, *draft.heads] if each.field not in draft.derive):
        with contextlib.suppress(WrongTypeError):
            own = values[entry.field]
            if entry.type == "category" or entry.has_classes:
                needed += [(entry, word) for word in own.blanks]
                meaningful.update(own.counts)
            elif entry.type in ("number", "datetime", *HEAD_KINDS):
                words = own.texts.unique().to_pylist() if entry.type == "datetime" else own.words
                needed += [(entry, word) for word in words if says_no_number(word) and word.lower() not in NO_NUMBER]
    for entry, word in needed:
        if word in meaningful:
            entry.options.setdefault("replace", {})[word] = ""
    if everywhere := {word for _, word in needed if word not in meaningful}:
        draft.state("missing", sorted(everywhere.union(draft.parts[0].get("missing", ()))))
