"""Puts together what the stages have found as the manifest."""

import dataclasses
from typing import Any

from etl.parsing.conventions import shared_conventions
from etl.publishing import RunFolder
from etl.read.inventory import Staged
from etl.write import split_checks
from etl.write.writing import ShardWriter, Written
from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage
from fullpass_common.files.checksums import Checksum
from transforms.artifacts.prepared import FORMAT_VERSION, Manifest
from transforms.artifacts.series import SERIES_FILE
from transforms.artifacts.signature_names import signature_names
from transforms.heads.past import past_entry
from transforms.job.definition import Job
from transforms.job.lineage import SOURCE
from transforms.job.sections import SPLITS
from transforms.statistics.profiles import Distribution
from transforms.statistics.row_samples import RowSample, save_samples
from transforms.statistics.stats import Stats, without

_SHOWN_VALUES = 10


@dataclasses.dataclass(frozen=True)
class Analysis:
    """The statistics, and where they came from."""

    stats: dict[str, Stats]
    """By each column's key in the job. Of a vocabulary, only the first values are here."""
    new_files: int = 0
    known_files: int = 0
    """Those whose summaries an earlier run had made."""
    transform_id: str | None = None
    transform_from: str | None = None
    """These two where the transform is that of an earlier run."""

    @classmethod
    def saved(cls, job: Job, stats: dict[str, Stats], run: RunFolder, **origin: Any) -> "Analysis":
        """Vocabularies, which may be large, are written into a file beside the shards."""
        of_features = {name: stats[feature.job_key] for name, feature in job.features.items()}
        vocabularies = {name: found["vocabulary"] for name, found in of_features.items() if "vocabulary" in found}
        storage.write_json(f"{run.path}/vocabularies.json", vocabularies, None, synced=False)
        return cls({key: _with_top_values(found) for key, found in stats.items()}, **origin)


@dataclasses.dataclass(frozen=True)
class Findings:
    """All that is known before the shards are written."""

    job: Job
    run: RunFolder
    staged: Staged
    analysis: Analysis
    writer: ShardWriter
    tasks: int
    parts: int
    """How many of each there are to write."""


def make_manifest(found: Findings, written: Written) -> Manifest:
    """It also writes the small files that the manifest names."""
    job, staged, analysis, run, folder = found.job, found.staged, found.analysis, found.run.id, found.run.path
    report, stats, splits = staged.report, analysis.stats, _splits(job, written, run)
    read, kept, rejected = report.rows_read, report.rows_kept, report.rejections.counts.total()
    examples = sum(split["examples"] for split in splits.values())
    filtered = {"filtered": report.rows_filtered} if job.where else {}
    if read != kept + rejected or (job.window is None and examples != kept):
        raise RuntimeError(f"{read} rows were read, but {examples} written and {rejected} rejected")
    unwindowed = {"unwindowed": kept - written.windowed} if job.window else {}
    if job.window and "train" not in splits:
        cause = f"no sequence in the train split is long enough for a window of {job.window.length:,} rows"
        cause += f" and {job.reach:,} more for its labels" * bool(job.reach)
        cure = "Shorten it, say `remainder: pad`, or check `by` and `order_by`"
        if staged.every:
            cause += f". The steps are {staged.every} apart, and a gap of more than a window ends a sequence"
            cure += ". To close the gaps up, say `every: any`"
        raise DataError(f"window: {cause}. {cure}.")
    samples = split_checks.row_samples(job, staged, written, list(splits))

    for kind in ("arrow", "tfrecord"):
        storage.write_bytes(f"{folder}/check.{kind}", storage.read_bytes(f"{written.check}.{kind}"))
    storage.write_json(f"{folder}/profile.json", _distributions(found, written), None, synced=False)
    save_samples(f"{folder}/row_samples.npz", samples)
    fields, maker = staged.reading.fields, found.writer.maker
    listed_by_tables = [name for table in staged.reading.table_reports.values() for name in table.files("listed", run)]
    detected: dict[str, list[Any]] = {}
    for key, value in sorted(report.detected):
        detected.setdefault(key, []).append(value)
    return {
        "format_version": FORMAT_VERSION,
        "id": run,
        "job": f"{run}/job.yaml",
        "transform_graph": f"{run}/transform_graph",
        "transform_id": analysis.transform_id or run,
        "transform_from": analysis.transform_from,
        "analyzed_files": {"new": analysis.new_files, "known": analysis.known_files},
        "compression": job.output.compression,
        "splits": splits,
        "borders": split_checks.borders(job, staged, list(splits)),
        "rows": {"read": read + report.rows_filtered, "kept": kept, "rejected": rejected} | filtered | unwindowed,
        "rejected_files": [f"{run}/{name}" for name in staged.rejected_files],
        "rejected_reasons": report.rejections.commonest(),
        "notes": _notes(found, splits, samples),
        "format": staged.reading.format,
        "detected": detected,
        "conventions": shared_conventions(staged.reading.conventions, report.conventions),
        "fields": {name: field.describe() for name, field in fields.items()},
        **_of_tables(job, staged, run),
        "derived": sorted(staged.reading.derived),
        "signature_names": signature_names(name for name, field in fields.items() if field.is_input),
        "features": {name: _entry(column.type, stats[column.job_key]) for name, column in job.features.items()},
        "heads": {name: _entry(column.type, stats[column.job_key]) for name, column in job.heads.items()},
        "records": maker.records(),
        "missing_flags": maker.flagged,
        **({"window": maker.window} if job.window else {}),
        "vocabularies": f"{run}/vocabularies.json",
        "profile": f"{run}/profile.json",
        "row_samples": f"{run}/row_samples.npz",
        "check": {"rows": f"{run}/check.arrow", "records": f"{run}/check.tfrecord"},
        "listed_files": [f"{run}/{name}" for name in staged.listed_files] + listed_by_tables,
        "origin": None,
        "checksums": {f"{run}/{name}": dataclasses.asdict(each) for name, each in _checksums(written, found).items()},
    }


