"""Colour images with more than 8 bits a channel, of which Pillow keeps only 8."""

import re
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

_JPEG2000_SIZES = b"\xff\x4f\xff\x51"
_PREMULTIPLIED = (1,)


def pixels_of(image: Any, content: bytes) -> np.ndarray | None:
    """Upright, from 0 to 65,535. None where Pillow, which has opened `image` from `content`, loses nothing."""
    if image.mode not in ("RGB", "RGBA", "LA") or (white := _white(image, content)) <= 255:
        return None
    values = _decode(image, content)[..., : len(image.mode)]
    if white != 65_535:
        values = np.round(np.minimum(values / white, 1) * 65_535)
    if image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.ExtraSamples) == _PREMULTIPLIED:
        values[..., :3] = np.minimum(np.round(values[..., :3] / np.maximum(values[..., 3:], 1) * 65_535), 65_535)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return np.dstack([_upright(channel, orientation) for channel in np.moveaxis(values.astype(np.uint16), 2, 0)])


def _white(image: Any, content: bytes) -> int:
    """The highest value that the file's header allows."""
    match image.format:
        case "PPM":
            return image.tile[0].args[1] if image.tile[0].codec_name != "raw" else 255
        case "TIFF":
            bits = max(image.tag_v2.get(ExifTags.Base.BitsPerSample, [8]))
        case "PNG":
            bits = content[24]
        case "JPEG2000":
            bits = content[content.index(_JPEG2000_SIZES) + 42] % 128 + 1
        case "AVIF" if b"pixi" in content:
            bits = content[content.index(b"pixi") + 9]
        case _:
            bits = 8
    return 2**bits - 1


def _decode(image: Any, content: bytes) -> np.ndarray:
    """The first frame as it is stored, with the channels last."""
    if image.format == "PPM":
        body, count = content[image.tile[0].offset :], image.height * image.width * 3
        is_text = content.startswith(b"P3")
        values = (
            np.array(re.sub(rb"#.*", b"", body).split(), np.int64) if is_text else np.frombuffer(body, ">u2", count)
        )
        return values[:count].clip(0).reshape(image.height, image.width, 3)
    import imagecodecs

    if image.format == "TIFF":
        values = imagecodecs.tiff_decode(content, index=0)
        return np.moveaxis(values, 0, 2) if image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2 else values
    if image.format == "AVIF":
        return imagecodecs.avif_decode(content, index=0)
    return imagecodecs.png_decode(content) if image.format == "PNG" else imagecodecs.jpeg2k_decode(content)


def _upright(channel: np.ndarray, orientation: int) -> np.ndarray:
    image = Image.fromarray(channel)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))
