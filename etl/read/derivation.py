"""With `preprocess`, tells the source's fields from derived ones, and finds those that the features depend on."""

import dataclasses
from typing import Any

from etl.columns.names import MissingColumnError
from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.read.reading import Reading, probe_allowing_absent
from etl.staging.row_keys import is_field
from fullpass_common.errors import DataError, JobError, listed, quoted
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.lazy import Tensor, tf
from transforms.preprocessing import derived_fields


def probe_with_preprocess(job: Job, files: list[InputFile], request: Request) -> Reading:
    """A field that the source lacks must be one that `preprocess` returns."""
    reading, absent = probe_allowing_absent(files, request, is_field)
    fields = reading.request.fields
    needed, derived, has_analyzers = _trace(job, reading.fields, absent)
    _refuse_leaks(job, needed)
    marked = {name: dataclasses.replace(field, is_input=name in needed) for name, field in fields.items()}
    if any(derived.intersection(head.sources) for head in job.heads.values()):
        # A test file may lack what only heads use, but `preprocess` would make labels up from the gaps.
        marked = {name: dataclasses.replace(f, used_by=(*f.used_by, "preprocess")) for name, f in marked.items()}
    request = dataclasses.replace(reading.request, fields=marked)
    return dataclasses.replace(reading, request=request, derived=derived, has_analyzers=has_analyzers)


def _trace(
    job: Job, fields: dict[str, Field], absent: dict[str, MissingColumnError]
) -> tuple[set[str], frozenset[str], bool]:
    """The fields that the features depend on, the names that `preprocess` returns, and whether it has analyzers."""
    from etl.transform_library import tft

    returned: set[str] = set()

    def for_features(tensors: Any) -> dict[str, Tensor]:
        returned.update(derived := derived_fields(job, tensors))
        for name in absent.keys() - derived.keys():
            raise DataError(f"{absent[name]}\nNor does preprocess return it, only {listed(derived)}.")
        tensors = tensors | derived
        given = {name: tf.identity(tensors[name]) for feature in job.features.values() for name in feature.sources}
        behind = _made_from(tf.nest.flatten(given, expand_composites=True))
        _refuse_leaks(
            job, {name for name, each in derived.items() if isinstance(each, tf.Tensor) and each.ref() in behind}
        )
        return given

    specs = {name: tf.TensorSpec([None, *field.tensor_shape], field.dtype) for name, field in fields.items()}
    needed = set(tft.get_transform_input_columns(for_features, specs))
    return needed, frozenset(returned), bool(tft.get_analyze_input_columns(for_features, specs))


def _refuse_leaks(job: Job, behind_features: set[str]) -> None:
    for name, head in job.answer_fields().items():
        if name in behind_features:
            cause = f"a feature is made from {quoted(name)}, which is the label of {head}"
            raise JobError(f"preprocess: {cause}, so the model would be given the answer. Leave that field out.")


def _made_from(tensors: list[Tensor]) -> set[Any]:
    """References to these tensors of a graph, and to all that go into them."""
    seen = set()
    while tensors:
        if (tensor := tensors.pop()).ref() not in seen:
            seen.add(tensor.ref())
            tensors += tensor.op.inputs
    return seen
