"""Image encoders that were trained elsewhere, by way of keras-hub."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from fullpass_common.errors import FullpassError, JobError, quoted
from fullpass_common.files import storage
from trainer.models.layers import Pretrained
from trainer.models.structure import all_layers
from transforms.features.image import ImageFeature
from transforms.job.definition import Job
from transforms.statistics.stats import Stats

_TUNED_SHARE = 0.3
"""Of the layers, the last ones. The first see edges and textures, which all photographs have, and cost the most."""
_INSTALL = "Install it: pip install 'fullpass[pretrained]'"


def import_keras_hub(feature: ImageFeature) -> Any:
    try:
        import keras_hub
    except ImportError:
        raise JobError(f"{feature.job_key}.encoder needs the package keras-hub. {_INSTALL}.") from None
    return keras_hub


def pretrained_encoder(feature: ImageFeature, stats: Stats) -> keras.Model:
    """From images as the model gets them to one vector each."""
    backbone, (scale, offset) = _load(feature)
    # The feature's own normalization is undone, and the encoder's applied.
    black, white = (np.asarray(feature.normalized(np.full(stats["shape"][-1], level), stats)) for level in (0.0, 255.0))
    levels = 255 / np.where(white == black, np.inf, white - black)
    start = np.where(white == black, stats["mean"], -black * levels)
    images = keras.Input(stats["shape"])
    given = keras.layers.Rescaling(levels.tolist(), start.tolist())(images)
    if stats["shape"][-1] != 3:
        given = ops.take(given, [0, 0, 0] if stats["shape"][-1] == 1 else [0, 1, 2], axis=-1)
    if None not in (sides := backbone.inputs[0].shape[1:3]) and list(sides) != stats["shape"][:2]:
        given = keras.layers.Resizing(*sides)(given)
    try:
        return keras.Model(images, Pretrained(backbone)(keras.layers.Rescaling(scale, offset)(given)))
    except ValueError as error:
        cause = f"{feature.job_key}.encoder does not take images of {stats['shape']}: {_first_line(error)}"
        raise JobError(f"{cause}. Choose another `size`.") from None


def check_encoders(job: Job) -> None:
    for feature in job.pretrained_images:
        _load(feature)


def set_tuned(model: keras.Model, is_tuned: bool) -> None:
    """Freeze the model's pretrained encoders, or let their last layers learn."""
    for encoder in all_layers(model):
        if isinstance(encoder, Pretrained):
            layers = [layer for layer in all_layers(encoder.backbone) if _is_weighted_leaf(layer)]
            for index, layer in enumerate(layers):
                layer.trainable = is_tuned and index >= (1 - _TUNED_SHARE) * len(layers)


def _is_weighted_leaf(layer: keras.Layer) -> bool:
    return bool(layer.weights) and len(all_layers(layer)) == 1


def _load(feature: ImageFeature) -> tuple[keras.Model, tuple[Any, Any]]:
    hub, preset = import_keras_hub(feature), str(feature.encoder)
    where = f"{feature.job_key}.encoder: {quoted(storage.shown(preset), 200)}"
    if not storage.is_url(preset) and not os.path.isdir(preset) and preset not in hub.models.Backbone.presets:
        cure = "Give hf://OWNER/MODEL, a name from keras_hub.models.Backbone.presets, or the folder of a preset"
        raise JobError(f"{where} is neither a folder nor one of keras-hub's presets. {cure}.")
    with _failure_explained(where, is_local=os.path.isdir(preset)), contextlib.redirect_stdout(sys.stderr):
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


@contextlib.contextmanager
def _failure_explained(where: str, is_local: bool) -> Iterator[None]:
    """Each hub's client has errors of its own."""
    try:
        yield
    except FullpassError:
        raise
    except ImportError as error:  # keras-hub itself does not bring Hugging Face's packages
        raise JobError(f"{where} needs a package that is missing: {_first_line(error)}. {_INSTALL}.") from error
    except Exception as error:
        if is_local:
            cure = "It must hold a keras-hub preset, or a timm or Transformers model that keras-hub can convert"
            raise JobError(f"{where} cannot be loaded: {_first_line(error)}. {cure}.") from error
        cure = "Check its name and the network, or download it elsewhere and give its folder"
        raise FullpassError(f"{where} cannot be downloaded or loaded: {_first_line(error)}. {cure}.") from error


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
