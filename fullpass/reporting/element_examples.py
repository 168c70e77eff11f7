"""Labels for each pixel or word, shown on what they label: masks over images, and tags on sentences."""

import dataclasses
import itertools
from typing import Any

import matplotlib
import numpy as np

from fullpass.reporting.drawing import Picture, thumbnail
from trainer.exporting.exported import ExportedModel
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import first_examples
from transforms.artifacts.prepared import Prepared
from transforms.features.text import TextFeature
from transforms.heads.base import Head
from transforms.heads.scores import LABELLED
from transforms.heads.thresholds import applies
from transforms.lazy import Tensor

_PICTURES, _SENTENCES, _SEARCHED_SENTENCES, _WORDS = 4, 6, 64, 80
_NAMED_COLOURS = 20
_OPACITY = 0.6

Run = tuple[str, str, str]
"""Words, their tag, and its colour. The last two are empty for the commonest class."""


@dataclasses.dataclass(frozen=True)
class Examples:
    """Each is a list of its views: the image, the truth, and with a model its prediction."""

    pictures: list[list[Picture]] = dataclasses.field(default_factory=list)
    legend: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    sentences: list[list[tuple[str, list[Run]]]] = dataclasses.field(default_factory=list)


def examples_of(prepared: Prepared, head: Head, split: str, model: ExportedModel | None = None) -> Examples:
    """The shards are shuffled, so these are neither the best nor the worst."""
    feature, stats = head.feature or head.original, prepared.stats(head)
    is_text = isinstance(feature, TextFeature)
    if feature is None or (not head.has_classes if is_text else head.unit == "step"):
        return Examples()
    stored = first_examples(prepared, split, _SEARCHED_SENTENCES if is_text else _PICTURES)
    views = {"true": head.as_prediction(stored[head.label_key], stats)}
    views |= {"predicted": model(model_inputs(prepared, stored))[head.name]} if model else {}
    is_known = np.asarray(stored[head.status_key]) == LABELLED
    if isinstance(feature, TextFeature):
        return Examples(sentences=_sentences(prepared, head, feature, stored, views, is_known))
    pictures = []
    for row in range(len(is_known)):
        if (image := feature.picture(stored, row, prepared.stats(feature))) is not None:
            drawn = [
                thumbnail(_drawn(prepared, head, image, each[row], is_known[row] | (title != "true")), title)
                for title, each in views.items()
                if not (head.original and title == "true")
            ]
            pictures.append([thumbnail(image, feature.name), *drawn])
    classes = stats.get("classes", [])[:_NAMED_COLOURS] if pictures else []
    return Examples(pictures, [(name, _hex(number)) for number, name in enumerate(classes)])


def _colours(numbers: Any) -> np.ndarray:
    """The strong shades come first."""
    shades = (np.array(matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]))[:, :3] * 255).astype(np.uint8)
    return shades[np.mod(numbers, len(shades))]


def _hex(number: int) -> str:
    return "#" + bytes(_colours(number)).hex()


def _drawn(prepared: Prepared, head: Any, image: np.ndarray, prediction: Tensor, is_known: np.ndarray) -> np.ndarray:
    if not head.has_classes:
        values = np.squeeze(head.in_own_units(head.point(prediction), prepared.stats(head)).numpy())
        if prepared.is_picture(head) and image.dtype == np.uint8:
            return values.clip(0, 255).astype(np.uint8).reshape(*image.shape[:2], -1)
        return values.mean(axis=2) if values.ndim == 3 else values.reshape(image.shape[:2])
    chances = np.asarray(prediction)
    is_shown = is_known & (
        applies(chances.max(axis=-1), prepared.stats(head)) if head.activation == "sigmoid" else True
    )
    colours = _colours(chances.argmax(axis=-1) + (chances.shape[-1] == 1))
    grey = image[..., :3].mean(axis=-1, keepdims=True)
    return np.where(is_shown[..., None], _OPACITY * colours + (1 - _OPACITY) * grey, grey).astype(np.uint8)


def _sentences(
    prepared: Prepared, head: Head, text: TextFeature, stored: dict[str, Tensor], views: Any, is_known: np.ndarray
) -> list[list[tuple[str, list[Run]]]]:
    """Those with a tag other than the commonest come first."""
    stats, own = prepared.stats(head), prepared.stats(text)
    usual = stats["classes"][int(np.argmax(stats["counts"]))] if head.has_one_class_a_row else ""
    tags = {
        title: np.char.decode(head.answers(each, stats)[head.name].numpy().astype(bytes))
        for title, each in views.items()
    }
    tags["true"] = np.where(is_known, tags["true"], usual)
    kinds = list(dict.fromkeys(map(_kind, stats["classes"])))

    def runs(words: list[str], row_tags: Any) -> list[Run]:
        found = []
        for tag, pairs in itertools.groupby(zip(words, row_tags, strict=False), lambda pair: pair[1]):
            colour = _hex(kinds.index(_kind(tag)) if _kind(tag) in kinds else 0)
            found.append((" ".join(word for word, _ in pairs), *(("", "") if tag == usual else (str(tag), colour))))
        return found

    rows = np.argsort((tags["true"] == usual).all(axis=1), kind="stable")[:_SENTENCES]
    words = text.words(stored, own, prepared.id_names(text))
    return [[(title, runs(words[row][:_WORDS], each[row])) for title, each in tags.items()] for row in rows]


def _kind(tag: str) -> str:
    return tag[2:] if tag.startswith(("B-", "I-")) else tag
