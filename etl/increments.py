"""Decides whether the statistics of an earlier run can be kept, and only files that were added be analyzed."""

import dataclasses
from typing import Any

from etl.publishing import RunFolder
from etl.read.inputs import Inputs
from etl.read.inventory import Staged
from etl.read.reading import Reading
from etl.reuse import changed_listed_file, settings_digest
from etl.staging.files import StagedFile
from etl.staging.splitting import Splitter
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.files.checksums import Checksum, damage_to
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from transforms.artifacts.prepared import FORMAT_VERSION, Prepared, current_id, read_versioned
from transforms.job.definition import Job
from transforms.statistics import summary_files

_FOLDER, _ROWS = "summaries", "rows.json"


@dataclasses.dataclass(frozen=True)
class Increment:
    """What an earlier run has analyzed."""

    folder: str
    files: int
    rows: int
    """Those that were kept from its training files, whichever split they fell in."""


@dataclasses.dataclass(frozen=True)
class AnalysisPlan:
    files: list[StagedFile]
    """Those with training rows that no earlier summary has."""
    splitter: Splitter
    earlier: Increment | None
    kept_in: str | None
    """The folder that gets the summaries of all rows."""
    source_files: int


@dataclasses.dataclass(frozen=True)
class Summaries:
    """Which summaries an analysis may start from, and whether it keeps its own."""

    source_files: int = 0
    earlier: Increment | None = None
    folder: str | None = None
    """For the record of what was analyzed, where files may be added later."""
    can_be_added_to: bool = False

    def known_paths(self) -> frozenset[str]:
        return frozenset(read_versioned(f"{self.earlier.folder}/index.json")["files"] if self.earlier else ())

    def plan(self, staged: Staged) -> AnalysisPlan:
        """Only the staged rows show whether the earlier summaries still hold."""
        earlier, rows = self.earlier, sum(file.rows for file in staged.training if file.path in staged.known)
        if earlier and staged.spreads_repeats:
            analyzing_all("rows repeat so often that their splits depend on their counts")
            earlier = None
        if earlier and rows != earlier.rows:
            analyzing_all(f"the earlier ones now give {rows:,} rows, not {earlier.rows:,}")
            earlier = None
        if folder := None if staged.spreads_repeats else self.folder:
            all_rows = sum(file.rows for file in staged.training)
            storage.write_json(f"{storage.make_folder(folder)}/{_ROWS}", all_rows, synced=False)
        files = [file for file in staged.training if not (earlier and file.path in staged.known)]
        kept_in = folder if self.can_be_added_to else None
        return AnalysisPlan(files, staged.splitter, earlier, kept_in, self.source_files)


@dataclasses.dataclass(frozen=True)
class SummaryCache:
    """All that the summaries of a run's training files depend on."""

    job: Job
    inputs: Inputs
    reading: Reading
    limit: int | None

    @property
    def may_grow(self) -> bool:
        """Not a file that is named alone, since keeping its summaries would slow the commonest case for nothing."""
        paths = self.job.source.paths_by_split().values()
        is_alone = list(paths) == [file.path for file in self.inputs.files]
        return self.limit is None and bool(self.inputs.files) and not is_alone

    def _obstacle(self) -> str | None:
        """Why the summaries of some files cannot be added to those of others."""
        job = self.job
        if job.join or job.history:
            return "joins and history can change the earlier rows"
        if job.split.stratify or job.split.from_:
            return "this `split` depends on all rows"
        if job.order_by or (job.window and not job.split.by):
            return "a split by time moves with each new row"
        if job.window and (job.window.by or job.window.order_by):
            return "the rows of all files are sorted together for the windows"
        if self.reading.has_analyzers:
            return "`preprocess` has an analyzer"
        return None if self._settings() else "the job holds a Python callable, which may have changed"

    def summaries_for(self, run: RunFolder, from_scratch: bool) -> Summaries:
        earlier = None if from_scratch else self._increment_on(run.out)
        folder = f"{run.path}/{_FOLDER}" if self.may_grow else None
        return Summaries(len(self.inputs.files), earlier, folder, not self._obstacle())

    def complete(self, run: RunFolder) -> None:
        """Once the analysis has kept its summaries, record beside them what they depend on."""
        if not storage.exists(f"{(folder := f'{run.path}/{_FOLDER}')}/{_ROWS}"):
            return
        storage.remove_partial(folder)
        names = storage.names_in(folder)
        sums = storage.for_each(lambda name: dataclasses.asdict(Checksum.of(f"{folder}/{name}")), names)
        record = {
            "format_version": FORMAT_VERSION,
            "settings": self._settings(),
            "rows": storage.read_json(f"{folder}/{_ROWS}"),
            "files": self._files(),
            "checksums": dict(zip(names, sums, strict=True)),
        }
        storage.write_json(f"{folder}/index.json", record, None, synced=False)

    def _increment_on(self, out: str) -> Increment | None:
        """Where files were added to the data in `out`, and that does not do, it says why."""
        if not self.may_grow or current_id(out) is None:
            return None
        earlier = Prepared(out)
        folder = earlier.path(f"{earlier.manifest['id']}/{_FOLDER}")
        try:
            record = read_versioned(f"{folder}/index.json")
        except (OSError, DataError):
            return None
        now = self._files()
        if not (now.keys() - record["files"].keys() and now.keys() & record["files"].keys()):
            return None
        if reason := self._obstacle() or self._outdated(earlier, folder, record, now):
            analyzing_all(reason)
            return None
        return Increment(folder, len(record["files"]), record["rows"])

    def _outdated(self, earlier: Prepared, folder: str, record: dict[str, Any], now: dict[str, Any]) -> str | None:
        if record["settings"] != self._settings():
            return "the job, its code or the way in which the files are read has changed"
        for path, then in record["files"].items():
            if path not in now:
                return f"{storage.shown(path)} is no longer among them"
            if not set(then) & set(now[path]):
                return f"{storage.shown(path)} has changed"
        for name, checksum in record["checksums"].items():
            if damage := damage_to(f"{folder}/{name}", Checksum(**checksum), by_content=True):
                return f"{storage.shown(folder)}/{name} {damage}"
        return changed_listed_file(earlier)

    def _files(self) -> dict[str, list[str]]:
        return {file.path: self.inputs.fingerprints(file) for file in self.inputs.files}

    def _settings(self) -> str | None:
        fields = {name: [field.describe(), field.hot_size] for name, field in self.reading.fields.items()}
        conventions = sorted(self.reading.conventions.items())
        columns = self.reading.recipe and self.reading.describe_columns(())
        return settings_digest(self.job, summary_files.VERSION, fields, conventions, columns, with_paths=False)


def analyzing_all(reason: str) -> None:
    log.warning(plain(f"files were added, but all are analyzed again, since {reason}"))
