"""Applies each feature's `augment` to a batch of training examples, and keeps the labels on their pixels."""

import itertools
import math
from typing import Any

import tensorflow as tf

from fullpass_common.errors import JobError, listed, quoted
from trainer.feeding.image_changes import changed
from trainer.feeding.inputs import AUGMENTED, model_inputs
from trainer.feeding.sound_changes import masked
from transforms.artifacts.prepared import Prepared
from transforms.features.audio import AudioFeature
from transforms.features.image import MOVES, ImageFeature
from transforms.heads.base import Head
from transforms.heads.elements import along
from transforms.heads.regression import Regression
from transforms.heads.scores import LABELLED
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.ops import scaling
from transforms.user_code.functions import UserCode

_SMALLEST_GRID = 8
"""A label with a shorter side, such as a matrix or a list of corners, is not taken for a picture."""

Batch = dict[str, Any]


def with_augmented(prepared: Prepared, job: Job, stored: Batch, seed: Tensor) -> Batch:
    """Images change as they are stored. Sounds, and all that the user's functions get, change as model inputs."""
    stored = stored | _changed_images(prepared, job, stored, seed)
    features = job.features.values()
    sounds = [each for each in features if isinstance(each, AudioFeature) and each.augment]
    functions = {
        f"{own.path}:{own.name}" if own.path else id(own.load()): own for each in features for own in _own(each)
    }
    if not (sounds or functions):
        return stored
    inputs = model_inputs(prepared, stored)
    for number, sound in enumerate(sounds):
        inputs[sound.name] = masked(inputs[sound.name], inputs.get(sound.mask_key), sound.augment, seed + 16 * number)
    for function in functions.values():
        inputs, stored = _by_function(function, prepared, inputs, stored)
    return stored | {AUGMENTED: inputs}


def _own(feature: Any) -> list[UserCode]:
    return [each for each in feature.augment if isinstance(each, UserCode)]


def _changed_images(prepared: Prepared, job: Job, stored: Batch, seed: Tensor) -> Batch:
    images = [each for each in job.features.values() if isinstance(each, ImageFeature)]
    found: Batch = {}
    sizes = {image.name: prepared.stats(image)["shape"][:2] for image in images}
    for size in map(list, dict.fromkeys(map(tuple, sizes.values()))):
        group = [image for image in images if sizes[image.name] == size]
        moves = [move for move in MOVES if any(move in each.augment for each in group)]
        heads = [head for head in prepared.job.heads.values() if moves and _lies_on(prepared, head, size, group)]
        for image in group:
            own = [each for each in image.augment if isinstance(each, str)]
            # Images that share their labels' pixels move as one.
            changes = [*moves, *(each for each in own if each not in MOVES)] if heads else own
            if changes:
                step = image.one_level(prepared.stats(image))
                found[image.name] = changed(tf.cast(stored[image.name], tf.float32) / step, changes, seed) * step
        for head in heads:
            found |= _moved(prepared, head, stored, size, moves, seed)
    return found


def _lies_on(prepared: Prepared, head: Head, size: list[int], images: list[ImageFeature]) -> bool:
    """Whether its labels are on these images' pixels. One that may be, in a way that is not known, is refused."""
    if head.each or not isinstance(head, Regression) or (head.shape and not head.is_array):
        return head.each in [image.name for image in images]
    stats, field = prepared.stats(head), prepared.manifest["fields"].get(head.sources[0], {})
    own = stats.get("shape") or (field.get("shape") if head.sources[0] not in prepared.manifest["derived"] else None)
    shape = [side for side in own or [stats["size"]] if side > 1]
    if shape[:2] == size and (head.original or min(size) >= _SMALLEST_GRID) and not prepared.job.window:
        return True
    grids = (pair for pair in itertools.pairwise(shape) if min(pair) >= _SMALLEST_GRID)
    is_flat = len(shape) == 1 and min(size) >= _SMALLEST_GRID and shape[0] % math.prod(size) == 0
    is_square = len(shape) == 1 and size[0] == size[1] and math.isqrt(shape[0]) ** 2 == shape[0] >= 32**2
    if is_flat or is_square or any(math.isclose(h / w, size[0] / size[1], rel_tol=0.05) for h, w in grids):
        image = next(each for each in images if set(MOVES).intersection(each.augment))
        cause = f"its label of {shape} values may be a picture, which the `augment` of {image.job_key} would not move"
        cure = f"Say `each: {image.name}`, or remove {listed(each for each in MOVES if each in image.augment)} there"
        cure += f". If it is a plain vector, state `shape: {shape[0]}`" * (len(shape) == 1)
        raise JobError(f"{head.job_key}: {cause}. {cure}.")
    return False


