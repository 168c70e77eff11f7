"""The passes that bring a source's files to blocks of staged rows, each of which knows its split."""

import dataclasses
from typing import TYPE_CHECKING

from etl.files.listing import InputFile
from etl.parsing.conventions import require_agreement
from etl.read.ledger import Rejections
from etl.read.read_tasks import Divider
from etl.read.reading import Reading
from etl.read.rejection_watch import RejectionWatch
from etl.read.staging import ReadReport, Stager, staged_files
from etl.staging import borders
from etl.staging.files import StagedFile
from etl.staging.repeats import Variety, spread_repeats
from etl.staging.row_keys import RowKeys
from etl.staging.shuffling import ShardTask, all_parts, plan_shards
from etl.staging.sorting import SortTask, plan_sort, sorted_files
from etl.staging.splitting import Splitter
from etl.staging.windows import Cutter, OutlineTask, refuse_regular_ties, window_parts
from fullpass_common.files import storage
from fullpass_common.terminal.progress import progress_bar
from transforms.job.definition import Job
from transforms.job.sections import SPLITS

if TYPE_CHECKING:
    from runners.base import Engine


@dataclasses.dataclass(frozen=True)
class Staged:
    reports: list[ReadReport]
    files: list[StagedFile]
    known: frozenset[str] = frozenset()
    """The paths of the files that hold the rows of known source files, and no others."""
    spreads_repeats: bool = False
    """Whether some equal rows are taken for separate events, and so may be in different splits."""

    @property
    def training(self) -> list[StagedFile]:
        return [file for file in self.files if file.split == "train"]

    @property
    def rejections(self) -> Rejections:
        return Rejections.merge([report.rejections for report in self.reports])


def stage(
    job: Job,
    files: list[InputFile],
    reading: Reading,
    engine: "Engine",
    folder: str,
    limit: int | None = None,
    known: frozenset[str] = frozenset(),
) -> Staged:
    """Read, check and stage the rows. Those of the `known` source files are kept apart from the others."""
    keys = RowKeys(reading.request.fields, is_windowed=job.window is not None)
    watch = None if limit else RejectionWatch.of(files, reading, f"{folder}/scratch/tallies")
    stager = Stager(reading, keys, storage.make_folder(f"{folder}/scratch/staged"), folder, limit, watch)
    if known and not job.window:
        # So that small files fill their tasks, however the new ones lie among the known.
        files = sorted(files, key=lambda file: (SPLITS.index(file.split), file.path not in known))
    groups = (divider := Divider(reading, has_limit=limit is not None)).group(files, known)
    with progress_bar("Reading", None if limit else sum(file.size for file in files), "B"):
        reports = engine.run_tasks("read", groups, stager.stage, divider.cut, divider.most_tasks(groups))

    require_agreement([use for report in reports for use in report.conventions])
    of_known = (report for report in reports if groups[report.group].files[0].path in known)
    staged = Staged(reports, staged_files(reports, keys), frozenset(f.path for r in of_known for f in r.staged))
    staged.rejections.refuse_if_too_many(sum(report.rows_read for report in reports), job.source.max_rejected)
    variety = Variety.merge([report.variety for report in reports])
    if variety.is_low or len(variety.dominant):
        return Staged(
            reports, spread_repeats(staged.files, None if variety.is_low else variety.dominant), spreads_repeats=True
        )
    if not keys.needs_sorting or not staged.files:
        return staged
    part_keys = {path: keys for report in reports for path, keys in report.part_keys.items()}
    tasks = plan_sort(staged.files, part_keys, storage.make_folder(f"{folder}/scratch/sorted"))
    with progress_bar("Sorting", sum(file.rows for file in staged.files), " rows"):
        in_order = sorted_files(engine.run_tasks("sort", tasks, SortTask.merge))
    storage.remove_folder(stager.staging_folder)
    return Staged(reports, in_order)


def splitter_for(job: Job, staged: Staged, engine: "Engine") -> Splitter:
    by_hash = Splitter.by_hash(job.shares())
    if job.order_by and by_hash.cuts:
        brackets = borders.brackets([sketch for each in staged.reports for sketch in each.order_sketches], by_hash.cuts)
        tasks = [borders.CountTask(f"{number:06}", file, brackets) for number, file in enumerate(staged.training)]
        counts = engine.run_tasks("borders", tasks, borders.CountTask.count)
        return Splitter(by_hash.splits, borders.borders(counts, by_hash.cuts), by_time=True)
    if job.order_by or (job.window and not job.split.by):
        return Splitter.by_count(job.shares(), sum(file.rows for file in staged.training))
    return by_hash


def shard_tasks(job: Job, files: list[StagedFile], splitter: Splitter, engine: "Engine") -> list[ShardTask]:
    if (cutter := Cutter.of(job)) is None:
        return plan_shards(all_parts(files), job.output.shards)
    tasks = [OutlineTask(f"{number:06}", file, splitter, cutter.time) for number, file in enumerate(files)]
    outlines = engine.run_tasks("outline", tasks, OutlineTask.outline)
    refuse_regular_ties(job, [outline for of_file in outlines for outline in of_file])
    return plan_shards(window_parts(files, outlines, cutter), job.output.shards, cutter.length / cutter.stride)
