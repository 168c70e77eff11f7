"""`python -m trainer.task DIR`: the entry point for training services. `fullpass train` is the same command."""

import argparse
import os

import trainer
from fullpass_common.files import storage
from fullpass_common.terminal import console
from trainer.job_choice import training_job
from trainer.summary import training_summary
from transforms.artifacts.exports import export_numbers
from transforms.artifacts.prepared import Prepared
from transforms.job.definition import Job
from transforms.job.job_file import load_job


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
    train_and_print(arguments, job_to_train(arguments))


def job_to_train(arguments: argparse.Namespace) -> Job:
    given = load_job(arguments.job, overrides(arguments)) if arguments.job else None
    prepared = Prepared(arguments.out)
    job = given or prepared.job_with(overrides(arguments))
    return training_job(prepared, job)


def train_and_print(arguments: argparse.Namespace, job: Job) -> bool:
    """Whether this process has written the model, which in a cluster only the chief does."""
    metrics = trainer.train(arguments.out, job, job_dir=arguments.job_dir, start_from=arguments.start_from)
    if metrics:
        folder = storage.absolute(arguments.job_dir or arguments.out)
        print(training_summary(metrics, folder), flush=True)
        _hand_to_vertex(folder)
    else:
        print("This worker has finished. The chief has written the model and the export.")
    return bool(metrics)


def _hand_to_vertex(folder: str) -> None:
    """Vertex AI registers the SavedModel that it finds in the folder that it names."""
    if target := os.environ.get("AIP_MODEL_DIR"):
        storage.copy_folder(f"{folder}/export/{max(export_numbers(folder))}", storage.absolute(target))
        print(f"The export is also in {target}, which AIP_MODEL_DIR names.")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m trainer.task", description="Train on prepared data.", allow_abbrev=False
    )
    add_arguments(parser)
    return console.run_command(train_command, parser.parse_args(argv))


if __name__ == "__main__":
    console.run_process(main)
