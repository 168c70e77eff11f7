"""Rows on which a converted file must answer as the SavedModel does: usual, missing, far out, and never seen."""

import math
from typing import Any

import numpy as np

from transforms.artifacts.exports import Export
from transforms.artifacts.graph import export_inputs, names_ahead, steps_ahead
from transforms.features.base import Feature
from transforms.ops.calendar import PER_SECOND

Fields = dict[str, np.ndarray]

_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 256, 3, 2**18
_FREE_LENGTH = 8
_ODD_SHARE, _FAR = 0.1, 3
_ODD_TEXTS = ("", " ", "never seen", "True", "FALSE", "7.0")


def trial_rows(export: Export, specs: dict[str, Any], real: Any) -> list[Fields]:
    """`real` is a few training rows, where they are at hand. The others are made up from the statistics."""
    manifest, window, rng = export.manifest, export.job.window, np.random.default_rng(0)
    found: list[Fields] = []
    if real is not None and not (window and len(real) % (window.length + steps_ahead(manifest))):
        tensors = export_inputs(manifest, real, window.length if window else None)
        found.append({name: _as_given(each.numpy()) for name, each in tensors.items()})
    length = window.length if window else _FREE_LENGTH
    shapes = {name: [size or length for size in spec.shape[1:]] for name, spec in specs.items()}
    count = int(np.clip(_MOST_VALUES // sum(map(math.prod, shapes.values())), _FEWEST_ROWS, _MOST_ROWS))
    made_up = {}
    for field, name in (*manifest["signature_names"].items(), *names_ahead(manifest).items()):
        users = [feature for feature in export.job.features.values() if field in feature.fields]
        known = found[0][name].ravel() if found else np.empty(0)
        make = _texts if manifest["fields"][field]["dtype"] == "string" else _numbers
        made_up[name] = make(export, users, known, [count, *shapes[name]], rng).astype(specs[name].dtype.as_numpy_dtype)
    return [*found, made_up]


def _as_given(values: np.ndarray) -> np.ndarray:
    return np.frompyfunc(bytes.decode, 1, 1)(values) if values.dtype == object else values


def _texts(export: Export, users: list[Feature], known: np.ndarray, shape: list[int], rng: Any) -> np.ndarray:
    usual = {
        *known,
        *(part for each in users for text in export.stats(each).get("top", ()) for part in text.split("\x1f")),
    }
    usual |= {text for each in users for text in each.rules().rewrites()}
    plain = sorted(text for text in usual if text.isprintable())
    odd = [*_ODD_TEXTS, *(f"  {text} " for text in plain), *(f"{text}.0" for text in plain)]
    texts = (rng.choice(np.array(each, object), shape) for each in (odd, plain or odd))
    return np.where(rng.random(shape) < 3 * _ODD_SHARE, *texts)


def _numbers(export: Export, users: list[Feature], known: np.ndarray, shape: list[int], rng: Any) -> np.ndarray:
    if not users:  # only `preprocess` takes it
        values = rng.choice(known, shape) if len(known) else rng.standard_normal(shape)
    elif "quantiles" in (stats := export.stats(users[0])):
        values = np.quantile(stats["quantiles"], rng.random(shape))
    else:
        is_by_last_axes = list(np.shape(stats["mean"])) == shape[len(shape) - np.ndim(stats["mean"]) :]
        mean, std = (np.asarray(stats[key]) if is_by_last_axes else np.mean(stats[key]) for key in ("mean", "std"))
        values = (mean + std * rng.standard_normal(shape)) * PER_SECOND[getattr(users[0], "unit", None) or "s"]
    far = values + _FAR * (values - rng.permutation(values))
    markers = [math.nan, *(marker for each in users for marker in each.needs()[0].markers)]
    draws = rng.random(shape)
    return np.select([draws < _ODD_SHARE, draws > 1 - _ODD_SHARE / 2], [rng.choice(markers, shape), far], values)
