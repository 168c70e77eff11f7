"""Reads and stores job files, keeping each key's line for error messages."""

import codecs
import os
import re
from collections.abc import Iterable
from typing import Any

import yaml

from transforms import storage
from transforms.errors import JobError, JobKeyError, KeyPath, at_key, quoted
from transforms.job import Job
from transforms.options import job_folder
from transforms.user_code import copy_folder

_MAX_VALUES = 200_000
_MAX_DEPTH = 32
_TYPED_BY_YAML = ("train", "optimizer")  # handed to Keras as it is, so no schema says what is a number


def load_job(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> Job:
    """Read and check a job file. Each override is `key.key=value`, as `--set` takes it."""
    path = storage.absolute(path)
    name = storage.shown(path)
    try:
        content = storage.read_bytes(path)
    except OSError as error:
        raise JobError(f"{name}: the job file cannot be read: {error.strerror or error}. Check the path.") from None
    reader = _YamlReader(name)
    mapping = reader.read(_decoded(content))
    if not isinstance(mapping, dict) or "version" not in mapping:
        raise JobError(f"{name}, line 1: a job file begins with `version: 1`, and goes on with source and features.")
    overridden = [_override(mapping, override) for override in overrides]

    def place(keys: KeyPath) -> str:
        for changed in overridden:
            if keys[: len(changed)] == changed or (changed[: len(keys)] == keys and keys not in reader.lines):
                return "--set"
        known = [keys[:length] for length in range(len(keys), 0, -1) if keys[:length] in reader.lines]
        return f"{name}, line {reader.lines[known[0]]}" if known else name

    token = job_folder.set(os.path.dirname(path))
    try:
        return Job(**mapping)
    except JobKeyError as error:
        raise JobError("\n".join(f"{place(keys)}: {at_key(keys, why)}" for keys, why in error.faults[:10])) from None
    finally:
        job_folder.reset(token)


def store_job(job: Job, folder: str) -> str:
    """Write the job as resolved into a folder, with a copy of the user's code. Returns the file."""
    token = copy_folder.set(folder)
    try:
        mapping = job.model_dump(mode="json", by_alias=True, exclude_unset=True)
    finally:
        copy_folder.reset(token)
    path = f"{folder}/job.yaml"
    storage.write_bytes(path, yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True).encode())
    return path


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


class _YamlReader:
    """YAML in which every scalar stays the text that was typed. The job's schema then says what is a number."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[KeyPath, int] = {}
        self._values = 0

    def read(self, text: str, path: KeyPath = ()) -> Any:
        try:
            node = yaml.compose(text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
            cure = "Check the indentation and brackets, and put quotes around text that has special characters"
            raise JobError(f"{self.name}, line {line}: not valid YAML: {error.problem}{began}. {cure}.") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise JobError(f"{self.name}: not valid YAML: {str(error).splitlines()[0]}.") from None
        return node and self._value(node, path)

    def _value(self, node: yaml.Node, path: KeyPath) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or len(path) > _MAX_DEPTH:
            limits = f"{_MAX_VALUES:,} values or {_MAX_DEPTH} levels"
            raise JobError(f"{self.name}, line {node.start_mark.line + 1}: the job expands past {limits}. Simplify it.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            self.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        if getattr(node, "style", None) is None:
            if node.value in ("null", "~", ""):
                return None
            if path[:2] == _TYPED_BY_YAML:
                return float(node.value) if re.fullmatch(r"[\d.]+e[+-]?\d+", node.value) else yaml.safe_load(node.value)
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
