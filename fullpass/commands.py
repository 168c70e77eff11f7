"""What the commands do with their arguments."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any

from fullpass.reporting import Report
from fullpass.results import Results
from fullpass.source_keys import OF_NEW_FILES, cures_as_flags, keys_of_new_files
from fullpass.summary import drift_summary, evaluation_summary, preparation_summary
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.files.stores import use_options
from fullpass_common.terminal.console import DRIFTED
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from runners.beam_options import beam_options
from trainer import task
from trainer.fit.cluster import cluster_role
from trainer.folders import check_training_folders
from trainer.job_choice import require_heads
from trainer.summary import trial_line, tuning_summary
from transforms.artifacts.prepared import current_id
from transforms.job.definition import Job
from transforms.job.job_file import load_job


def prepare(arguments: argparse.Namespace) -> None:
    if _prepare(arguments, _load_job(arguments, arguments.set)):
        _print_report(Report(arguments.out).write(unless_current=True))


def train(arguments: argparse.Namespace) -> None:
    if task.train_and_print(arguments, task.job_to_train(arguments)):
        _print_report(Report(arguments.job_dir or arguments.out).write())


def run(arguments: argparse.Namespace) -> None:
    job = _load_job(arguments, task.overrides(arguments))
    require_heads(job)
    if cluster_role().workers > 1:
        cure = "Run `fullpass prepare` once, and then `fullpass train` on each worker"
        raise JobError(f"TF_CONFIG names a cluster, each of whose workers would prepare the data. {cure}.")
    if not storage.is_url(folder := storage.absolute(arguments.job_dir or arguments.out)):
        check_training_folders(folder)
    if _needs_keras_to_check(job):
        from trainer.fit.early_checks import check_objectives

        check_objectives(job)
    if _prepare(arguments, job):
        # The data's part is there to read while the model trains, and is drawn only once.
        (of_data := Report(arguments.out)).write(unless_current=True)
        task.train_and_print(arguments, job)
        _print_report((Report(arguments.job_dir) if arguments.job_dir else of_data).write())


def tune(arguments: argparse.Namespace) -> None:
    job = task.job_to_train(arguments)
    if arguments.trials or arguments.minutes:
        budget = {"trials": arguments.trials, "minutes": arguments.minutes}
        job = job.model_copy(update={"tune": job.tune.model_copy(update=budget)})
    from trainer.tuning.tuner import tune

    out = storage.absolute(arguments.out)
    print(tuning_summary(tune(out, job, lambda trial: print(trial_line(trial), flush=True)), out), flush=True)
    _print_report(Report(out).write())


def report(arguments: argparse.Namespace) -> None:
    _print_report(Report(arguments.out).write())


def inspect(arguments: argparse.Namespace) -> None:
    prepared = Results(arguments.out).prepared
    from fullpass import inspection

    _print(inspection.inspect(prepared), inspection.inspection_summary, arguments)


def evaluate(arguments: argparse.Namespace) -> None:
    stated, results = keys_of_new_files(arguments.source), Results(arguments.out)
    from fullpass import evaluation

    with cures_as_flags("evaluate", OF_NEW_FILES if arguments.input else ()):
        found = evaluation.evaluate(results, arguments.input, arguments.split, arguments.by, stated)
    _print(found, evaluation_summary, arguments)


@cures_as_flags("drift", OF_NEW_FILES)
def drift(arguments: argparse.Namespace) -> int:
    stated = keys_of_new_files(arguments.source)
    from fullpass import drift_detection

    _print(
        found := drift_detection.drift(Results(arguments.out).prepared, arguments.input, stated),
        drift_summary,
        arguments,
    )
    return DRIFTED if found["drifted"] else 0


@cures_as_flags("predict", OF_NEW_FILES)
def predict(arguments: argparse.Namespace) -> None:
    keep = [name.strip() for name in arguments.keep.split(",") if name.strip()]
    if arguments.workers and not arguments.runner:
        raise JobError("--workers needs a --runner, which writes the output in shards. Add --runner direct.")
    request, options = (arguments.out, arguments.input, arguments.output, keep), _options(arguments)
    stated = keys_of_new_files(arguments.source)
    if arguments.runner:
        from fullpass.prediction.sharded import predict_shards

        if (written := predict_shards(*request, options, stated)) is None:
            return
        rows, failed, output = written
    else:
        from fullpass.prediction.predicting import predict_file

        use_options(options)
        (rows, failed), output = predict_file(*request, stated), arguments.output
    print(f"Wrote {rows:,} row{'s' * (rows != 1)} to {plain(storage.shown(output))}.")
    if failed:
        log.warning(f"{failed:,} of them could not be read. They have empty outputs, and the cause under `error`.")


def _print(found: dict[str, Any], summary: Callable[[dict[str, Any]], str], arguments: argparse.Namespace) -> None:
    print(json.dumps(found, indent=1, allow_nan=False) if arguments.json else summary(found))


def _print_report(summary: str | None) -> None:
    if summary:
        print(plain(f"Report:  {summary}"))


def _options(arguments: argparse.Namespace) -> Any:
    own_flags = re.findall(r"--[\w-]+", arguments.usage())
    return beam_options(arguments.runner, arguments.workers, arguments.beam_flags, own_flags)


def _load_job(arguments: argparse.Namespace, overrides: list[str]) -> Job:
    if storage.is_url(arguments.job):
        use_options(_options(arguments))
    return load_job(arguments.job, overrides)


def _prepare(arguments: argparse.Namespace, job: Job) -> bool:
    """Whether there is data now, which a dry run does not make."""
    from etl import preparation

    out = storage.absolute(arguments.out)
    preparation.check_request(job, out, options := _options(arguments))
    earlier = current_id(out)
    flags = {name: getattr(arguments, name) for name in ("limit", "force", "transform_from")}
    if not (manifest := preparation.prepare(job, out, options, **flags)):
        return False
    print(preparation_summary(manifest, out, is_reused=manifest["id"] == earlier), flush=True)
    for note in manifest["notes"]:
        log.warning(plain(note))
    return True


def _needs_keras_to_check(job: Job) -> bool:
    has_own_objectives = any(head.metrics or not isinstance(head.loss, str | None) for head in job.heads.values())
    return bool(
        has_own_objectives or job.pretrained_images or job.model.build or job.train.callbacks or job.train.optimizer
    )