def _moved(prepared: Prepared, head: Head, stored: Batch, size: list[int], moves: list[str], seed: Tensor) -> Batch:
    def moved(values: Tensor, blends: bool = False) -> Tensor:
        grid = tf.reshape(tf.cast(values, tf.float32), [-1, *size, values.shape[1:].num_elements() // math.prod(size)])
        return tf.cast(tf.reshape(changed(grid, moves, seed, blends), [-1, *values.shape[1:]]), values.dtype)

    label, stats, is_copy = stored[head.label_key], prepared.stats(head), bool(head.original)
    if head.each:
        return {head.label_key: moved(label, is_copy), head.status_key: moved(stored[head.status_key])}
    # Each position may have statistics of its own, which stay where they are.
    assert isinstance(head, Regression)
    present = tf.cast(moved(tf.cast(head.present(label), tf.float32)), tf.bool)
    own = head.in_own_units(label, stats) - (centre := tf.reduce_mean(tf.constant(stats["mean"], tf.float64)))
    scaled = scaling.scale_values(moved(own, is_copy) + centre, head.scaling, stats)
    return {head.label_key: tf.where(present, scaled, moved(label))}


def _by_function(function: UserCode, prepared: Prepared, inputs: Batch, stored: Batch) -> tuple[Batch, Batch]:
    """It gets -1 or NaN where there is no label. So the weights follow wherever it moves the labels."""
    heads = prepared.job.heads
    given = {name: _marked(head, stored) for name, head in heads.items()}
    returned = function(dict(inputs), dict(given))
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and all(isinstance(e, dict) for e in returned)):
        raise JobError(f"augment ({function}) must return its two dicts, the inputs and the labels.")
    new_inputs, labels = (_like(function, *pair) for pair in zip(returned, (inputs, given), strict=True))
    for name, head in heads.items():
        if (label := labels[name]) is not given[name]:
            status = stored[head.status_key]
            is_known = ~tf.math.is_nan(label) if label.dtype.is_floating else label >= 0
            reduce = tf.reduce_all if head.has_classes else tf.reduce_any
            is_labelled = reduce(is_known, list(range(status.shape.rank, label.shape.rank)))
            label = tf.where(along(is_labelled, label), label, tf.zeros_like(label))
            stored = stored | {head.label_key: label, head.status_key: tf.cast(is_labelled, status.dtype) * LABELLED}
    return new_inputs, stored


def _marked(head: Head, stored: Batch) -> Tensor:
    label, status = stored[head.label_key], stored[head.status_key]
    is_labelled = status == LABELLED if head.has_one_class_a_row else status >= LABELLED
    return tf.where(along(is_labelled, label), label, tf.cast(math.nan if label.dtype.is_floating else -1, label.dtype))


def _like(function: UserCode, returned: Batch, given: Batch) -> Batch:
    if returned.keys() != given.keys():
        raise JobError(f"augment ({function}) returned {listed(returned)}. Return each of {listed(given)}.")
    for key, old in given.items():
        if not (
            tf.is_tensor(new := returned[key]) and new.dtype == old.dtype and old.shape.is_compatible_with(new.shape)
        ):
            cause = f"for {quoted(key)} it must return a tensor of {old.dtype.name} with the shape {old.shape}"
            raise JobError(f"augment ({function}): {cause}, as it was given.")
    return {
        key: old if returned[key] is old else tf.ensure_shape(returned[key], old.shape) for key, old in given.items()
    }
