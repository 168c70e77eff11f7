"""`python -m trainer.task DIR`: the entry point for training services. `fullpass train` is the same command."""

import argparse
import os
from collections.abc import Callable
from typing import Any

import trainer
from fullpass_common.files import storage
from fullpass_common.terminal import console
from trainer.job_choice import training_job
from trainer.summary import training_summary
from transforms.artifacts.exports import Export, last_training
from transforms.artifacts.prepared import Prepared
from transforms.job.definition import Job
from transforms.job.job_file import load_job

Path = str | os.PathLike[str]
TRAINING_FLAGS = ("job_dir", "start_from", "publish")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=console.positive, metavar="N", help="train for at most N epochs")
    parser.add_argument("--job-dir", "--job_dir", metavar="DIR", help="write the model and export here instead")
    parser.add_argument("--start-from", metavar="DIR", help="train this run's model further, instead of a new one")
    parser.add_argument("--publish", action="store_true", help="publish the model without comparing it with the last")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="a folder that `fullpass prepare` wrote")
    parser.add_argument("--job", metavar="JOB", help="a job file with other model, train, loss or threshold settings")
    add_training_flags(parser)
    console.add_common_flags(parser)


def overrides(arguments: argparse.Namespace) -> list[str]:
    epochs = getattr(arguments, "epochs", None)
    return [*arguments.set, *([f"train.epochs={epochs}"] if epochs else [])]


def train_command(arguments: argparse.Namespace) -> None:
    job, settings = job_to_train(arguments), {key: getattr(arguments, key) for key in TRAINING_FLAGS}
    finish(trainer.train(arguments.out, job, **settings), arguments.job_dir or arguments.out, _print)


def _print(text: str) -> None:
    print(text, flush=True)


def job_to_train(arguments: argparse.Namespace) -> Job:
    given = load_job(arguments.job, overrides(arguments)) if arguments.job else None
    prepared = Prepared(arguments.out)
    job = given or prepared.job_with(overrides(arguments))
    return training_job(prepared, job)


def finish(metrics: dict[str, Any], out: Path, say: Callable[[str], None]) -> None:
    """In a cluster, only the chief has metrics."""
    if not metrics:
        say("This worker has finished. The chief has written the model and the export.")
        return
    say(training_summary(metrics, folder := storage.absolute(out)))
    # Vertex AI registers the SavedModel that it finds in this folder.
    if (target := os.environ.get("AIP_MODEL_DIR")) and not last_training(folder).get("held_back"):
        storage.copy_folder(Export(folder).folder, storage.absolute(target))
        say(f"The export is also in {target}, which AIP_MODEL_DIR names.")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m trainer.task", description="Train on prepared data.", allow_abbrev=False
    )
    add_arguments(parser)
    return console.run_command(train_command, parser.parse_args(argv))


if __name__ == "__main__":
    console.run_process(main)
