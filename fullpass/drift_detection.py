"""`drift`: compares the features of new rows with those of the training split."""

import collections
import dataclasses
import tempfile
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.names import MissingColumnError
from etl.earlier_transform import fields_as_prepared
from etl.formats import totals
from etl.formats.base import Request
from etl.lookups.rounds import looked_up
from etl.parsing.texts import tidy
from etl.predict.inputs import ERROR, FAULTY_FIELD, NewRows, as_trained, find_input, input_batches
from etl.read.read_tasks import ReadPlan, ReadTask
from etl.read.reading import without_column
from etl.staging.row_keys import KEPT, RowKeys, is_field
from fullpass_common.errors import DataError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, progress_bar
from fullpass_common.terminal.text import percent
from transforms.artifacts.graph import TransformGraph, to_tensor
from transforms.artifacts.prepared import Prepared
from transforms.features.base import Feature
from transforms.statistics.comparison import Comparison, Finding, usually_unseen
from transforms.statistics.measures import Measures
from transforms.statistics.profiles import Profile, Profiler, Profiles, added

_BYTES_AT_A_TIME = 2**22
_FILES_AT_A_TIME = 64
_COUNTED_UNSEEN, _SHOWN_UNSEEN = 1000, 3


@dataclasses.dataclass
class _Seen:
    rows: int = 0
    profiles: Profiles = dataclasses.field(default_factory=dict)
    unreadable: collections.Counter[str | None] = dataclasses.field(default_factory=collections.Counter)
    """By field. None stands for a fault in the row as a whole."""
    first_errors: dict[str | None, str] = dataclasses.field(default_factory=dict)
    unseen: dict[str, collections.Counter[str]] = dataclasses.field(default_factory=dict)


def drift(prepared: Prepared, given: NewRows) -> dict[str, Any]:
    prepared.require_split("train")
    job = prepared.job
    fields = fields_as_prepared(prepared, inputs_only=True)
    files, source = find_input(prepared, given, fields)
    request = Request(source.without_lists(), fields, is_new=True)
    while True:
        try:
            (reading := as_trained(prepared, given, files, request, filters=True)).open(files[0])
            with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
                seen = _look_at(prepared, looked_up(ReadTask(ReadPlan(reading, files.copy, False), files), folder))
            break
        except MissingColumnError as error:
            request, _ = without_column(request, error, is_field)
    if not seen.rows:
        which = " for which `where` holds" * bool(job.where)
        raise DataError(f"{storage.shown(files[0].path)} has no rows{which}. Give the new data as INPUT.")

    absent = [name for name in fields if name not in request.fields]
    features = {name: _entry(prepared, feature, seen, absent) for name, feature in job.features.items()}
    others = _findings_beside_features(prepared, seen, absent)
    return {
        "drifted": bool(others) or any(entry["drifted"] for entry in features.values()),
        "rows": seen.rows,
        "rejected": seen.unreadable.total(),
        "absent_columns": [source.fields.get(name, name) for name in absent],
        "findings": list(map(dataclasses.asdict, others)),
        "features": features,
    }


