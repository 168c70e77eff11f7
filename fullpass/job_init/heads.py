"""Chooses the head that a label makes."""

import collections
from typing import Any

import numpy as np

from etl.columns.arrays import WrongTypeError
from etl.columns.nested import hot_size
from fullpass.job_init import names, number_kinds
from fullpass.job_init.array_kinds import list_of_classes, shapes_of
from fullpass.job_init.draft import Entry
from fullpass.job_init.text_kinds import are_bracketed, list_separator
from fullpass.job_init.values import Values, says_no_number
from fullpass_common.errors import DataError, listed, quoted
from transforms.ops.scaling import signed_log
from transforms.ops.spelling import NO, YES, in_natural_order
from transforms.statistics.look_alikes import likeness

_FEW_CLASSES = 10


def head_for(values: Values, has_media: bool) -> Entry:
    """Beside images and sounds, whole numbers are nearly always classes."""
    try:
        if values.holds_lists:
            return _list_head(values)
        if number_kinds.is_numeric(values) and not _are_classes(values, has_media):
            return _regression(values)
        return _class_head(values, has_media)
    except WrongTypeError:
        raise _unfit(values, f"it holds {values.pieces[0][1].type}", "Name a column of numbers or classes") from None


def _unfit(values: Values, cause: str, cure: str) -> DataError:
    return DataError(f"--predict: {quoted(values.name)} cannot be a label: {cause}. {cure}.")


def _list_head(values: Values) -> Entry:
    if all(hot_size(column) for _, column in values.pieces if column.null_count < len(column)):
        ones = [
            np.bincount(np.repeat(np.arange(len(each.sizes)), each.sizes), each.values.to_numpy(False))
            for each in values.nested
        ]
        is_one_hot = np.mean(np.concatenate(ones) == 1) > 0.99
        if len(set(shapes_of(values))) == 1:
            return Entry(values.name, {"type": "multiclass" if is_one_hot else "multilabel"})
    if separator := list_of_classes(values):
        return _multilabel(values.name, separator)
    if len(set(shapes_of(values))) > 1:
        raise _unfit(values, "its length varies from row to row", "Give each row the same number of values")
    return Entry(values.name, {"type": "regression"})


def _multilabel(name: str, separator: str) -> Entry:
    return Entry(name, {"type": "multilabel"} | ({} if separator == "," else {"separator": separator}))


def _are_classes(values: Values, has_media: bool) -> bool:
    distinct, counts = np.unique(values.finite, return_counts=True)
    if len(distinct) <= 2 or distinct.tolist() == [0, 0.5, 1]:
        return True
    if not number_kinds.are_whole(distinct) or names.hints_at(values.name, names.AMOUNT) or counts.mean() < 2:
        return False
    if len(distinct) <= _FEW_CLASSES or names.hints_at(values.name, names.CODE):
        return True
    # The largest of counts are rare, and those of classes as common as any.
    is_even = len(distinct) <= 2 * number_kinds.FEW and counts.min() > counts.mean() / 4
    return number_kinds.count_from_the_start(distinct) and (has_media or is_even)


def _regression(values: Values) -> Entry:
    numbers = number_kinds.amounts(values)
    options: dict[str, Any] = {"type": "regression"}
    # Most rows would be a rounding error beside the largest.
    spans_sizes = numbers.min() >= 0 and np.quantile(numbers, 0.99) > 20 * np.median(numbers) > 0
    if spans_sizes and number_kinds.has_heavy_tail(numbers):
        options["scale"], numbers = "log", signed_log(numbers)
    squares = np.sort(np.square(numbers - np.median(numbers)))
    has_outliers = len(squares) >= 50 and squares[-(len(squares) // 100 + 1) :].sum() > squares.sum() / 3
    # Where most rows have one value, the least absolute error is that of always guessing it.
    if has_outliers and np.median(squares) > 0:
        options["loss"] = "mae"
    remark = "a few far-off values would rule a squared error" if "loss" in options else ""
    return number_kinds.with_stand_ins(Entry(values.name, options, remark), values)


def _class_head(values: Values, has_media: bool) -> Entry:
    counts = values.counts
    blanks = [text for text in counts if says_no_number(text)] if number_kinds.is_numeric(values) else []
    counts = collections.Counter({text: count for text, count in counts.items() if text not in blanks})
    if len(counts) < 2:
        cause = f"every sampled row has {listed(counts)}" if counts else "it is empty in every sampled row"
        raise _unfit(values, cause, "Check the input, or name another")
    if are_bracketed(counts) and list_separator(counts):
        raise _unfit(values, "its lists are texts with brackets", "Write them as a,b,c, or save them as JSON Lines")
    if separator := list_separator(counts):
        return _multilabel(values.name, separator)
    if number_kinds.has_units(values):
        raise _unfit(values, f"a number is not read from {quoted(next(iter(counts)))}", "Remove the units and signs")
    if len(counts) > max(0.7 * counts.total(), 2 * _FEW_CLASSES):
        cause = f"{counts.total():,} rows have {len(counts):,} values: {listed(values.words or counts, 3)}"
        raise _unfit(values, cause, "A label is a number, or a class that rows share")

    spellings = _other_spellings(counts)
    classes = in_natural_order([text for text in counts if text not in spellings])
    is_yes_or_no = all(text.lower() in (*YES, *NO, "0.5") for text in classes)
    entry = Entry(values.name, {"type": "binary" if len(classes) == 2 or is_yes_or_no else "multiclass"})
    if len(classes) == 2 and not is_yes_or_no:
        entry.options["positive"] = min(reversed(classes), key=lambda text: (text.lower() in NO, counts[text]))
    elif not is_yes_or_no:
        entry.remark = f"such as {quoted(classes[0], 30)} and {quoted(classes[-1], 30)}"
        entry.remark += "; for an amount, say regression" * (number_kinds.is_numeric(values) and not has_media)
    entry.options |= ({"replace": spellings} if spellings else {}) | ({"missing": blanks} if blanks else {})
    return entry


def _other_spellings(counts: collections.Counter[str]) -> dict[str, str]:
    """From each word that is a commoner one in another case, or with a full stop, to that one."""
    usual: dict[str, str] = {}
    spellings = {}
    for text, _ in counts.most_common():
        plain = likeness(text)
        if len(text) > 2 and usual.setdefault(plain, text) != text:
            spellings[text] = usual[plain]
    return spellings if len(usual) > 1 else {}
