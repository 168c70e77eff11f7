"""What users may rely on. `surface.txt` only ever gains lines: `python -m tests.test_surface` writes it anew."""

import argparse
import importlib
import importlib.metadata
import inspect
import re

import transforms
from fullpass import cli
from fullpass.serving.routes import Routes
from fullpass_common.terminal import console
from tests.support import ROOT
from transforms.job.schema import job_schema

PINNED = ROOT / "tests/surface.txt"
RELEASED = ROOT / "tests/released_surface.txt"
"""A copy of `surface.txt` as it was at the last release. Nothing writes it, so a dropped name cannot slip out of it."""


def public_names():
    for package in map(importlib.import_module, ("etl", "fullpass", "runners", "trainer", "transforms")):
        yield from ((f"{package.__name__}.{name}", getattr(package, name)) for name in package.__all__)


def parameters(function):
    """As a signature shows them, without types."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))


def python_lines():
    for name, value in public_names():
        if isinstance(value, type) and issubclass(value, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in value.__bases__)
        else:
            yield f"python {name}{parameters(value.__init__ if isinstance(value, type) else value)}"


def commands():
    (found,) = (action for action in cli.make_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return found.choices


def command_lines():
    installed = importlib.metadata.distribution("fullpass")
    yield from (f"program {script.name}" for script in installed.entry_points.select(group="console_scripts"))
    yield from (f"extra {name}" for name in installed.metadata.get_all("Provides-Extra"))
    for name, parser in ({"fullpass": cli.make_parser()} | commands()).items():
        for place, action in enumerate(action for action in parser._actions if not action.option_strings):
            yield (line := f"command {name} argument {place + 1} {action.metavar}")
            yield from [] if action.required else [f"{line} optional"]
        for action in parser._actions:
            default = f" default {action.default}" if action.default and action.default != argparse.SUPPRESS else ""
            value = "" if action.nargs == 0 else " VALUE"
            for flag in action.option_strings:
                yield f"command {name} {flag}{value}{' required' * action.required}{default}"


def job_keys(schema=None, key="", definitions=None):
    """Pairs of a dotted key and a fact about it: its default, a value that it takes, or nothing."""
    schema = job_schema() if schema is None else schema
    definitions = definitions or schema["$defs"]
    if "$ref" in schema:
        schema = schema | definitions[schema["$ref"].rpartition("/")[2]]
    if kind := schema.get("properties", {}).get("type", {}).get("const"):
        key = key.replace("NAME", f"<{kind}>")
    yield key, ""
    if schema.get("default") is not None:
        yield key, f"default {schema['default']}"
    yield from ((key, f"takes {value}") for value in schema.get("enum", [schema.get("const")]) if value is not None)
    for name, inner in schema.get("properties", {}).items():
        yield from job_keys(inner, f"{key}.{name}".lstrip("."), definitions)
    if isinstance(inner := schema.get("additionalProperties"), dict) and key in (
        "features",
        "heads",
        "join",
        "history",
    ):
        yield from job_keys(inner, f"{key}.NAME", definitions)
    for inner in [*schema.get("anyOf", ()), *schema.get("allOf", ()), schema.get("then"), schema.get("items")]:
        yield from job_keys(inner, key, definitions) if inner else ()


def route_lines():
    for route in Routes(None, 0).application().routes:
        yield f"route {'POST' if 'POST' in route.methods else 'GET'} {route.path}"


def exit_lines():
    endings = [None, transforms.DataError("x"), transforms.JobError("x"), OSError("x"), KeyboardInterrupt()]
    for ending in endings:

        def command(_, ending=ending):
            if ending:
                raise ending

        code = console.run_command(command, argparse.Namespace(verbose=False))
        yield f"exit {code} on {type(ending).__name__ if ending else 'success'}"
    yield f"exit {console.CHECK_FAILED} on drift"


def surface():
    keys = (f"job {key} {fact}".rstrip() for key, fact in job_keys() if key)
    return {*python_lines(), *command_lines(), *keys, *route_lines(), *exit_lines()}


def test_nothing_public_is_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - surface()) == []


def test_the_pinned_surface_holds_all_that_was_released():
    """A function may have gained arguments at its end, which have defaults."""
    pinned = set(PINNED.read_text().splitlines())
    for line in (line for line in list(pinned) if line.startswith("python ")):
        while (shorter := re.sub(r", \w+=[^,]*\)$", ")", line)) != line:
            pinned.add(line := shorter)
    assert sorted(set(RELEASED.read_text().splitlines()) - pinned) == []


def test_nothing_has_become_public_unnoticed():
    assert sorted(surface() - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
