"""What a runtime cannot hold, in the words of the job."""

import numpy as np

from fullpass_common.errors import JobError, listed, quoted
from trainer.converting.runtimes import Runtime
from transforms.artifacts.exports import Export
from transforms.column import Column
from transforms.features.base import Feature

_COARSEST = 1e-3
"""Of a column's spread: how far float32 may move its values."""
_NAMED = 5
_INSTEAD = {
    "image": ("an image file", "Decode the image first, and make the feature a `tensor`"),
    "audio": ("a sound file", "Compute the spectrogram first, and make the feature a `tensor`"),
    "datetime": ("a date's text", "Give the time as a number, with `unit: s`"),
    "text": ("a text to cut into words", "Compute its vector first, and make the feature a `tensor`"),
}


def refuse_what_it_cannot_take(export: Export, runtime: Runtime) -> None:
    texts = {name for name, entry in export.manifest["fields"].items() if entry["dtype"] == "string"}
    faults = [
        f"{feature.job_key} takes {found[0]}, which {runtime.title} cannot. {found[1]}."
        for feature in export.job.features.values()
        if (found := _beyond(feature, texts, runtime))
    ]
    if not (faults or runtime.takes_text) and (others := texts & export.manifest["signature_names"].keys()):
        faults = [
            f"preprocess takes {listed(sorted(others))} as text, which {runtime.title} cannot. Use --format onnx."
        ]
    if not (faults or runtime.has_float64):
        faults = [too_fine(export, column) for column, share in roundings(export) if share > _COARSEST]
    if faults:
        more = [f"And {len(faults) - _NAMED:,} more."] * (len(faults) > _NAMED)
        raise JobError("\n".join([*faults[:_NAMED], *more]))


def _beyond(feature: Feature, texts: set[str], runtime: Runtime) -> tuple[str, str] | None:
    """What it takes, and the way out."""
    if feature.type == "tensor" and feature.varies_in_length():
        return "rows of several lengths", "Pad them to one `shape`, or make the steps rows of a `window`"
    if feature.type == "category":
        if not runtime.takes_text:
            return "a category's text", "Use --format onnx, or give its code as a `number`"
        if getattr(feature, "separator", None):
            return "a list in one text", "Give its items as a `tensor` of ones and zeros"
        return ("a text to hash", "Remove `hash_buckets`") if getattr(feature, "hash_buckets", None) else None
    if feature.sources[0] in texts and not getattr(feature, "unit", None) and feature.type in _INSTEAD:
        return _INSTEAD[feature.type]
    if feature.sources[0] in texts:
        cause = f"a number as text, since {quoted(feature.sources[0])} is a category or a class too"
        return cause, "Give the column a second name in source.fields"
    if texts.intersection(feature.helpers) and not runtime.takes_text:
        return "its group as text", "Use --format onnx, or remove `per`"
    return None


def roundings(export: Export) -> list[tuple[Column, float]]:
    """For each column of numbers, coarsest first: by what share of its spread float32 moves a usual value."""
    found: list[tuple[Column, float]] = []
    for column in (*export.job.features.values(), *export.heads):
        if "std" in (stats := export.stats(column)):
            mean, std = np.abs(stats["mean"]), np.asarray(stats["std"])
            found.append((column, float(np.max(mean * 2.0**-24 / np.where(std > 0, std, np.inf)))))
    return sorted(found, key=lambda pair: -pair[1])


def too_fine(export: Export, column: Column) -> str:
    stats = export.stats(column)
    values = f"its values lie near {np.max(np.abs(stats['mean'])):.3g} and vary by {np.max(stats['std']):.3g}"
    cure = "Use --format onnx, which keeps float64, or subtract a start from them with `derive`"
    return f"{column.job_key}: {values}, which the float32 of LiteRT cannot tell apart well enough. {cure}."
