"""Checks a job file as an editor does: by the committed schema, after reading it as YAML 1.2."""

import json
import re

import jsonschema
import yaml

from tests.support import ROOT

SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())


class CoreSchemaLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}


for tag, spelling in {
    "null": r"null|Null|NULL|~|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
}.items():
    CoreSchemaLoader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{spelling})$"), None)


def as_an_editor_reads(text):
    """By way of JSON, whose keys are all text."""
    return json.loads(json.dumps(yaml.load(text, CoreSchemaLoader)))


def schema_faults(text):
    return [fault.message for fault in jsonschema.Draft202012Validator(SCHEMA).iter_errors(as_an_editor_reads(text))]
