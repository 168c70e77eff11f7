"""What `run`, `prepare` and `predict` do with their arguments."""

import argparse

from runners.beam_options import beam_options
from runners.summary import preparation_summary
from trainer import task
from trainer.job_choice import require_heads
from transforms import storage
from transforms.console import plain
from transforms.job import Job
from transforms.job_file import load_job
from transforms.progress import log


def prepare(arguments: argparse.Namespace) -> None:
    _prepare(arguments, load_job(arguments.job, arguments.set))


def run(arguments: argparse.Namespace) -> None:
    job = load_job(arguments.job, task.overrides(arguments))
    require_heads(job)
    if _needs_keras_to_check(job):
        from trainer.objectives import check_objectives

        check_objectives(job)
    _prepare(arguments, job)
    task.train_and_report(arguments, job)


def predict(arguments: argparse.Namespace) -> None:
    from runners.prediction import predict_file

    keep = [name.strip() for name in arguments.keep.split(",") if name.strip()]
    rows, failed = predict_file(arguments.out, arguments.input, arguments.output, keep)
    print(f"Wrote {rows:,} row{'s' * (rows != 1)} to {plain(arguments.output)}.")
    if failed:
        log.warning(f"{failed:,} of them could not be read. They have empty outputs, and the cause under `error`.")


def _prepare(arguments: argparse.Namespace, job: Job) -> None:
    import etl

    options = beam_options(arguments.runner, arguments.workers, arguments.beam_flags)
    manifest = etl.prepare(job, arguments.out, options, limit=arguments.limit)
    print(preparation_summary(manifest, storage.absolute(arguments.out)), flush=True)
    for note in manifest["notes"]:
        log.warning(plain(note))


def _needs_keras_to_check(job: Job) -> bool:
    has_own_objectives = any(head.metrics or not isinstance(head.loss, str | None) for head in job.heads.values())
    return bool(has_own_objectives or job.model.build or job.train.callbacks or job.train.optimizer)
