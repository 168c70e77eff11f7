"""Cells that hold files, or their paths: images, sounds, arrays and bare bytes."""

import collections
import contextlib
import io
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile
from PIL import Image

from etl.columns.arrays import WrongTypeError
from etl.columns.nested import single_values
from etl.formats.decoding import contents as array_contents
from etl.formats.registry import READERS
from etl.parsing import array_files, images, media
from fullpass.job_init.array_kinds import image_options, tensor_options
from fullpass.job_init.bare_bytes import bare_feature
from fullpass.job_init.draft import Entry
from fullpass.job_init.values import Values
from fullpass_common.errors import quoted

_LOOKED_AT = 100
_MOST_BYTES = 2**26
_HIGHEST_RATE = 16_000
_LONGEST_SECONDS = 10
_ENDINGS = tuple(ending for format_ in ("files", "numpy", "hdf5", "netcdf") for ending in READERS[format_].extensions)
_NOT_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def file_feature(values: Values, others: dict[str, Values]) -> Entry | None:
    if not (cells := _cells(values)):
        return None
    paths = [cell for _, cell in cells if _as_text(cell).lower().endswith(_ENDINGS)]
    if 2 * len(paths) <= len(cells) and 2 * sum(bool(_as_text(cell)) for _, cell in cells) >= len(cells):
        return None
    contents: list[bytes] = []
    for listing, cell in cells:
        with contextlib.suppress(media.UnreadableError):
            contents.append(listing.read(_as_text(cell).strip()) if cell in paths else cell)
        if sum(map(len, contents)) > _MOST_BYTES:
            break
    if not contents:
        why = f"there is no file {quoted(_as_text(paths[0]))}, going from the file that lists it"
        return Entry(values.name, {"type": "category"}, left_out=why)
    for describe, options_for in ((_picture, _image), (_sound, _audio), (_array, _tensor)):
        if 2 * len(found := list(filter(None, map(describe, contents)))) > len(contents):
            return Entry(values.name, options_for(found))
    return bare_feature(values.name, contents, others)


def _cells(values: Values) -> list[tuple[media.Listing, bytes]]:
    """Some from all over the sample, if they are texts or bytes."""
    step, start, cells = values.rows // _LOOKED_AT + 1, 0, []
    for file, column in values.pieces:
        rows, start = np.arange(start, len(column), step), (start - len(column)) % step
        with contextlib.suppress(WrongTypeError):
            for cell in single_values(column.take(pa.array(rows)))[0].to_pylist() if _may_be_files(column) else ():
                cell = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
                if cell and isinstance(cell, str | bytes):
                    cells.append((media.Listing(file.path), cell.encode() if isinstance(cell, str) else cell))
    return cells


def _may_be_files(column: pa.Array) -> bool:
    return any(kind in str(column.type) for kind in ("string", "binary"))


def _as_text(cell: bytes) -> str:
    """Empty for bytes that are no text."""
    with contextlib.suppress(UnicodeDecodeError):
        return "" if len(_NOT_IN_TEXT.findall(cell[:1000])) > 3 else cell.decode()
    return ""


def _picture(content: bytes) -> tuple[int, int, bool] | None:
    """Its height and width, and whether it is grey."""
    with contextlib.suppress(*images.FAULTS, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(content), formats=images.FORMATS)
        return image.height, image.width, Image.getmodebase(image.mode) == "L"
    return None


def _image(pictures: list[Any]) -> dict[str, Any]:
    heights, widths, are_grey = zip(*pictures, strict=True)
    return image_options(int(np.median(heights)), int(np.median(widths)), all(are_grey))


def _sound(content: bytes) -> tuple[int, float] | None:
    with contextlib.suppress(soundfile.LibsndfileError):
        sound = soundfile.info(io.BytesIO(content))
        return sound.samplerate, sound.duration
    return None


def _audio(sounds: list[Any]) -> dict[str, Any]:
    rates, lengths = zip(*sounds, strict=True)
    rate = int(np.clip(collections.Counter(rates).most_common(1)[0][0], 1000, _HIGHEST_RATE))
    seconds = np.clip(math.ceil(4 * np.quantile(lengths, 0.95)) / 4, 0.25, _LONGEST_SECONDS)
    return {"type": "audio", "rate": rate, "seconds": float(seconds)}


def _array(content: bytes) -> tuple[tuple[int, ...], str | None] | None:
    """Its shape, and the key of the largest where the file has several."""
    faults = (OSError, ValueError, array_contents.OtherFormatError)
    with contextlib.suppress(*faults), array_contents.open_arrays(io.BytesIO(content), array_contents.Use()) as arrays:
        key = max(arrays, key=lambda name: math.prod(arrays[name].shape))
        return arrays[key].shape, key if len(arrays) > 1 else None
    with contextlib.suppress(ValueError):
        return None if (array := array_files.described_array(content)) is None else (array.shape, None)
    return None


def _tensor(arrays: list[Any]) -> dict[str, Any]:
    shapes, (key, *_) = zip(*arrays, strict=True)
    return tensor_options(list(shapes)) | ({"key": key} if key else {})
