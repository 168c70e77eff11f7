"""Finds the step of sorted rows, and gives each step that has no row a blank one."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from etl.staging.files import STAGED_BYTES, StagedFile, joined, write_staged
from etl.staging.row_keys import ENTITY, GAP, ORDER, PLACE, STEP, STORED, is_field
from etl.staging.sorting import sorted_files
from etl.staging.splitting import POSITION
from fullpass_common.errors import DataError, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.text import percent
from transforms.job.definition import Job
from transforms.job.every import DAY, MONTH, Every

ROW, BLANK, END = 0, 1, 2
"""The values of `GAP`. `END` stands for a gap that ends its sequence."""

_NEARLY_ALL = 0.9
_COUNTED_SPANS = 256

Spans = tuple[collections.Counter[float], int]
"""The commonest distances from a row to the next of its entity, and the count of all."""


def spans_in(file: StagedFile) -> Spans:
    rows = file.load(columns=[ENTITY, ORDER])
    spans = np.diff(rows[ORDER].to_numpy())[np.diff(rows[ENTITY].to_numpy()) == 0].round(5)
    distinct, counts = np.unique(spans, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_COUNTED_SPANS]
    pairs = zip(distinct[commonest].tolist(), counts[commonest].tolist(), strict=True)
    return collections.Counter(dict(pairs)), len(spans)


def usual_step(found: Sequence[Spans], per_second: float) -> Every:
    """That of nearly all rows, or else `any`."""
    counts, total = sum((each for each, _ in found), collections.Counter[float]()), sum(count for _, count in found)
    spans, weights = np.array(list(counts)), np.array(list(counts.values()))
    if not total or not (seconds := round(spans[weights.argmax()] / per_second, 5)):
        return Every()
    months = round(seconds / MONTH)
    # Four weeks pass for a month too, and so are tried first.
    for every in (Every(seconds, True, 0, per_second), Every(months * MONTH, True, months, per_second)):
        if every and weights[every.is_one(spans)].sum() >= _NEARLY_ALL * total:
            return every
    return Every()


@dataclasses.dataclass(frozen=True)
class Filler:
    every: Every
    longest: int
    """The most steps in a gap that does not end its sequence."""
    by: str | None
    times: tuple[str, ...]
    """The columns that hold a row's time."""
    order_by: str

    @classmethod
    def of(cls, job: Job, every: Every) -> "Filler | None":
        if not (job.window and every):
            return None
        # No image or sound can be missing.
        has_files = any(feature.form() in ("image", "audio") for feature in job.features.values())
        times = (ORDER, POSITION) if job.order_by == job.window.order_by else (ORDER,)
        return cls(every, 0 if has_files else job.window.length, job.window.by, times, job.window.order_by or "")

    def missing(self, times: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """How many steps have no row after each row but the last. `follows` says whether the next is its own."""
        return np.maximum(self.every.steps_in(np.where(follows, np.diff(times), 0)) - 1, 0)

    def added(self, missing: np.ndarray) -> np.ndarray:
        """How many rows stand for each gap."""
        return np.where(missing > self.longest, 1, missing)

    def filled(self, rows: pa.RecordBatch, missing: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
        """With blank rows in the gaps, and `GAP`; and where each given row now is. All but the fields is carried on."""
        sizes = np.append(self.added(missing), 0) + 1
        places, before = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(rows)), sizes)
        into_gap = np.arange(len(before)) - places[before]
        gaps = np.where(into_gap, np.where(np.append(missing, 0)[before] > self.longest, END, BLANK), ROW)
        columns = {}
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            if len(before) == len(rows):
                columns[name] = column
            elif name in self.times:
                columns[name] = np.interp(np.arange(len(before)), places, column.to_numpy())
            elif name == PLACE:
                columns[name] = column.to_numpy()[before] + (into_gap.astype(np.uint64) << 40)
            elif (is_field(name) or name.startswith(STORED)) and name.removeprefix(STORED) != self.by:
                columns[name] = pa.concat_arrays([column, blank(column.type)]).take(np.where(gaps, len(rows), before))
            else:
                columns[name] = column.take(before)
        return pa.record_batch(columns | {GAP: gaps.astype(np.int8)}), places


def are_rows(rows: pa.RecordBatch | pa.Table) -> np.ndarray:
    """As opposed to what stands for a gap."""
    return rows[GAP].to_numpy() == ROW if GAP in rows.column_names else np.ones(len(rows), bool)


