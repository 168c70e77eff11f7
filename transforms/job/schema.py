"""The job file's JSON Schema, for editors: pydantic's, with the short forms that validators add."""

import re
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from transforms.features.registry import FEATURE_KINDS
from transforms.heads.registry import HEAD_KINDS
from transforms.job.definition import Job
from transforms.job.sections import FORMATS
from transforms.job.tables import as_pairs, as_source
from transforms.options import as_list, as_spelled
from transforms.user_code.functions import REFERENCE, UserCode

Schema = dict[str, Any]

# An editor takes `007` and `true` for a number and a boolean, where a job keeps the text.
_ANY_SCALAR = ["string", "number", "boolean"]
_CODE = {"type": "string", "pattern": "^" + re.sub(r"\?P<\w+>", "", REFERENCE.pattern) + "$"}
_FROM_PYTHON = ("data", "zipped")


def job_schema() -> Schema:
    schema = Job.model_json_schema(schema_generator=_AsTyped)
    kinds = schema["$defs"]
    job = schema["properties"] = {
        key: own if key in schema["required"] or "anyOf" in own else {"anyOf": [own, {"type": "null"}]}
        for key, own in schema["properties"].items()
    }
    job["source"] = {"anyOf": [job["source"], {"type": "array", "items": job["source"], "minItems": 1}]}
    for source in (kinds["Source"], kinds["Table"], kinds["Join"]):
        source["properties"] = {key: own for key, own in source["properties"].items() if key not in _FROM_PYTHON}
        source["properties"]["format"] = {"enum": [*FORMATS, None]}
        source["oneOf"] = [{"required": ["path"]}, {"required": ["read"]}]
    for kind in [*FEATURE_KINDS.values(), *HEAD_KINDS.values()]:
        kinds[kind.__name__].pop("description", None)  # their docstrings speak of what is stored
    for feature in FEATURE_KINDS.values():
        one = {"anyOf": [*[{"enum": list(feature.augmentations)}] * bool(feature.augmentations), _CODE]}
        kinds[feature.__name__]["properties"]["augment"] = {"anyOf": [{"type": "array", "items": one}, one]}
    for head in HEAD_KINDS.values():
        kinds[head.__name__]["properties"]["loss"] = {"anyOf": [{"enum": [*head.losses, None]}, _CODE]}
    # Its keys may also be nested.
    kinds["Tune"]["properties"]["space"]["additionalProperties"] = {"type": ["array", "object"]}
    kinds.pop("Range")
    about = {"title": "fullpass job", "description": "Raw data, and what to predict from it."}
    return {"$schema": _AsTyped.schema_dialect} | schema | about


class _AsTyped(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        found = super().default_schema(schema)
        return {key: value for key, value in found.items() if key != "default" or value not in (None, [], {})}

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | ({"type": _ANY_SCALAR} if schema.get("coerce_numbers_to_str") else {})

    def function_before_schema(self, schema: Any) -> Schema:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function is as_pairs:
            one = {"type": _ANY_SCALAR}
            return {"anyOf": [inner, one, {"type": "array", "items": {"anyOf": [inner, one]}}]}
        if function is as_source:
            return {"anyOf": [inner, {"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
        if function is as_list:
            return {"anyOf": [inner, inner["items"]]}
        return {"type": [*_ANY_SCALAR, "null"]} if function is as_spelled else inner

    def function_plain_schema(self, schema: Any) -> Schema:
        is_code = schema["function"]["function"] == UserCode.of
        return dict(_CODE) if is_code else super().function_plain_schema(schema)

    def tagged_union_schema(self, schema: Any) -> Schema:
        """Chosen by `type`, so that an editor tells what is wrong for that kind and not for every other."""
        choices = {tag.strip("()"): self.generate_inner(choice) for tag, choice in schema["choices"].items()}
        if choices.keys() not in (FEATURE_KINDS.keys(), HEAD_KINDS.keys()):
            return {"anyOf": list(choices.values())}
        names = {"enum": list(choices)}
        by_type = [
            {"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": choice}
            for name, choice in choices.items()
        ]
        in_full = {"required": ["type"], "properties": {"type": names}, "allOf": by_type}
        return {"if": {"type": "object"}, "then": in_full, "else": names}
