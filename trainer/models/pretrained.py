"""Image encoders that were trained elsewhere, by way of keras-hub."""

import contextlib
import math
import os
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from fullpass_common.errors import JobError, first_line, quoted
from fullpass_common.files import storage
from trainer.models.hub import failure_explained, import_keras_hub
from trainer.models.layers import Pretrained, PretrainedMaps
from transforms.features.image import ImageFeature
from transforms.lazy import Tensor
from transforms.statistics.stats import Stats


def pretrained_encoder(feature: ImageFeature, stats: Stats) -> keras.Model:
    """From images as the model gets them to one vector each."""
    backbone, normalization = load_backbone(feature)
    return _applied(Pretrained(backbone), normalization, feature, stats)


def pretrained_maps(feature: ImageFeature, stats: Stats, images: Tensor, named: Callable[[str], str]) -> list[Tensor]:
    """What it sees at each position, finest first. A transformer has one scale, that of its patches."""
    backbone, normalization = load_backbone(feature)
    scales = [each for each in (getattr(backbone, "pyramid_outputs", None) or {}).values() if len(each.shape) == 4]
    whole = keras.Model(backbone.input, scales or keras.tree.flatten(backbone.output)[-1:])
    (encoder := _applied(PretrainedMaps(whole), normalization, feature, stats)).name = named("encoder")
    maps = keras.tree.flatten(encoder(images))
    if len(maps[0].shape) == 4:
        return sorted(maps, key=lambda each: -each.shape[1])
    side = math.isqrt(maps[0].shape[1])  # the few that come before the patches stand for the whole image
    return [keras.layers.Reshape((side, side, -1), name=named("patches"))(maps[0][:, -(side**2) :])]


def _applied(encoder: Pretrained, normalization: tuple[Any, Any], feature: ImageFeature, stats: Stats) -> keras.Model:
    # The feature's own normalization is undone, and the encoder's applied.
    black, white = (np.asarray(feature.normalized(np.full(stats["shape"][-1], level), stats)) for level in (0.0, 255.0))
    levels = 255 / np.where(white == black, np.inf, white - black)
    start = np.where(white == black, stats["mean"], -black * levels)
    images = keras.Input(stats["shape"])
    given = keras.layers.Rescaling(levels.tolist(), start.tolist())(images)
    if stats["shape"][-1] != 3:
        given = ops.take(given, [0, 0, 0] if stats["shape"][-1] == 1 else [0, 1, 2], axis=-1)
    if None not in (sides := encoder.backbone.inputs[0].shape[1:3]) and list(sides) != stats["shape"][:2]:
        given = keras.layers.Resizing(*sides)(given)
    try:
        return keras.Model(images, encoder(keras.layers.Rescaling(*normalization)(given)))
    except ValueError as error:
        cause = f"{feature.job_key}.encoder does not take images of {stats['shape']}: {first_line(error)}"
        raise JobError(f"{cause}. Choose another `size`.") from None


def load_backbone(feature: ImageFeature) -> tuple[keras.Model, tuple[Any, Any]]:
    hub, preset = import_keras_hub(feature), str(feature.encoder)
    where = f"{feature.job_key}.encoder: {quoted(storage.shown(preset), 200)}"
    if not storage.is_url(preset) and not os.path.isdir(preset) and preset not in hub.models.Backbone.presets:
        cure = "Give hf://OWNER/MODEL, a name from keras_hub.models.Backbone.presets, or the folder of a preset"
        raise JobError(f"{where} is neither a folder nor one of keras-hub's presets. {cure}.")
    with failure_explained(where, is_local=os.path.isdir(preset)), contextlib.redirect_stdout(sys.stderr):
        backbone = hub.models.Backbone.from_preset(preset)
        if hasattr(backbone, "position_embedding_shape") and (crop := _preprocessor(preset).get("crop_size")):
            # DINOv2 stores positions for 518 pixels, and is meant to run on far fewer.
            backbone = hub.models.Backbone.from_preset(preset, image_shape=(crop["height"], crop["width"], 3))
        backbone = getattr(backbone, "vision_encoder", None) or backbone
        shapes = [each.shape for each in backbone.inputs]
        if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][-1] != 3:
            raise JobError(f"{where} is a {type(backbone).__name__}, which takes no images. Choose an image model.")
        return backbone, _normalization(hub, preset, where)


def _normalization(hub: Any, preset: str, where: str) -> tuple[Any, Any]:
    """The scale and the offset for levels from 0 to 255."""
    # keras-hub reads the weights of a Transformers model, but not how its images are normalized.
    if stated := _preprocessor(preset):
        mean, spread = (stated["image_mean"], stated["image_std"]) if stated.get("do_normalize", True) else (0, 1)
        factor = stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1
        return np.divide(factor, spread).tolist(), (-np.divide(mean, spread)).tolist()
    with contextlib.suppress(FileNotFoundError):
        if converter := hub.layers.ImageConverter.from_preset(preset):
            return 1.0 if converter.scale is None else converter.scale, converter.offset or 0.0
    cure = "Save a keras_hub.layers.ImageConverter into the preset, with `save_to_preset`"
    raise JobError(f"{where} does not say how its images are normalized. {cure}.")


def _preprocessor(preset: str) -> dict[str, Any]:
    """That of a Transformers model, else nothing. keras-hub has no public way to fetch a preset's file."""
    from keras_hub.src.utils.preset_utils import get_file

    try:
        return storage.read_json(get_file(preset, "preprocessor_config.json"))
    except FileNotFoundError:
        return {}
