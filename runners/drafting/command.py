"""The arguments of `fullpass init`, and where its job file goes."""

import argparse
import json
import os
import re
import shlex
import sys
from typing import Any

import yaml

from transforms.errors import DataError, JobError, quoted
from transforms.files import storage
from transforms.sections import Source
from transforms.terminal import console
from transforms.terminal.progress import log
from transforms.terminal.text import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="*", metavar="INPUT", help="files, folders or globs")
    explanation = "what to predict: columns, slices such as 'data[:, 4]', or a name for the files' folders"
    parser.add_argument("--predict", metavar="FIELD,...", help=explanation)
    parser.add_argument("--pattern", metavar="P", help="fields in each file's path, such as '{digit}_{speaker}_*.wav'")
    explanation = "state a key of the job's source, as in sheet=Sales or columns=a,b,c; may be repeated"
    parser.add_argument("--source", action="append", default=[], metavar="KEY=VALUE", help=explanation)
    parser.add_argument("--output", metavar="JOB", help="the job file to write; by default it is printed")
    parser.add_argument("--force", action="store_true", help="replace JOB where it exists")
    parser.add_argument("--schema", action="store_true", help="print the JSON Schema of a job file, and stop")
    console.add_common_flags(parser, job=False)


def init(arguments: argparse.Namespace) -> None:
    if arguments.schema:
        from transforms.job_schema import job_schema

        _deliver(json.dumps(job_schema(), indent=1) + "\n", arguments)
        return
    if not arguments.input or not (arguments.predict or "").strip(", "):
        raise JobError("init needs the data, and what to predict: fullpass init trips.csv --predict fare")
    stated = dict(map(_source_key, arguments.source)) | ({"pattern": arguments.pattern} if arguments.pattern else {})

    from runners.drafting.drafter import draft_job
    from runners.drafting.job_text import job_text

    try:
        draft = draft_job(list(map(storage.absolute, arguments.input)), arguments.predict, stated)
    except (DataError, JobError) as error:
        # The readers' cures speak of a job file, which there is none of yet.
        keys = [key for key in re.findall(r"(?:`|source\.)(\w+)", str(error)) if key in Source.model_fields]
        if keys and keys[0] not in ("path", "pattern", "fields", *stated) and "on the feature" not in str(error):
            raise type(error)(f"{error}\nTo init, say it as --source {keys[0]}=VALUE.") from None
        raise
    _deliver(job_text(draft, _folder_of_job(arguments)), arguments)
    for note in draft.notes:
        log.warning(plain(note))
    job = plain(shlex.quote(arguments.output or "job.yaml"))
    done = f"Wrote {job}, with" if arguments.output else "Save this as job.yaml, or add --output job.yaml. It has"
    print(f"{done} {draft.summary()}.\nNext: fullpass run {job} --out out", file=sys.stderr)


def _source_key(given: str) -> tuple[str, Any]:
    key, equals, text = given.partition("=")
    if not equals or key in ("path", "data", "read", "decode", "zipped", "fields"):
        raise JobError(f"--source {quoted(given)}: give a key that says how files are written, as in encoding=gbk.")
    if key in ("skip", "width", "header_bytes", "max_rejected") and re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        return key, float(text) if "." in text else int(text)
    if key not in ("columns", "missing"):
        return key, text
    try:
        return key, yaml.load(text if text.startswith("[") else f"[{text}]", yaml.BaseLoader)
    except yaml.YAMLError:
        return key, text.split(",")


def _folder_of_job(arguments: argparse.Namespace) -> str | None:
    """What the job's paths are relative to. None leaves them absolute."""
    if arguments.output:
        return os.path.dirname(storage.absolute(arguments.output))
    return None if any(map(os.path.isabs, arguments.input)) else os.getcwd()


def _deliver(text: str, arguments: argparse.Namespace) -> None:
    content = text.encode()
    if not arguments.output:
        # A job file is UTF-8, whatever the terminal is.
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        return
    path = storage.absolute(arguments.output)
    if os.path.isdir(path):
        raise JobError(f"--output {storage.shown(path)} is a folder. Name a file, such as job.yaml.")
    if not arguments.force and (state := storage.state_if_any(path)):
        if state.size == len(content) and storage.read_bytes(path) == content:
            return
        raise JobError(f"{storage.shown(path)} exists, and differs. Choose another --output, or add --force.")
    try:
        storage.make_folder(os.path.dirname(path))
        storage.write_bytes(path, content)
    except OSError as error:
        raise DataError(
            f"{storage.shown(path)} cannot be written: {error.strerror}. Choose another --output."
        ) from None
