"""The `fullpass` command. Each command imports what it needs only once its arguments have been checked."""

import argparse
import contextlib
import importlib.metadata
import math
from collections.abc import Callable

from fullpass import commands
from fullpass.api.showing import printing
from fullpass.job_init import command as init
from fullpass.serving import command as serving
from fullpass.source_keys import add_source_flag, add_table_flag
from fullpass_common.terminal import console
from trainer import task
from trainer.converting.runtimes import RUNTIMES
from transforms.job.sections import SPLITS


def run(argv: list[str]) -> int:
    parser = make_parser()
    try:
        arguments, unknown = parser.parse_known_args(argv)
        if unknown and not hasattr(arguments, "runner"):
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    except SystemExit as stop:
        return int(stop.code or 0)
    arguments.beam_flags = unknown
    with printing():
        return console.run_command(arguments.command, arguments)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "fullpass",
        description="From raw data to a served Keras model, with Apache Beam and tf.Transform.",
        epilog="Exit codes: 0 success, 1 a failure in the data or the run, 2 a wrong command or job file, "
        "3 drift or a worse model.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fullpass {importlib.metadata.version('fullpass')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, command: Callable[[argparse.Namespace], int | None], purpose: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False
        )
        subparser.set_defaults(command=command, usage=subparser.format_usage)
        return subparser

    init.add_arguments(add("init", init.init, "look at data, and write a job file to start from"))
    run_parser = add("run", commands.run, "prepare, then train")
    _add_preparation_arguments(run_parser)
    task.add_training_flags(run_parser)
    _add_preparation_arguments(add("prepare", commands.prepare, "turn a job's source into normalized shards"))
    task.add_arguments(add("train", commands.train, "train on prepared data, and export the model"))
    _add_tuning_arguments(add("tune", commands.tune, "search for better training settings, and write them as a job"))
    _add_prediction_arguments(add("predict", commands.predict, "answer each row of a file with the newest export"))
    _add_forecast_arguments(add("forecast", commands.forecast, "continue each series from its last observed row"))
    _add_evaluation_arguments(add("evaluate", commands.evaluate, "score the newest export, as a whole or by slice"))
    _add_comparison_arguments(
        add("compare", commands.compare, "score two exports on the same rows; exit with 3 if B is worse")
    )
    export = add("export", commands.export, "publish a model that was held back, or write one for ONNX or LiteRT")
    _add_folder_arguments(export, has_json=False)
    export.add_argument("--format", choices=RUNTIMES, help="write the newest export as one file for this runtime")
    _add_folder_arguments(add("inspect", commands.inspect, "show what was prepared, with a few records decoded"))
    _add_folder_arguments(drift := add("drift", commands.drift, "compare new data with the training split"))
    drift.add_argument("input", metavar="INPUT", help="a file or a glob, with the label fields or without")
    add_source_flag(drift)
    add_table_flag(drift)
    _add_folder_arguments(add("report", commands.report, "write report.html anew"), has_json=False)
    serving.add_arguments(add("serve", serving.serve, "answer requests over HTTP with the newest export"))
    return parser


def _add_folder_arguments(parser: argparse.ArgumentParser, has_json: bool = True) -> None:
    parser.add_argument("out", metavar="DIR", help="the folder of a run")
    if has_json:
        _add_json_flag(parser)
    console.add_common_flags(parser, job=False)


def _add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_evaluation_arguments(parser: argparse.ArgumentParser) -> None:
    _add_folder_arguments(parser)
    explanation = "a labelled file or glob, or a folder prepared with --transform-from; by default, DIR's own data"
    _add_labelled_rows(parser, explanation)
    parser.add_argument("--importance", action="store_true", help="also give how much each feature matters")


def _add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="an export, or a run's folder for its newest one")
    parser.add_argument("b", metavar="B", help="the one to judge against A")
    _add_labelled_rows(parser, "a labelled file or glob; by default, the data of B's run")
    _add_json_flag(parser)
    console.add_common_flags(parser, job=False)


def _add_labelled_rows(parser: argparse.ArgumentParser, explanation: str) -> None:
    parser.add_argument("input", metavar="INPUT", help=explanation).required = False
    add_source_flag(parser)
    add_table_flag(parser)
    parser.add_argument("--split", choices=SPLITS, help="of prepared data; by default test, or else the last there is")
    parser.add_argument(
        "--by", metavar="FIELD", help="also score each value of any column; for a time, FIELD:day, :week or :month"
    )


def _add_preparation_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="the job file")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for all results")
    _add_runner_arguments(parser, "direct (the default), flink, dataflow, or another runner as Beam names it")
    parser.add_argument("--limit", type=console.positive, metavar="N", help="read only the first N rows")
    parser.add_argument("--force", action="store_true", help="prepare even where nothing has changed")
    parser.add_argument("--transform-from", metavar="DIR", help="apply this run's transform, and analyze nothing")
    console.add_common_flags(parser)


def _add_tuning_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="a folder that `fullpass prepare` wrote")
    parser.add_argument("--job", metavar="JOB", help="a job file with other tune, model or train settings")
    parser.add_argument("--trials", type=console.positive, metavar="N", help="stop at N trials; by default 20")
    parser.add_argument("--minutes", type=_minutes, metavar="M", help="stop once the trials have taken M minutes")
    parser.add_argument("--epochs", type=console.positive, metavar="N", help="train each for at most N epochs")
    console.add_common_flags(parser)


def _minutes(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def _add_prediction_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="a folder that `fullpass train` wrote, or an export")
    given = parser.add_argument("input", metavar="INPUT", help="a file or a glob, with the label fields or without")
    given.required = False  # with `nargs="?"`, it could no longer follow a flag
    parser.add_argument("--split", choices=SPLITS, help="in place of INPUT: these prepared rows, beside their labels")
    parser.add_argument("--output", required=True, metavar="FILE", help="a .csv, .jsonl or .parquet file")
    add_source_flag(parser)
    add_table_flag(parser)
    parser.add_argument(
        "--keep", metavar="FIELD,...", help="fields to copy into the output; by default the job's `keep`"
    )
    parser.add_argument("--embeddings", action="store_true", help="add the default model's last shared layer")
    explanation = "give the K likeliest classes, in place of a probability for each"
    parser.add_argument("--top", type=console.positive, metavar="K", help=explanation)
    _add_runner_arguments(parser, "direct, flink or dataflow: run as a Beam job, and write FILE in shards")
    console.add_common_flags(parser, job=False)


def _add_forecast_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="a folder that `fullpass train` wrote, or an export")
    explanation = "the history, and later rows with what is known ahead; by default the job's source"
    parser.add_argument("input", metavar="INPUT", help=explanation).required = False
    parser.add_argument("--output", required=True, metavar="FILE", help="a .csv, .jsonl or .parquet file")
    add_source_flag(parser)
    add_table_flag(parser)
    console.add_common_flags(parser, job=False)


def _add_runner_arguments(parser: argparse.ArgumentParser, runners: str) -> None:
    parser.epilog = "Any other flag goes to Beam, such as --flink_master, or --project, --region and --temp_location."
    parser.add_argument("--runner", metavar="NAME", help=runners)
    explanation = "cores, Flink's slots or Dataflow's machines; by default, all that help"
    parser.add_argument("--workers", type=console.positive, metavar="N", help=explanation)
