"""What `run`, `prepare` and `predict` do with their arguments."""

import argparse
from typing import Any

from runners.beam_options import beam_options
from runners.summary import preparation_summary
from trainer import task
from trainer.cluster import cluster_role
from trainer.job_choice import require_heads
from transforms import storage
from transforms.console import plain
from transforms.errors import JobError
from transforms.job import Job
from transforms.job_file import load_job
from transforms.prepared import current_id
from transforms.progress import log
from transforms.stores import use_options


def prepare(arguments: argparse.Namespace) -> None:
    _prepare(arguments, _load_job(arguments, arguments.set))


def run(arguments: argparse.Namespace) -> None:
    job = _load_job(arguments, task.overrides(arguments))
    require_heads(job)
    if cluster_role().workers > 1:
        cure = "Run `fullpass prepare` once, and then `fullpass train` on each worker"
        raise JobError(f"TF_CONFIG names a cluster, each of whose workers would prepare the data. {cure}.")
    if _needs_keras_to_check(job):
        from trainer.objectives import check_objectives

        check_objectives(job)
    if _prepare(arguments, job):
        task.train_and_report(arguments, job)


def predict(arguments: argparse.Namespace) -> None:
    keep = [name.strip() for name in arguments.keep.split(",") if name.strip()]
    if arguments.workers and not arguments.runner:
        raise JobError("--workers needs a --runner, which writes the output in shards. Add --runner direct.")
    request, options = (arguments.out, arguments.input, arguments.output, keep), _options(arguments)
    if arguments.runner:
        from runners.sharded_prediction import predict_shards

        if (written := predict_shards(*request, options)) is None:
            return
        rows, failed, output = written
    else:
        from runners.prediction import predict_file

        use_options(options)
        (rows, failed), output = predict_file(*request), arguments.output
    print(f"Wrote {rows:,} row{'s' * (rows != 1)} to {plain(storage.shown(output))}.")
    if failed:
        log.warning(f"{failed:,} of them could not be read. They have empty outputs, and the cause under `error`.")


def _options(arguments: argparse.Namespace) -> Any:
    return beam_options(arguments.runner, arguments.workers, arguments.beam_flags)


def _load_job(arguments: argparse.Namespace, overrides: list[str]) -> Job:
    if storage.is_url(arguments.job):
        use_options(_options(arguments))
    return load_job(arguments.job, overrides)


def _prepare(arguments: argparse.Namespace, job: Job) -> bool:
    """Whether there is data now, which a dry run does not make."""
    import etl

    out = storage.absolute(arguments.out)
    use_options(options := _options(arguments))
    earlier = current_id(out)
    if not (manifest := etl.prepare(job, out, options, limit=arguments.limit, force=arguments.force)):
        return False
    print(preparation_summary(manifest, out, is_reused=manifest["id"] == earlier), flush=True)
    for note in manifest["notes"]:
        log.warning(plain(note))
    return True


def _needs_keras_to_check(job: Job) -> bool:
    has_own_objectives = any(head.metrics or not isinstance(head.loss, str | None) for head in job.heads.values())
    return bool(has_own_objectives or job.model.build or job.train.callbacks or job.train.optimizer)
