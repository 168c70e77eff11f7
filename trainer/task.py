"""`python -m trainer.task DIR`: the entry point for training services. `fullpass train` is the same command."""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import trainer
from fullpass_common.files import storage
from fullpass_common.terminal import console
from trainer.job_choice import training_job
from trainer.summary import training_summary
from transforms.artifacts.exports import Export
from transforms.artifacts.prepared import Prepared
from transforms.job.definition import Job
from transforms.job.job_file import load_job

Path = str | os.PathLike[str]


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=console.positive, metavar="N", help="train for at most N epochs")
    parser.add_argument("--job-dir", "--job_dir", metavar="DIR", help="write the model and export here instead")
    parser.add_argument("--start-from", metavar="DIR", help="train this run's model further, instead of a new one")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="a folder that `fullpass prepare` wrote")
    parser.add_argument("--job", metavar="JOB", help="a job file with other model, train or loss settings")
    add_training_flags(parser)
    console.add_common_flags(parser)


def overrides(arguments: argparse.Namespace) -> list[str]:
    epochs = getattr(arguments, "epochs", None)
    return [*arguments.set, *([f"train.epochs={epochs}"] if epochs else [])]


def train_command(arguments: argparse.Namespace) -> None:
    say = functools.partial(print, flush=True)
    train_and_say(arguments.out, job_to_train(arguments), arguments.job_dir, arguments.start_from, say)


def job_to_train(arguments: argparse.Namespace) -> Job:
    given = load_job(arguments.job, overrides(arguments)) if arguments.job else None
    prepared = Prepared(arguments.out)
    job = given or prepared.job_with(overrides(arguments))
    return training_job(prepared, job)


def train_and_say(
    out: Path, job: Job, job_dir: Path | None, start_from: Path | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """Returns the metrics, which in a cluster only the chief has."""
    if not (metrics := trainer.train(out, job, job_dir=job_dir, start_from=start_from)):
        say("This worker has finished. The chief has written the model and the export.")
        return {}
    say(training_summary(metrics, folder := storage.absolute(job_dir or out)))
    # Vertex AI registers the SavedModel that it finds in this folder.
    if target := os.environ.get("AIP_MODEL_DIR"):
        storage.copy_folder(Export(folder).folder, storage.absolute(target))
        say(f"The export is also in {target}, which AIP_MODEL_DIR names.")
    return metrics


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m trainer.task", description="Train on prepared data.", allow_abbrev=False
    )
    add_arguments(parser)
    return console.run_command(train_command, parser.parse_args(argv))


if __name__ == "__main__":
    console.run_process(main)
