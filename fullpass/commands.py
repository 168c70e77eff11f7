"""The commands, each of which turns its arguments into a call of the function of its name."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any

import fullpass
from fullpass.judging.summary import comparison_summary, evaluation_summary
from fullpass.source_keys import OF_NEW_FILES, cures_as_flags, source_keys, table_paths
from fullpass.summary import drift_summary
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.files.stores.registry import use_options
from fullpass_common.terminal.console import CHECK_FAILED
from runners.beam_options import beam_options
from trainer import task
from transforms.job.definition import Job
from transforms.job.job_file import load_job

_OF_PREPARE, _OF_TRAIN = ("limit", "force", "transform_from"), task.TRAINING_FLAGS


def prepare(arguments: argparse.Namespace) -> None:
    job = _load_job(arguments, arguments.set)
    fullpass.prepare(job, arguments.out, _options(arguments), **_named(arguments, *_OF_PREPARE))


def train(arguments: argparse.Namespace) -> None:
    fullpass.train(arguments.out, task.job_to_train(arguments), **_named(arguments, *_OF_TRAIN))


def run(arguments: argparse.Namespace) -> None:
    job = _load_job(arguments, task.overrides(arguments))
    fullpass.run(job, arguments.out, _options(arguments), **_named(arguments, *_OF_PREPARE, *_OF_TRAIN))


def tune(arguments: argparse.Namespace) -> None:
    fullpass.tune(arguments.out, task.job_to_train(arguments), **_named(arguments, "trials", "minutes"))


def report(arguments: argparse.Namespace) -> None:
    fullpass.report(arguments.out)


def inspect(arguments: argparse.Namespace) -> None:
    found = fullpass.inspect(arguments.out)
    from fullpass.inspection import inspection_summary

    _print(found, inspection_summary, arguments)


def evaluate(arguments: argparse.Namespace) -> None:
    with cures_as_flags("evaluate", OF_NEW_FILES if arguments.input else ()):
        found = fullpass.evaluate(
            arguments.out, arguments.input, **_reading(arguments), **_named(arguments, "split", "by", "importance")
        )
    _print(found, evaluation_summary, arguments)


def compare(arguments: argparse.Namespace) -> int:
    with cures_as_flags("compare", OF_NEW_FILES if arguments.input else ()):
        settings = _reading(arguments) | _named(arguments, "split", "by")
        found = fullpass.compare(arguments.a, arguments.b, arguments.input, **settings)
    _print(found, comparison_summary, arguments)
    return CHECK_FAILED if found["is_worse"] else 0


def export(arguments: argparse.Namespace) -> None:
    fullpass.export(arguments.out, format=arguments.format)


@cures_as_flags("drift", OF_NEW_FILES)
def drift(arguments: argparse.Namespace) -> int:
    found = fullpass.drift(arguments.out, arguments.input, **_reading(arguments))
    _print(found, drift_summary, arguments)
    return CHECK_FAILED if found["drifted"] else 0


@cures_as_flags("predict", OF_NEW_FILES)
def predict(arguments: argparse.Namespace) -> None:
    if arguments.workers and not arguments.runner:
        raise JobError("--workers needs a --runner, which writes the output in shards. Add --runner direct.")
    keep = None if arguments.keep is None else [name.strip() for name in arguments.keep.split(",") if name.strip()]
    settings = _reading(arguments) | _named(arguments, "split", "embeddings", "top", "output")
    fullpass.predict(arguments.out, arguments.input, keep=keep, options=_options(arguments), **settings)


@cures_as_flags("forecast", OF_NEW_FILES)
def forecast(arguments: argparse.Namespace) -> None:
    fullpass.forecast(arguments.out, arguments.input, output=arguments.output, **_reading(arguments))


def _reading(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"source": source_keys(arguments.source, OF_NEW_FILES), "tables": table_paths(arguments.table)}


def _named(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in names}


def _print(found: dict[str, Any], summary: Callable[[dict[str, Any]], str], arguments: argparse.Namespace) -> None:
    print(json.dumps(found, indent=1, allow_nan=False) if arguments.json else summary(found))


def _options(arguments: argparse.Namespace) -> Any:
    own_flags = re.findall(r"--[\w-]+", arguments.usage())
    return beam_options(arguments.runner, arguments.workers, arguments.beam_flags, own_flags)


def _load_job(arguments: argparse.Namespace, overrides: list[str]) -> Job:
    if storage.is_url(arguments.job):
        use_options(_options(arguments))
    return load_job(arguments.job, overrides)
