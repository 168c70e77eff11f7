"""From data to a model: `init`, `prepare`, `train`, `run` and `tune`."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import trainer
from fullpass.api.showing import say, write_report
from fullpass.job_init.saving import checked_draft, save_job
from fullpass.reporting.report import Report
from fullpass.source_keys import OF_A_NEW_JOB, require_keys
from fullpass.summary import preparation_summary
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from trainer.fit.cluster import cluster_role
from trainer.folders import check_training_folders
from trainer.job_choice import require_heads, training_job
from trainer.summary import trial_line, tuning_summary
from trainer.task import Path, finish
from transforms.artifacts.prepared import Manifest, Prepared, current_id
from transforms.job.definition import Job
from transforms.job.job_file import JobLike, as_job, mapping_in


def init(
    data: Any,
    predict: str | Sequence[str] | None = None,
    *,
    source: Mapping[str, Any] | None = None,
    output: Path | None = None,
    force: bool = False,
    horizon: int | None = None,
) -> dict[str, Any]:
    """Look at data, and return a job to start from, as a mapping that the other functions take.

    `data` is a path, a list of paths, a data frame or a dict of arrays. `predict` names the labels. `source` has keys
    such as `encoding` or `pattern`. With `output`, the job is also written as a file, which only `force` replaces.
    With `horizon`, it forecasts that many steps of a series.
    """
    from fullpass.job_init.job_text import job_text

    labels, stated = predict if isinstance(predict, str | None) else ",".join(predict), dict(source or {})
    require_keys(stated, OF_A_NEW_JOB)
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple):
        draft = checked_draft(paths, labels, stated, horizon)
        if output:
            save_job(job_text(draft, os.path.dirname(storage.absolute(output))), output, force)
        say(text := job_text(draft, None))
        return mapping_in(text)
    if output:
        raise JobError("a job file cannot hold data that is in memory. Save the data as a file, and give its path.")
    from etl.read import in_memory
    from transforms.job.sections import Source

    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        table = in_memory.with_absolute_paths(in_memory.table_of(given := Source(data=data)))
        (file,), _ = in_memory.as_files(table, given, folder)
        text = job_text(checked_draft([file.path], labels, stated, horizon), None)
    job = mapping_in(text)
    job["source"] = {key: value for key, value in job["source"].items() if key not in ("path", "format")}
    say(text.replace(file.path, "(in memory)"))
    return job | {"source": job["source"] | {"data": data}}


def prepare(
    job: JobLike,
    out: Path,
    options: Any = None,
    *,
    limit: int | None = None,
    force: bool = False,
    transform_from: Path | None = None,
) -> Manifest:
    """Turn a job's source into normalized shards in `out`, write the report, and return the manifest.

    `job` is a job file's path, a mapping or a `Job`. The other arguments are those of `etl.prepare`.
    """
    manifest = _prepare(as_job(job), out, options, limit=limit, force=force, transform_from=transform_from)
    if manifest:
        write_report(Report(os.fspath(out)), os.fspath(out), unless_current=True)
    return manifest


def train(
    out: Path,
    job: JobLike | None = None,
    *,
    epochs: int | None = None,
    job_dir: Path | None = None,
    start_from: Path | None = None,
    publish: bool = False,
) -> dict[str, Any]:
    """Train on the data in `out`, export the model, write the report, and return the metrics by split and head.

    `job` may differ from the prepared one in `model`, `train` and the heads' losses and thresholds. A model that is
    clearly worse than the newest export is held back, unless `publish` is true.
    """
    target = os.fspath(job_dir or out)
    return _train(_job_to_train(out, job, epochs), out, job_dir, start_from, publish, Report(target))


def run(
    job: JobLike,
    out: Path,
    options: Any = None,
    *,
    limit: int | None = None,
    force: bool = False,
    transform_from: Path | None = None,
    epochs: int | None = None,
    job_dir: Path | None = None,
    start_from: Path | None = None,
    publish: bool = False,
) -> dict[str, Any]:
    """`prepare`, and then `train`. Returns the metrics by split and head."""
    _check_training(job := _with_epochs(as_job(job), epochs), storage.absolute(job_dir or out))
    if not _prepare(job, out, options, limit=limit, force=force, transform_from=transform_from):
        return {}
    # The data's part is there to read while the model trains, and is drawn only once.
    (of_data := Report(os.fspath(out))).write(unless_current=True)
    return _train(job, out, job_dir, start_from, publish, Report(os.fspath(job_dir)) if job_dir else of_data)


def tune(
    out: Path,
    job: JobLike | None = None,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
) -> dict[str, Any]:
    """Search for better training settings. Returns the `trials`, the `best` of them, and the path of its `job`."""
    job, out = _job_to_train(out, job, epochs), storage.absolute(out)
    if trials or minutes:
        job = job.model_copy(update={"tune": job.tune.model_copy(update={"trials": trials, "minutes": minutes})})
    from trainer.tuning import tuner

    found = tuner.tune(out, job, lambda trial: say(trial_line(trial)))
    say(tuning_summary(found, out))
    write_report(Report(out), out)
    rows = {
        t.number: {"number": t.number, "state": t.state, "loss": t.loss, "settings": t.settings} for t in found.trials
    }
    return {"trials": list(rows.values()), "best": rows[found.best().number], "job": f"{out}/tune/best.yaml"}


def _prepare(job: Job, out: Path, options: Any, **settings: Any) -> Manifest:
    """Empty after a dry run."""
    from etl import preparation

    preparation.check_request(job, out := storage.absolute(out), options)
    earlier = current_id(out)
    if manifest := preparation.prepare(job, out, options, **settings):
        say(preparation_summary(manifest, out, is_reused=manifest["id"] == earlier))
        for note in manifest["notes"]:
            log.warning(plain(note))
    return manifest


def _train(
    job: Job, out: Path, job_dir: Path | None, start_from: Path | None, publish: bool, report: Report
) -> dict[str, Any]:
    metrics = trainer.train(out, job, job_dir=job_dir, start_from=start_from, publish=publish)
    finish(metrics, job_dir or out, say)
    if metrics:
        write_report(report, storage.absolute(job_dir or out), shown=True)
    return metrics


def _job_to_train(out: Path, job: JobLike | None, epochs: int | None) -> Job:
    given = None if job is None else as_job(job)
    return _with_epochs(training_job(Prepared(out), given), epochs)


def _with_epochs(job: Job, epochs: int | None) -> Job:
    if epochs is None:
        return job
    if epochs < 1:
        raise JobError(f"epochs is {epochs}. Give a whole number above 0.")
    return job.model_copy(update={"train": job.train.model_copy(update={"epochs": epochs})})


def _check_training(job: Job, folder: str) -> None:
    """What would otherwise fail only once the data is prepared."""
    require_heads(job)
    if cluster_role().workers > 1:
        cure = "Run `fullpass prepare` once, and then `fullpass train` on each worker"
        raise JobError(f"TF_CONFIG names a cluster, each of whose workers would prepare the data. {cure}.")
    if not storage.is_url(folder):
        check_training_folders(folder)
    has_own_objectives = any(head.metrics or not isinstance(head.loss, str | None) for head in job.heads.values())
    has_own_changes = any(not isinstance(own, str) for each in job.features.values() for own in each.augment)
    if any(
        (has_own_objectives, has_own_changes, job.pretrained, job.model.build, job.train.callbacks, job.train.optimizer)
    ):
        from trainer.fit.early_checks import check_objectives

        check_objectives(job)
