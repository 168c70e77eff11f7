"""For `predict --runner` with windows: the input as pieces of its sequences, each of which can be answered alone."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from etl.engines.base import Engine
from etl.read.read_tasks import Divider, ReadTask
from etl.staged import sorting
from etl.staged.files import STAGED_BYTES, StagedFile, joined, write_staged
from etl.staged.placing import ENTITY, KEPT, STEP
from runners.prediction.answering import Answers, WindowAnswerer, places_in_sequence
from runners.prediction.inputs import ERROR
from runners.prediction.predicting import Prediction
from transforms.files import storage


@dataclasses.dataclass(frozen=True)
class Piece:
    key: str
    file: StagedFile
    earlier: tuple[StagedFile, ...] = ()
    later: tuple[StagedFile, ...] = ()
    lead: int = 0
    """The rows before it that it needs: its history, from where a window of its first sequence begins."""
    tail: int = 0

    def answered(self, answerer: WindowAnswerer) -> Iterator[tuple[pa.RecordBatch, Answers]]:
        before = _rows_of(self.earlier, -self.lead, None) if self.lead else []
        rows = _marked(joined([*before, *self.file.load().to_batches(), *_rows_of(self.later, 0, self.tail)]))
        found, own = answerer.in_sequence(rows, 0, len(rows)), slice(self.lead, self.lead + self.file.rows)
        yield rows[own], {name: values[own] for name, values in found.items()}

    def ends(self) -> tuple[int | None, int | None, int]:
        """The entities of its first and last rows, unless those cannot be read, and the rows of its last sequence."""
        rows = _marked(joined(self.file.load(columns=[ENTITY, ERROR]).to_batches()))
        first, last = (rows[ENTITY][at].as_py() if rows[KEPT][at].as_py() else None for at in (0, -1))
        return first, last, int(places_in_sequence(rows)[0][-1]) + 1


def sequence_pieces(prediction: Prediction, groups: list[ReadTask], engine: Engine) -> list[Piece]:
    """Rows are staged and sorted as `prepare` does it, so no worker holds more than a piece of a sequence."""
    folder, divider = storage.make_folder(f"{engine.scratch.folder}/staged"), Divider(prediction.reading)

    def stage(task: ReadTask) -> list[tuple[StagedFile, list[sorting.Key]]]:
        return list(_staged(prediction, task, folder))

    staged = dict(itertools.chain(*engine.run_tasks("read", groups, stage, divider.cut, divider.most_tasks(groups))))
    files = list(staged)
    if files and prediction.placer.needs_sorting:
        tasks = sorting.plan_sort(files, {file.path: keys for file, keys in staged.items()}, folder)
        files = sorting.sorted_files(engine.run_tasks("sort", tasks, sorting.SortTask.merge))
    pieces = [Piece(f"{number:06}", file) for number, file in enumerate(files)]
    ends = engine.run_tasks("outline", pieces, Piece.ends) if pieces[1:] else [(None, None, 0)] * len(pieces)

    length, run, last_entity = prediction.window or 1, 0, None
    for index, (first, last, last_run) in enumerate(ends):
        run = run if first is not None and first == last_entity else 0
        lead = min(run, run % length + length)
        earlier = _enough((files[at] for at in reversed(range(index))), lead)[::-1]
        later = _enough((files[at] for at in range(index + 1, len(files))), length - 1)
        pieces[index] = Piece(pieces[index].key, files[index], earlier, later, lead, length - 1)
        run, last_entity = last_run + run * (last_run == files[index].rows), last
    return pieces


def _staged(prediction: Prediction, task: ReadTask, folder: str) -> Iterator[tuple[StagedFile, list[sorting.Key]]]:
    placer, done = prediction.placer, 0
    for rows in _gathered(prediction.batches(task)):
        # The sort drops rows that are not `KEPT`, and here each row needs its line in the output.
        rows = rows.drop_columns([KEPT]).append_column(KEPT, pa.array(np.ones(len(rows), bool)))
        rows = rows.append_column(STEP, pa.array(np.arange(len(rows)) + task.serial(done)))
        rows = sorting.in_order(rows) if placer.needs_sorting else rows
        file = write_staged(f"{folder}/{task.key}-{done}.arrow", "train", rows)
        done += len(rows)
        yield file, sorting.part_keys(rows, file)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting, held = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        if (held := held + batch.nbytes) >= STAGED_BYTES:
            yield joined(waiting)
            waiting, held = [], 0
    if waiting:
        yield joined(waiting)


def _marked(rows: pa.RecordBatch) -> pa.RecordBatch:
    others = [name for name in rows.column_names if name != KEPT]
    return rows.select(others).append_column(KEPT, rows[ERROR].is_null())


def _enough(files: Iterable[StagedFile], rows: int) -> tuple[StagedFile, ...]:
    chosen = []
    for file in files:
        if rows <= 0:
            break
        chosen.append(file)
        rows -= file.rows
    return tuple(chosen)


def _rows_of(files: tuple[StagedFile, ...], start: int, stop: int | None) -> list[pa.RecordBatch]:
    """A slice of the rows of consecutive files, from only the parts that hold it."""
    wanted, batches = range(sum(file.rows for file in files))[start:stop], []
    for file, offset in zip(files, itertools.accumulate((file.rows for file in files), initial=0), strict=False):
        low, high = max(wanted.start - offset, 0), min(wanted.stop - offset, file.rows)
        parts = range(low // file.part_rows, math.ceil(high / file.part_rows))
        batches += file.load(parts).slice(low % file.part_rows, high - low).to_batches()
    return batches
