"""Builds the model: the default one, or the user's own."""

import contextlib
import dataclasses
from typing import Any

import keras

from fullpass_common.errors import DataError, JobError, listed, quoted
from fullpass_common.files import storage
from trainer.feeding.dataset import batches
from trainer.feeding.inputs import keys_ahead, model_inputs
from trainer.folders import MODEL_NAME_PREFIX
from trainer.models.default_model import default_outputs
from trainer.models.outputs import Band
from trainer.models.structure import functional, tensors_behind
from transforms.artifacts.prepared import Prepared
from transforms.artifacts.signature_names import signature_names
from transforms.heads.base import Head
from transforms.job.definition import Job


@dataclasses.dataclass(frozen=True)
class HeadInfo:
    """What `model.build` is told of a head."""

    type: str
    size: int
    classes: list[str] | None
    horizon: int | None
    quantiles: list[float] | None
    """Those that the model predicts for each element, with the median among them."""
    axes: list[int | None]
    """Those of its output between the batch and `size`, with None for a length that varies."""


def build_model(prepared: Prepared, job: Job) -> keras.Model:
    """An uncompiled model from a dict of inputs to a dict of predictions, both by the job's names."""
    specs = batches(prepared, "train", 1, lambda stored: model_inputs(prepared, stored)).element_spec
    if job.window and job.has_horizon:
        return _built(prepared, job, specs, job.window.length)
    if not (job.window and job.model.build):
        return _built(prepared, job, specs, None)
    # A model takes windows of any length, unless it has a layer that needs to know it, such as `Flatten`.
    with contextlib.suppress(DataError):
        return _built(prepared, job, specs, None)
    return _built(prepared, job, specs, job.window.length)


def _built(prepared: Prepared, job: Job, specs: dict[str, Any], steps: int | None) -> keras.Model:
    # The suffix keeps a feature called `dense` apart from the layer that Keras calls so.
    layer_names = {name: f"{plain}_input" for name, plain in signature_names(specs).items()}
    shapes = {name: spec.shape[1:] for name, spec in specs.items()}
    shapes |= {name: (steps, *shapes[name][1:]) for name in specs.keys() - keys_ahead(job) if job.window}
    inputs = {name: keras.Input(shapes[name], dtype=specs[name].dtype.name, name=layer_names[name]) for name in specs}
    if job.model.build is None:
        outputs = default_outputs(prepared, job, inputs)
    else:
        heads = {name: _info(head, prepared) for name, head in job.heads.items()}
        outputs = job.model.build(dict(inputs), heads)
        _check_outputs(outputs, heads, job, prepared)
    for name, head in job.heads.items():
        if levels := getattr(head, "levels", None):
            steps_axis = [size or -1 for size in prepared.axes(head)]
            flat = keras.layers.Reshape((*steps_axis, head.width(prepared.stats(head))))
            outputs[name] = Band(levels, name=f"{signature_names(job.heads)[name]}_band")(flat(outputs[name]))
    # Keras refuses a model with an input that is not used.
    used = tensors_behind(list(outputs.values()))
    inputs = {name: tensor for name, tensor in inputs.items() if id(tensor) in used}
    return functional(inputs, outputs, MODEL_NAME_PREFIX + prepared.transform_id)


def require_same_data(name: str, prepared: Prepared, model: str) -> None:
    """A model's name says which transform it was built for, wherever it is copied and however it is trained further."""
    if name.startswith(MODEL_NAME_PREFIX) and name != MODEL_NAME_PREFIX + prepared.transform_id:
        out, ids = storage.shown(prepared.out), f"{name.removeprefix(MODEL_NAME_PREFIX)}, not {prepared.transform_id}"
        cause = f"{model} was trained on other prepared data than {out} holds ({ids}), so its ids and scales may differ"
        raise DataError(f"{cause}. Run `fullpass train {out}` again.")


def _info(head: Head, prepared: Prepared) -> HeadInfo:
    stats, levels = prepared.stats(head), getattr(head, "levels", None) or None
    return HeadInfo(head.type, stats["size"], stats.get("classes"), head.horizon, levels, prepared.axes(head))


def _check_outputs(outputs: Any, heads: dict[str, HeadInfo], job: Job, prepared: Prepared) -> None:
    builder = f"model.build ({job.model.build})"
    if not isinstance(outputs, dict) or outputs.keys() != heads.keys():
        returned = listed(outputs) if isinstance(outputs, dict) else f"a {type(outputs).__name__}"
        raise JobError(f"{builder} returned {returned}. Return a dict with one output for each head: {listed(heads)}.")
    for name, head in heads.items():
        output, shape = outputs[name], getattr(outputs[name], "shape", None)
        leading, count = (None, *prepared.axes(job.heads[name])), len(head.quantiles or ())
        allowed = [(*leading, head.size, count), (*leading, head.size * count)] if count else [(*leading, head.size)]
        if not (isinstance(output, keras.KerasTensor) and any(_fits(output.shape, each) for each in allowed)):
            needed = f"a Keras tensor of shape {allowed[0]}"
            raise JobError(f"{builder} returned shape {shape} for {quoted(name)}. That head needs {needed}.")


def _fits(shape: tuple[int | None, ...], needed: tuple[int | None, ...]) -> bool:
    return len(shape) == len(needed) and all(size in (None, own) for own, size in zip(shape, needed, strict=True))
