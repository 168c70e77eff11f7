"""Reads and stores job files, keeping each key's line for error messages."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from fullpass_common.errors import JobError, JobKeyError, KeyPath, at_key, quoted
from fullpass_common.files import storage
from transforms import limits
from transforms.job.definition import Job
from transforms.options import job_folder
from transforms.user_code.functions import copy_folder

_TYPED_BY_YAML = ("train", "optimizer")  # handed to Keras as it is, so no schema says what is a number

JobLike = Job | Mapping[str, Any] | str | os.PathLike[str]


def load_job(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Job:
    """Read and check a job file. Each override is `key.key=value`, as `--set` takes it."""
    path = storage.absolute(path)
    name = storage.shown(path)
    try:
        with storage.open_file(path) as file:
            content = file.read(limits.JOB_BYTES + 1)
    except OSError as error:
        raise JobError(f"{name}: the job file cannot be read: {error.strerror or error}. Check the path.") from None
    if len(content) > limits.JOB_BYTES:
        cause = f"is larger than {limits.in_units(limits.JOB_BYTES)}, which no job file is"
        raise JobError(f"{name} {cause}. Give the job file, and name the data in it as source.path.")
    reader = _YamlReader(name)
    mapping = reader.read(_decoded(content))
    if not isinstance(mapping, dict) or "version" not in mapping:
        raise JobError(f"{name}, line 1: a job file begins with `version: 1`, and goes on with source and features.")
    return _checked(mapping, overrides, os.path.dirname(path), reader)


def mapping_in(text: str) -> dict[str, Any]:
    """What a job file with this text holds, once it has been checked. Its paths must be absolute."""
    reader = _YamlReader("the job")
    return _as_mapping(_checked(reader.read(text), (), os.getcwd(), reader))


def overridden(job: Job, overrides: Iterable[str]) -> Job:
    """With no job file at hand, the paths in these start at the current folder."""
    if not (overrides := list(overrides)):
        return job
    return _checked(_as_mapping(job), overrides, os.getcwd(), _YamlReader("--set"))


def _checked(mapping: dict[str, Any], overrides: Iterable[str], folder: str, reader: "_YamlReader") -> Job:
    changes = [_override(mapping, override) for override in overrides]

    def where(keys: KeyPath) -> str:
        for changed in changes:
            if keys[: len(changed)] == changed or (changed[: len(keys)] == keys and keys not in reader.lines):
                return "--set"
        known = [keys[:length] for length in range(len(keys), 0, -1) if keys[:length] in reader.lines]
        return f"{reader.name}, line {reader.lines[known[0]]}" if known else reader.name

    token = job_folder.set(folder)
    try:
        return Job(**mapping)
    except JobKeyError as error:
        raise JobError("\n".join(f"{where(keys)}: {at_key(keys, why)}" for keys, why in error.faults[:10])) from None
    finally:
        job_folder.reset(token)


def _as_mapping(job: Job) -> dict[str, Any]:
    return job.model_dump(mode="json", by_alias=True, exclude_unset=True)


def as_job(given: JobLike) -> Job:
    """From a job file's path, from what such a file holds, or from a `Job`."""
    if isinstance(given, Job):
        return given
    return Job(**given) if isinstance(given, Mapping) else load_job(given)


def store_job(job: Job, folder: str, name: str = "job.yaml") -> None:
    """Write the job as resolved into a folder, with a copy of the user's code."""
    token = copy_folder.set(folder)
    try:
        mapping = _as_mapping(job)
    finally:
        copy_folder.reset(token)
    text = yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True)
    if "\xa0" in text:  # which reading would take for a slip, unless it is escaped
        text = yaml.safe_dump(mapping, sort_keys=False)
    storage.write_unless_equal(f"{folder}/{name}", text.encode())


def _decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", "replace")
    # YAML forbids tabs in indentation, and takes a no-break space for part of a key.
    step = min(map(len, re.findall(r"(?m)^ +(?=[^\s#])", text)), default=2)
    text = re.sub(r"(?m)^[ \t\xa0]+", lambda indent: indent[0].replace("\xa0", " ").expandtabs(step), text)
    return text.replace(":\xa0", ": ")


def _override(mapping: dict[str, Any], override: str) -> KeyPath:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted:
        raise JobError(f"--set {quoted(override)}: write it as KEY=VALUE, such as train.epochs=3.")
    keys: list[str] = []
    section = mapping
    while "." in dotted and dotted not in section:
        # A feature's name may hold dots of its own.
        key = max((key for key in section if dotted.startswith(f"{key}.")), key=len, default=dotted.split(".")[0])
        keys.append(key)
        if isinstance(section.get(key), list) and keys == ["source"]:
            raise JobError(f"--set {quoted(override)}: the source is a list. Change it in the job file.")
        dotted = dotted[len(key) + 1 :]
        if len(keys) == 2 and keys[0] in ("features", "heads") and isinstance(section.get(key), str):
            section[key] = {"type": section[key]}
        if not isinstance(section.get(key), dict):
            section[key] = {}
        section = section[key]
    try:
        section[dotted] = _YamlReader("--set").read(text, (*keys, dotted))
    except JobError:
        if text.startswith(("[", "{")):
            raise
        section[dotted] = text
    if text.strip() in ("|", ">", "-", "?", "#", ":"):
        section[dotted] = text
    return (*keys, dotted)


def _typed(text: str) -> Any:
    with contextlib.suppress(ValueError, yaml.YAMLError):
        value = float(text) if re.fullmatch(r"[\d.]+e[+-]?\d+", text) else yaml.safe_load(text)
        if isinstance(value, int | float):
            return value
    return text


class _YamlReader:
    """YAML in which every scalar stays the text that was typed. The job's schema then says what is a number."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[KeyPath, int] = {}
        self._values = 0

    def read(self, text: str, path: KeyPath = ()) -> Any:
        try:
            node = self._composed(text)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            cure = "Check the indentation and brackets, and put quotes around text that has special characters"
            raise JobError(f"{self.name}, line {line}: not valid YAML: {error.problem}{began}. {cure}.") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise JobError(f"{self.name}: not valid YAML: {str(error).splitlines()[0]}.") from None
        return node and self._value(node, path)

    def _composed(self, text: str) -> yaml.Node | None:
        """The size is checked first, on a stream of events, since a tree of any size would take minutes."""
        depth = 0
        for count, event in enumerate(yaml.parse(text, yaml.BaseLoader)):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            self._check_size(count // 3, depth - 1, event)
        return yaml.compose(text, yaml.BaseLoader)

    def _check_size(self, values: int, depth: int, at: Any) -> None:
        if values > limits.JOB_VALUES or depth > limits.JOB_DEPTH:
            most = f"{limits.JOB_VALUES:,} values or {limits.JOB_DEPTH} levels"
            raise JobError(f"{self.name}, line {at.start_mark.line + 1}: the job expands past {most}. Simplify it.")

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._values += 1
        self._check_size(self._values, len(path), node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if getattr(node, "style", None) is None:
            if node.value in ("null", "~", ""):
                return None
            if path[:2] == _TYPED_BY_YAML:
                return _typed(node.value)
        return node.value

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise JobError(f"{self.name}, line {line}: a key must be text. Put quotes around it.")
            if key == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self._value(value_node, (*path, key))
                continue
            if key in own:
                cause = f"this key is repeated from line {self.lines[*path, key]}. Keep one."
                raise JobError(f"{self.name}, line {line}: {at_key((*path, key), cause)}")
            self.lines[*path, key] = line
            own[key] = self._value(value_node, (*path, key))
        return merged | own