def _look_at(prepared: Prepared, task: ReadTask) -> _Seen:
    job, manifest, reading, seen = prepared.job, prepared.manifest, task.plan.reading, _Seen()
    as_given = reading.fields.keys() - manifest["derived"]
    profiler = dataclasses.replace(
        Profiler.of(job, {column.job_key: prepared.stats(column) for column in job.columns}, manifest["derived"]),
        columns=list(job.features.values()),
        axes={job_key: stored.axis for job_key, stored in prepared.distributions.items()},
    )
    graph, fields = TransformGraph.for_inputs(prepared), fields_as_prepared(prepared, inputs_only=True)
    # The graph cannot do without an image or a sound, so a training row stands in for absent columns.
    stand_in = pa.ipc.open_file(storage.read_bytes(prepared.path(manifest["check"]["rows"]))).get_batch(0)
    has_files = any(field.form in ("image", "audio") for field in fields.values())
    with progress_bar("Comparing", None, " rows"):
        for batch in input_batches(task.converters(), RowKeys({}, False), len(task.files) > 1, False, None):
            _note_faults(batch, seen)
            kept = batch.filter(batch[KEPT])
            step = _FILES_AT_A_TIME if has_files else max(_BYTES_AT_A_TIME * len(batch) // batch.nbytes, 1)
            for rows in (kept.slice(start, step) for start in range(0, len(kept), step)):
                columns = {
                    name: rows[name] if name in reading.fields else stand_in[name].take(np.zeros(len(rows), int))
                    for name in fields
                }
                tensors = {name: to_tensor(column, fields[name].tensor_shape) for name, column in columns.items()}
                measures = profiler.measures(tensors, graph(tensors))
                seen.profiles = added([seen.profiles, profiler.profiles(measures)])
                for feature in job.features.values():
                    if feature.type == "category" and feature.sources[0] in as_given:
                        _note_unseen(feature, rows, measures[feature.job_key], seen)
            advance(len(batch))
    return seen


def _note_faults(batch: pa.RecordBatch, seen: _Seen) -> None:
    seen.rows += len(batch)
    faulty = batch.select([FAULTY_FIELD, ERROR]).filter(batch[ERROR].is_valid())
    for field, error in zip(*(column.to_pylist() for column in faulty.columns), strict=True):
        if error.endswith(totals.REASON):
            seen.rows -= 1
            continue
        seen.unreadable[field] += 1
        seen.first_errors.setdefault(field, error)


def _note_unseen(feature: Feature, rows: pa.RecordBatch, measures: Measures, seen: _Seen) -> None:
    counts = seen.unseen.setdefault(feature.name, collections.Counter())
    if len(feature.sources) == 1 and not feature.varies_in_length() and len(counts) < _COUNTED_UNSEEN:
        counts.update(tidy(rows[feature.sources[0]].filter(measures.one_per_row() == -1)).to_pylist())


def _entry(prepared: Prepared, feature: Feature, seen: _Seen, absent: list[str]) -> dict[str, Any]:
    stored, derived = prepared.distributions[feature.job_key], prepared.manifest["derived"]
    training, new = stored.splits["train"], seen.profiles.get(feature.job_key, Profile())
    findings = [finding for name in feature.sources for finding in _findings_of_field(prepared, name, seen, absent)]
    if absent and any(name in absent or name in derived for name in feature.sources):
        new = Profile()

    counts = list(prepared.vocabularies.get(feature.name, {}).values())
    usual = max(usually_unseen(training, counts), *(profile.unseen_share for profile in stored.splits.values()))
    comparison = Comparison(training, new, stored.axis, prepared.id_names(feature), len(prepared.job.features), usual)
    unseen = [value for value, _ in seen.unseen.get(feature.name, collections.Counter()).most_common(_SHOWN_UNSEEN)]
    endings = {"unseen": f", such as {listed(unseen)}" if unseen else "", "scale": ". Has its unit changed?"}
    findings += [Finding(each.kind, each.message + endings.get(each.kind, "")) for each in comparison.findings()]
    has_ids = len(training.tally) and new.present
    return {
        "type": feature.type,
        "drifted": bool(findings),
        "shift": comparison.shift,
        "missing": {"training": training.missing / training.rows, "new": new.missing / new.rows if new.rows else None},
        "unseen": {"usual": usual, "new": new.unseen_share, "values": unseen} if has_ids else None,
        "findings": list(map(dataclasses.asdict, findings)),
    }


def _findings_beside_features(prepared: Prepared, seen: _Seen, absent: list[str]) -> list[Finding]:
    """Of whole rows, and of fields that only `preprocess` or an expression takes."""
    direct = {name for feature in prepared.job.features.values() for name in feature.sources}
    names = [
        name for name in dict.fromkeys([None, *prepared.manifest["fields"], *seen.unreadable]) if name not in direct
    ]
    return [finding for name in names for finding in _findings_of_field(prepared, name, seen, absent)]


def _findings_of_field(prepared: Prepared, name: str | None, seen: _Seen, absent: list[str]) -> list[Finding]:
    if name and name in absent:
        return [Finding("absent", f"the column {quoted(prepared.job.source.fields.get(name, name))} is absent")]
    rows = prepared.manifest["rows"]
    then, now = Profile(rows["read"], rows["rejected"]), Profile(seen.rows, seen.unreadable[name])
    is_more = now.missing / now.rows > then.missing / then.rows
    differs = Comparison(then, now, None, (), len(prepared.job.features)).missing_differs()
    if is_more and (differs or not now.present):
        share = percent(now.missing / now.rows)
        return [Finding("unreadable", f"{share} of the rows cannot be read, as {seen.first_errors[name]}")]
    return []
