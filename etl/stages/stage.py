"""`Stage`: chunks go into Arrow files, and from here on only references to these pass through the pipeline."""

import dataclasses
import functools
import itertools
from typing import Any

import apache_beam as beam

from etl.publishing import RunFolder
from etl.read.chunks import Chunk, ReadReport
from etl.read.inventory import Inventory, Staged, stage_chunk
from etl.stages.read import checked_report, in_source_order
from etl.staging.repeats import spread_repeats
from etl.staging.row_keys import ORDER
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.memory import release_freed_memory
from runners.steps import require_visible, step
from transforms.job.definition import Job


class Stage(beam.PTransform):
    """`Chunk`s, in one PCollection or in several -> one `Staged`. Rejected rows go on record in the run's folder."""

    def __init__(self, job: Job, run: RunFolder) -> None:
        super().__init__()
        self._run, self._stride = run, (job.window.stride or job.window.length) if job.window else 0

    def expand(self, chunks: Any) -> beam.PCollection:
        write = functools.partial(step, _stage, self._run, self._stride)
        if isinstance(chunks, tuple):
            # Staged before they meet, since the local runner holds all that goes into a Flatten.
            each = [part | f"WriteFiles{number}" >> write() for number, part in enumerate(chunks)]
            inventories = each | beam.Flatten()
        else:
            inventories = chunks | "WriteFiles" >> write()
        return (
            inventories
            | "MergeInventories" >> beam.CombineGlobally(Inventory.merge).without_defaults()
            | "CheckRows" >> step(_staged, self._run)
        )


def _stage(chunk: Chunk, run: RunFolder, stride: int) -> Inventory:
    require_visible(run.marker)
    return stage_chunk(chunk, run.work("staged"), run.path, stride)


def _staged(inventory: Inventory, run: RunFolder) -> Staged:
    release_freed_memory()
    storage.remove_folder(run.lookups)
    chunks = sorted(inventory.chunks, key=lambda chunk: in_source_order(chunk.header))
    by_source = itertools.groupby((chunk.header for chunk in chunks), lambda header: header.source)
    *earlier, (reading, report) = (checked_report(list(headers)) for _, headers in by_source)
    if earlier:
        # Of a source whose rows came by way of the user's steps: how its files are written, and what was rejected.
        of_files = [dataclasses.replace(r, rows_read=r.rows_read - r.rows_kept, rows_kept=0) for _, r in earlier]
        if ORDER in reading.request.fields and (lost := sum(each.rows_read for each in of_files)):
            cause = f"ReadSource has rejected {lost:,} rows, and after your own steps the windows would run across them"
            raise DataError(f"window: {cause}. Mend those rows, or give ReadSource's output to Prepare as it is.")
        for each in of_files:
            each.rows_by_file.clear()
        report = ReadReport.merge([*of_files, dataclasses.replace(report, conventions={})])
        of_source = {key: getattr(earlier[0][0], key) for key in ("conventions", "format", "recipe", "table_reports")}
        reading = dataclasses.replace(reading, **of_source)
    has_training_rows = any(c.header.report.rows_kept and c.file and c.file.split == "train" for c in chunks)
    if not (has_training_rows or reading.request.is_new):
        raise DataError("source.path: the train files have no rows that can be used. Check them.")

    staged, variety = Staged.of(reading, report, chunks), inventory.variety
    if not (variety.is_low or len(variety.dominant)):
        return staged
    files = spread_repeats(staged.files, None if variety.is_low else variety.dominant, run.work("staged"))
    return dataclasses.replace(staged, files=files, spreads_repeats=True)
