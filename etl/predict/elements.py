"""From the answers for each pixel, word or step to one cell a row: a file's content, or a list."""

import dataclasses
import functools
import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from etl.parsing import images, masks
from etl.predict.windows import Outputs
from transforms.artifacts.exports import Export
from transforms.heads.base import Head
from transforms.statistics.stats import Stats


class ElementCells:
    def __init__(self, export: Export) -> None:
        fields = export.manifest["fields"]
        self.masks = {
            head.name: _Mask(
                head,
                export.stats(head),
                fields.get(head.sources[0], {}).get("palette", []),
                head.has_one_class_a_row or export.is_picture(head),
            )
            for head in export.heads
            if head.unit == "pixel"
        }
        self.left_out = {name for mask in self.masks.values() for name in mask.head.output_names()[1:]}
        """A probability for each pixel is too much for a table."""
        self._lists: dict[str, str] = export.manifest.get("lists", {})

    def own_steps(self, served: Outputs) -> Outputs:
        """With each row of the outputs whose length varies as an array of its own, without the padding."""
        found = dict(served)
        for name in self._lists.keys() & served.keys():
            marks = served[self._lists[name]]
            is_real = ~np.isnan(marks).all(axis=tuple(range(2, marks.ndim)))
            rows = (row[:count] for row, count in zip(served[name], is_real.sum(axis=1), strict=True))
            found[name] = np.fromiter(rows, object, len(marks))
        return found

    def __call__(self, served: Outputs, rows: pa.RecordBatch | None = None) -> dict[str, pa.Array]:
        """Of those outputs alone. With the `rows` that were answered, each mask has the size of its row's image."""
        own = self.own_steps(served)
        cells = {name: as_lists(served[name], list(map(len, own[name]))) for name in self._lists.keys() & own.keys()}
        return cells | {name: mask.files(served[name], rows) for name, mask in self.masks.items() if name in served}


def as_lists(padded: np.ndarray, lengths: Any) -> pa.Array:
    values = padded[np.arange(padded.shape[1]) < np.reshape(lengths, (-1, 1))]
    flat = pa.array(values.ravel(), pa.string() if values.dtype == object else None, from_pandas=True)
    steps = functools.reduce(pa.FixedSizeListArray.from_arrays, reversed(values.shape[1:]), flat)
    return pa.ListArray.from_arrays(np.cumsum([0, *lengths]).astype(np.int32), steps)


def opened(content: bytes) -> np.ndarray:
    """A mask's file as an array."""
    return (
        np.asarray(Image.open(io.BytesIO(content))) if content.startswith(b"\x89PNG") else np.load(io.BytesIO(content))
    )


@dataclasses.dataclass(frozen=True)
class _Mask:
    head: Head
    stats: Stats
    palette: list[str]
    is_picture: bool

    @property
    def extension(self) -> str:
        return ".png" if self.is_picture else ".npy"

    def files(self, answers: np.ndarray, rows: pa.RecordBatch | None) -> pa.Array:
        sizes = self._sizes(rows) if rows is not None else None
        resized = zip(map(self._pixels, answers), sizes or [answers.shape[1:3]] * len(answers), strict=True)
        return pa.array([self._saved(masks.nearest(pixels, size)) for pixels, size in resized], pa.large_binary())

    def _sizes(self, rows: pa.RecordBatch) -> list[Any] | None:
        image: Any = self.head.feature
        if image.sources[0] not in rows.column_names:  # `preprocess` makes it
            return None
        if image.raw:
            return images.raw_sizes(image.raw, rows, len(rows))[:, :2].astype(int).tolist()
        return [images.size_of(content) for content in rows[image.sources[0]].to_pylist()]

    def _pixels(self, answer: np.ndarray) -> np.ndarray:
        if not self.head.has_classes:
            return answer.round().clip(0, 255).astype(np.uint8) if self.is_picture else answer.astype(np.float32)
        names = pa.array(answer.ravel(), pa.string()).fill_null("").dictionary_encode()
        values = np.array([self._value_of(name) for name in names.dictionary.to_pylist()])
        return values[names.indices.to_numpy()].reshape(*answer.shape, *values.shape[1:])

    def _value_of(self, name: str) -> Any:
        if not self.head.has_one_class_a_row:
            return np.isin(self.stats["classes"], name.split(getattr(self.head, "separator", ",")))
        return self._values.get(name, self._values[""])

    @functools.cached_property
    def _values(self) -> dict[str, np.ndarray]:
        """As the training masks had each class, or else its number. The largest value that is left means no label."""
        first_spelling = {new: old for old, new in reversed(self.head.rules().replace.items())}
        written = {name: first_spelling.get(name, name) for name in self.stats["classes"]}
        colours = {name: _colour(text, self.palette) for name, text in written.items()}
        if all(re.fullmatch(r"\d{1,5}", text) and int(text) < 2**16 for text in written.values()):
            numbers = {name: int(text) for name, text in written.items()}
        elif None not in colours.values():
            spare = next(
                each for each in ((255, 255, blue, 255) for blue in range(255, -1, -1)) if each not in colours.values()
            )
            channels = 3 + (masks.TRANSPARENT in written.values())
            return {name: np.array(own, np.uint8)[:channels] for name, own in (colours | {"": spare}).items()}
        else:
            numbers = {name: number for number, name in enumerate(written)}
        kind = np.uint8 if max(numbers.values()) < 256 and len(numbers) < 256 else np.uint16
        numbers[""] = max(set(range(np.iinfo(kind).max + 1)).difference(numbers.values()), default=0)
        return {name: np.array(number, kind) for name, number in numbers.items()}

    def _saved(self, pixels: np.ndarray) -> bytes:
        content = io.BytesIO()
        if not self.is_picture:
            np.save(content, pixels)
            return content.getvalue()
        picture = Image.fromarray(pixels)
        if self.palette and picture.mode == "L":
            picture.putpalette(bytes.fromhex("".join(self.palette).replace("#", "")))
        picture.save(content, "PNG", bits=8)
        return content.getvalue()


def _colour(name: str, palette: list[str]) -> tuple[int, ...] | None:
    """With its alpha."""
    name = palette[int(name)] if name.isdecimal() and int(name) < len(palette) else name
    if name == masks.TRANSPARENT:
        return (0, 0, 0, 0)
    if re.fullmatch(r"#[0-9a-f]{6}", name):
        return (*bytes.fromhex(name[1:]), 255)
    return (*[int(name)] * 3, 255) if re.fullmatch(r"\d{1,3}", name) and int(name) < 256 else None