def window_entry(job: Job, staged: Staged, stats: dict[str, Stats]) -> dict[str, Any]:
    if not job.window:
        return {}
    for feature in (each for each in job.known_ahead if staged.reading.derived.intersection(each.fields)):
        raise JobError(f"{feature.job_key}: a field from `preprocess` cannot be known ahead. Make it with `derive`.")
    seasons, features = staged.every.seasons_within(job.window.length), job.features.values()
    inputs = [name for name, field in staged.reading.fields.items() if field.is_input]
    known = list(dict.fromkeys(name for feature in job.known_ahead for name in feature.fields))
    # Those of the window's own steps choose first, so that they are the manifest's `signature_names`.
    names = signature_names([*signature_names(inputs).values(), *(f"{name}\0ahead" for name in known)])
    return {
        "every": str(staged.every),
        "has_times": job.window.order_by in staged.report.time_fields,
        "missing_steps": staged.blanks,
        "reach": job.reach,
        "names_ahead": {name: names[f"{name}\0ahead"] for name in known},
        "seasons": seasons,
        "past": {
            name: past_entry(head, features, lambda column: stats[column.job_key], seasons)
            for name, head in job.heads.items()
            if head.looks_ahead
        },
    }


def _of_tables(job: Job, staged: Staged, run: str) -> dict[str, Any]:
    """`tables` goes into the export, and so has nothing of their rows."""
    reading, report = staged.reading, staged.report
    if not reading.recipe:
        return {}
    tables, entries = reading.table_reports, {name: own.entry(run) for name, own in reading.table_reports.items()}
    own = {SOURCE: reading.describe_columns(report.conventions)}
    return {
        "tables": {name: table.described for name, table in tables.items()} | own,
        "joins": {
            name: {"unmatched": report.unmatched.get(name, 0)} | entries[name] for name in job.join if name in entries
        },
        "history": {name: entry for name, entry in entries.items() if name not in job.join},
    }


def _distributions(found: Findings, written: Written) -> dict[str, Any]:
    totals = {split: written.profiles.get(split, {}) for split in SPLITS}
    return {
        job_key: Distribution(axis, {split: total[job_key] for split, total in totals.items() if total}).as_json()
        for job_key, axis in found.writer.profiler.axes.items()
    }


def _checksums(written: Written, found: Findings) -> dict[str, Checksum]:
    folder = found.run.path
    names = ["check.arrow", "check.tfrecord", "vocabularies.json", "profile.json", "row_samples.npz"]
    names += [SERIES_FILE] if found.writer.maker.series else []
    names += [f"transform_graph/{name}" for name in storage.files_below(f"{folder}/transform_graph")]
    sums = dict(zip(names, storage.for_each(lambda name: Checksum.of(f"{folder}/{name}"), names), strict=True))
    return dict(sorted([*sums.items(), *written.checksums.items()]))


def _entry(kind: str, stats: Stats) -> Stats:
    return {"type": kind} | without(stats, "notes")


def _with_top_values(stats: Stats) -> Stats:
    light = without(stats, "vocabulary", "groups")
    return light | {"top": list(stats["vocabulary"])[:_SHOWN_VALUES]} if "vocabulary" in stats else light


def _splits(job: Job, written: Written, run: str) -> dict[str, Any]:
    examples, labels, splits = written.examples, written.labels, {}
    for split in SPLITS:
        if shards := {name: count for (owner, name), count in sorted(examples.items()) if owner == split}:
            splits[split] = {
                "examples": sum(shards.values()),
                "files": [f"{run}/{name}" for name in shards],
                "bytes": written.sizes[split],
                "labels": {
                    name: {state: labels[split, name, state] for state in ("present", "missing", "unseen")}
                    for name in job.heads
                },
            }
    return splits


def _notes(found: Findings, splits: dict[str, Any], samples: dict[str, RowSample]) -> list[str]:
    job, stats = found.job, found.analysis.stats
    notes = list(dict.fromkeys(found.staged.report.notes))[:_SHOWN_VALUES]
    notes += [f"{column.job_key}: {note}" for column in job.columns for note in stats[column.job_key].get("notes", ())]
    return [*notes, *split_checks.split_notes(job, splits, samples)]
