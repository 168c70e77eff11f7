"""What there is to say of the splits: their borders, their shares, and rows that they share."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from etl.read.inventory import Staged
from etl.write.writing import Written
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted
from transforms.artifacts.exposure import caveat
from transforms.job.definition import Job
from transforms.job.sections import SPLITS
from transforms.ops.calendar import PER_SECOND
from transforms.statistics.row_samples import RowSample

_SHARE_TOLERANCE = 0.01


def row_samples(job: Job, staged: Staged, written: Written, splits: Sequence[str]) -> dict[str, RowSample]:
    samples = {split: written.row_samples[split] for split in splits}
    keeps_copies_together = not (
        job.window or job.order_by or job.split.by or job.split.from_ or staged.spreads_repeats
    )
    if keeps_copies_together and len(job.source.paths_by_split()) == 1:
        # Copies do not show how often fresh rows would be equal by chance.
        samples["train"] = samples["train"].each_once()
    return samples


def require_training_values(job: Job, staged: Staged) -> None:
    for column in job.columns if job.preprocess is None else ():
        if column.default is None and "" not in column.replace:
            column.require_values(len(staged.filled_fields.intersection(column.sources)))
    if all(file.splits(file.load(columns=staged.splitter.columns), staged.splitter).all() for file in staged.training):
        groups = f", and more values of {quoted(job.split.by)}" if job.split.by else ""
        cause = f"none of the {sum(file.rows for file in staged.training):,} rows falls in the train split"
        cure = f"It needs more rows{groups}, or a larger share" if job.shares() else "Check it against the data"
        raise DataError(f"split: {cause}. {cure}.")


def refuse_copied_files(staged: Staged) -> None:
    """Rows that are split in the order of their files cannot share a split with their copies in another."""
    rows, sums = staged.report.rows_by_file, staged.report.hashes_by_file
    first: dict[int, tuple[str, int]] = {}
    for path, stop in zip(rows, itertools.accumulate(rows.values()), strict=True):
        original, start = first.setdefault(sums[path] % 2**64, (path, stop - rows[path]))
        if original != path and any(start < cut < stop for cut in staged.splitter.cuts):
            cause = f"{storage.shown(path)} has the same rows as {storage.shown(original)}"
            raise DataError(f"{cause}, so windows that are trained on would be scored too. Remove one of the two.")


def borders(job: Job, staged: Staged, splits: Sequence[str]) -> dict[str, Any] | None:
    """The value of `order_by` at which each split after the first begins."""
    if not job.order_by:
        return None
    starts: dict[str, Any] = dict(zip(staged.splitter.splits[1:], staged.splitter.cuts, strict=True))
    starts = {split: cut for split, cut in starts.items() if split in splits and cut < math.inf}
    unit = getattr(job.needed_fields().get(job.order_by), "time_unit", None)
    if unit or job.order_by in staged.report.time_fields:
        microseconds = {split: round(cut * 1e6 / PER_SECOND[unit or "s"]) for split, cut in starts.items()}
        starts = {split: np.datetime_as_string(np.datetime64(at, "us"), "auto") for split, at in microseconds.items()}
    return {"field": job.order_by, "from": starts}


def split_notes(job: Job, splits: dict[str, Any], samples: dict[str, RowSample]) -> Iterator[str]:
    shares = job.shares()
    room = f". A window's labels need {job.reach:,} steps in one split" * (job.reach > 1)
    divided = sum(splits[split]["examples"] for split in shares or splits if split in splits)
    for split in SPLITS:
        if split not in splits:
            if split in (*shares, *job.split.borders(), *job.source.paths_by_split()):
                yield f"the {split} split is empty, so the run goes on without it" + room
            continue
        share = splits[split]["examples"] / divided
        noise = 1 / divided if job.order_by else 2 / math.sqrt(divided)
        if not job.window and abs(share - shares.get(split, share)) > max(_SHARE_TOLERANCE, noise):
            field = job.order_by or job.split.by
            cause = f"many share a value of {quoted(field)}" if field else "the copies of a row stay together"
            yield f"{split} has {share:.0%} of the rows, since {cause}"
        if split != "train" and (seen := samples[split].share_in(samples["train"])):
            yield caveat(f"the {split} split", seen)
        for name, labels in splits[split]["labels"].items():
            if not labels["present"]:
                yield f"heads.{name}: no row in {split} has a label"
            if count := labels["unseen"]:
                rows = counted(count, job.heads[name].unit)
                yield f"heads.{name}: {rows} in {split} with a label outside its classes, scored as wrong"