def blank(kind: pa.DataType) -> pa.Array:
    """One missing value, in the form that fields have."""
    if pa.types.is_fixed_size_list(kind):
        return pa.array([[np.nan] * kind.list_size], kind)
    return pa.array([np.nan if pa.types.is_floating(kind) else [] if pa.types.is_nested(kind) else ""], kind)


@dataclasses.dataclass
class Filled:
    files: list[tuple[int, StagedFile | None]] = dataclasses.field(default_factory=list)
    spans: int = 0
    misfits: int = 0
    blanks: int = 0
    has_clock: bool = False
    """Whether any time is not midnight."""


@dataclasses.dataclass(frozen=True)
class FillTask:
    file: StagedFile
    earlier: StagedFile | None
    """The one whose last row comes before its first."""
    filler: Filler
    stem: str
    keeps_ends: bool
    """If not, a jump of `STEP` is all that shows where a sequence ends."""

    def fill(self) -> Filled:
        lent = [self.earlier.load([self.earlier.parts - 1]).to_batches()[-1][-1:]] if self.earlier else []
        rows, every = joined([*lent, *self.file.load().to_batches()]), self.filler.every
        steps = rows[STEP].to_numpy() + self.file.step_offset
        steps[: len(lent)] += self.earlier.step_offset - self.file.step_offset if self.earlier else 0
        times, entities = rows[ORDER].to_numpy(), rows[ENTITY].to_numpy()
        follows = entities[1:] == entities[:-1]
        # A rejected row has left a jump, and still ends its sequence.
        missing = np.where(np.diff(steps) == 1, self.filler.missing(times, follows), self.filler.longest + 1)
        found = Filled([], int(follows.sum()), int(every.misfits(np.diff(times)[follows]).sum()))
        found.has_clock = bool((times / every.per_second % DAY).any())
        for start, stop in self._stretches(missing):
            filled = self.filler.filled(rows[start:stop], missing[start : stop - 1])[0][bool(start or lent) :]
            found.blanks += int((filled[GAP].to_numpy() == BLANK).sum())
            found.files.append((len(filled), self._written(filled, f"{self.stem}-{len(found.files)}.arrow")))
        return found

    def _stretches(self, missing: np.ndarray) -> Iterator[tuple[int, int]]:
        """Of rows that make one file once they are filled. Each begins with the last of the one before."""
        most = 2 * max(STAGED_BYTES * self.file.rows // self.file.size, self.file.rows)
        files = np.cumsum(self.filler.added(missing) + 1) // most
        starts = [0, *(np.flatnonzero(np.diff(files)) + 1).tolist()]
        return zip(starts, [*(start + 1 for start in starts[1:]), len(missing) + 1], strict=True)

    def _written(self, rows: pa.RecordBatch, path: str) -> StagedFile:
        rows = rows.set_column(rows.column_names.index(STEP), STEP, pa.array(np.arange(len(rows))))
        kept = rows if self.keeps_ends else rows.filter(rows[GAP].to_numpy() != END)
        return write_staged(path, self.file.split, kept)


def plan_fill(files: Sequence[StagedFile], filler: Filler, folder: str, keeps_ends: bool) -> list[FillTask]:
    storage.make_folder(folder)
    return [
        FillTask(file, before if before and before.split == file.split else None, filler, f"{folder}/{n}", keeps_ends)
        for n, (before, file) in enumerate(zip([None, *files], files, strict=False))
    ]


def filled_files(filler: Filler, results: Sequence[Filled]) -> list[StagedFile]:
    spans, misfits = sum(each.spans for each in results), sum(each.misfits for each in results)
    if are_too_many(misfits, spans):
        raise DataError(f"window: {misfit_message(filler, misfits / spans)}")
    return sorted_files([file for each in results for file in each.files])


def are_too_many(misfits: int, spans: int) -> bool:
    return misfits > max((1 - _NEARLY_ALL) * spans, 2)


def misfit_message(filler: Filler, share: float) -> str:
    rows, field = f"{percent(share)} of the rows", quoted(filler.order_by)
    cause = f"{rows} do not lie whole steps of {filler.every} after the one before them in their sequence, by {field}"
    return f"{cause}. Give one row for each step, check that `by` tells the series apart, or prepare with `every: any`."
