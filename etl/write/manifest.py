"""Puts together what the passes found as the manifest."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

from etl.parsing.conventions import shared_conventions
from etl.passes import Staged
from etl.read.reading import Reading
from etl.staging.splitting import Splitter
from etl.write import split_checks
from etl.write.writing import Written
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.files.checksums import Checksum
from transforms.artifacts.prepared import FORMAT_VERSION, Manifest, Prepared
from transforms.artifacts.signature_names import signature_names
from transforms.column import Stats
from transforms.job.definition import Job
from transforms.job.sections import SPLITS
from transforms.statistics.measures import Axis
from transforms.statistics.profiles import Distribution, added
from transforms.statistics.row_samples import RowSample, save_samples

_SHOWN_VALUES = 10


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Where the statistics came from."""

    files: int = 0
    known_files: int = 0
    """Those whose summaries an earlier run had made."""
    earlier_run: Prepared | None = None


@dataclasses.dataclass(frozen=True)
class Findings:
    job: Job
    reading: Reading
    staged: Staged
    splitter: Splitter
    stats: dict[str, Stats]
    layout: dict[str, Any]
    written: Sequence[Written]
    axes: dict[str, Axis | None]
    provenance: Provenance


def make_manifest(found: Findings, folder: str) -> Manifest:
    """The manifest of a run's folder. Vocabularies, which may be large, are written into a file beside the shards."""
    job, provenance, run = found.job, found.provenance, folder.rpartition("/")[2]
    reports, rejections = found.staged.reports, found.staged.rejections
    read, splits = sum(report.rows_read for report in reports), _splits(found, run)
    kept, examples = sum(report.rows_kept for report in reports), sum(s["examples"] for s in splits.values())
    if read != kept + rejections.counts.total() or (job.window is None and examples != kept):
        raise RuntimeError(f"{read} rows were read, but {examples} written and {rejections.counts.total()} rejected")
    unwindowed = {"unwindowed": sum(written.unwindowed for written in found.written)} if job.window else {}
    if job.window and "train" not in splits:
        cause = f"no sequence in the train split is long enough for a window of {job.window.length:,} rows"
        raise DataError(f"window: {cause}. Shorten it, say `remainder: pad`, or check `by` and `order_by`.")
    samples = split_checks.row_samples(job, found.staged, found.written, list(splits))

    check = next(written.check for written in found.written if written.check)
    for kind in ("arrow", "tfrecord"):
        storage.write_bytes(f"{folder}/check.{kind}", storage.read_bytes(f"{check}.{kind}"))
    vocabularies = {name: found.stats[feature.job_key].get("vocabulary") for name, feature in job.features.items()}
    storage.write_json(f"{folder}/vocabularies.json", {k: v for k, v in vocabularies.items() if v is not None}, None)
    storage.write_json(f"{folder}/profile.json", _distributions(found), None)
    save_samples(f"{folder}/row_samples.npz", samples)
    fields, earlier_run = found.reading.fields, provenance.earlier_run
    uses = (use for report in reports for use in report.conventions)
    detected: dict[str, list[Any]] = {}
    for key, value in sorted({item for report in reports for item in report.detected}):
        detected.setdefault(key, []).append(value)
    return {
        "format_version": FORMAT_VERSION,
        "id": run,
        "job": f"{run}/job.yaml",
        "transform_graph": f"{run}/transform_graph",
        "transform_id": earlier_run.transform_id if earlier_run else run,
        "transform_from": earlier_run and earlier_run.out,
        "analyzed_files": {"new": provenance.files - provenance.known_files, "known": provenance.known_files},
        "compression": job.output.compression,
        "splits": splits,
        "borders": split_checks.borders(job, found.staged, found.splitter, list(splits)),
        "rows": {"read": read, "kept": kept, "rejected": read - kept} | unwindowed,
        "rejected_files": [f"{run}/{path.rpartition('/')[2]}" for path in rejections.files],
        "rejected_reasons": rejections.commonest(),
        "notes": _notes(found, splits, samples),
        "format": found.reading.format,
        "detected": detected,
        "conventions": shared_conventions(found.reading.conventions, uses),
        "fields": {name: field.describe() for name, field in fields.items()},
        "derived": sorted(found.reading.derived),
        "signature_names": signature_names(name for name, field in fields.items() if field.is_input),
        "features": {name: _entry(column.type, found.stats[column.job_key]) for name, column in job.features.items()},
        "heads": {name: _entry(column.type, found.stats[column.job_key]) for name, column in job.heads.items()},
        "records": found.layout,
        "missing_flags": [
            name for name, column in job.features.items() if column.is_flagged(found.stats[column.job_key])
        ],
        "vocabularies": f"{run}/vocabularies.json",
        "profile": f"{run}/profile.json",
        "row_samples": f"{run}/row_samples.npz",
        "check": {"rows": f"{run}/check.arrow", "records": f"{run}/check.tfrecord"},
        "listed_files": [f"{run}/{report.listed.rpartition('/')[2]}" for report in reports if report.listed],
        "checksums": {f"{run}/{name}": dataclasses.asdict(each) for name, each in _checksums(found, folder).items()},
    }


def _distributions(found: Findings) -> dict[str, Any]:
    totals = {split: added(written.profiles.get(split, {}) for written in found.written) for split in SPLITS}
    return {
        job_key: Distribution(axis, {split: total[job_key] for split, total in totals.items() if total}).as_json()
        for job_key, axis in found.axes.items()
    }


def _checksums(found: Findings, folder: str) -> dict[str, Checksum]:
    names = ["check.arrow", "check.tfrecord", "vocabularies.json", "profile.json", "row_samples.npz"]
    names += [f"transform_graph/{name}" for name in storage.files_below(f"{folder}/transform_graph")]
    sums = dict(zip(names, storage.for_each(lambda name: Checksum.of(f"{folder}/{name}"), names), strict=True))
    return dict(sorted([*sums.items(), *(item for written in found.written for item in written.checksums.items())]))


def _entry(kind: str, stats: Stats) -> Stats:
    entry = {"type": kind} | {key: value for key, value in stats.items() if key not in ("vocabulary", "notes")}
    return entry | {"top": list(stats["vocabulary"])[:_SHOWN_VALUES]} if "vocabulary" in stats else entry


def _splits(found: Findings, run: str) -> dict[str, Any]:
    examples: collections.Counter[tuple[str, str]] = collections.Counter()
    labels: collections.Counter[tuple[str, str, str]] = collections.Counter()
    for written in found.written:
        examples.update(written.examples)
        labels.update(written.labels)
    splits = {}
    for split in SPLITS:
        if shards := {name: count for (owner, name), count in sorted(examples.items()) if owner == split}:
            splits[split] = {
                "examples": sum(shards.values()),
                "files": [f"{run}/{name}" for name in shards],
                "bytes": sum(written.sizes[split] for written in found.written),
                "labels": {
                    name: {state: labels[split, name, state] for state in ("present", "missing", "unseen")}
                    for name in found.job.heads
                },
            }
    return splits


def _notes(found: Findings, splits: dict[str, Any], samples: dict[str, RowSample]) -> list[str]:
    job = found.job
    notes = list(dict.fromkeys(note for report in found.staged.reports for note in report.notes))[:_SHOWN_VALUES]
    notes += [
        f"{column.job_key}: {note}" for column in job.columns for note in found.stats[column.job_key].get("notes", ())
    ]
    return [*notes, *split_checks.split_notes(job, splits, samples)]
