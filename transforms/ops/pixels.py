"""Decodes and resizes one image, in the transform graph and in the pass that reads the source."""

from collections.abc import Callable
from typing import Any

from transforms.lazy import Tensor, tf

CHANNELS = (1, 3, 4)
DEFAULT_SIDE = 128
ONE_LEVEL = 257
"""One step of an 8-bit pixel, in the 16 bits in which all images are handled."""

PNG_MAGIC, JPEG_MAGIC = b"\x89PNG", b"\xff\xd8\xff"
_PNG_DEPTH_AT, _PNG_COLOUR_AT = 24, 25
_LUMA = (0.299, 0.587, 0.114)
_NEARLY_WHITE = 0.9
_IMAGES_AT_A_TIME = 1

Shape = tuple[int, int, int]


def for_each(function: Callable[[Any], Tensor], rows: Any, shape: Shape) -> Tensor:
    signature = tf.TensorSpec(shape, tf.int32)
    return tf.map_fn(function, rows, fn_output_signature=signature, parallel_iterations=_IMAGES_AT_A_TIME)


def decoded(content: Tensor, shape: Shape, job_key: str) -> Tensor:
    """A JPEG or PNG in this shape, as int32 from 0 to 65,535. An image that has the shape already is unchanged."""
    is_png = tf.equal(tf.strings.substr(content, 0, len(PNG_MAGIC)), PNG_MAGIC)
    is_known = is_png | tf.equal(tf.strings.substr(content, 0, len(JPEG_MAGIC)), JPEG_MAGIC)
    with tf.control_dependencies([tf.debugging.Assert(is_known, [f"{job_key} needs the bytes of a JPEG or PNG file"])]):
        content = tf.identity(content)

    def from_png() -> Tensor:
        is_deep = tf.equal(tf.strings.substr(content, _PNG_DEPTH_AT, 1), b"\x10")
        return tf.cond(
            is_deep,
            lambda: _fitted(_png_pixels(content, tf.uint16), shape, 1),
            lambda: _fitted(_png_pixels(content, tf.uint8), shape, ONE_LEVEL),
        )

    def from_jpeg() -> Tensor:
        # With this method, the pixels are those that Pillow gives.
        return _fitted(tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE"), shape, ONE_LEVEL)

    return tf.cond(is_png, from_png, from_jpeg)


def from_raw(content: Tensor, sizes: list[Any], layout: str, shape: Shape) -> Tensor:
    """`sizes` are the height, width and channels of the bytes, whatever their layout."""
    height, width, channels = sizes
    values = tf.io.decode_raw(content, tf.uint8)
    if layout == "chw":
        image = tf.transpose(tf.reshape(values, [channels, height, width]), [1, 2, 0])
    else:
        image = tf.reshape(values, [height, width, channels])
    return _fitted(image, shape, ONE_LEVEL)


def as_png(image: Tensor) -> Tensor:
    """What `decoded` gave, without loss, and in 8 bits where those hold it."""

    def shallow() -> Tensor:
        return tf.io.encode_png(tf.cast(image // ONE_LEVEL, tf.uint8), compression=0)

    is_deep = tf.reduce_any(tf.not_equal(image % ONE_LEVEL, 0))
    return tf.cond(is_deep, lambda: tf.io.encode_png(tf.cast(image, tf.uint16), compression=0), shallow)


def _png_pixels(content: Tensor, dtype: Any) -> Tensor:
    """With alpha only if the file has it, since the one that TensorFlow adds is not opaque below 8 bits."""
    has_channel = tf.reduce_any(tf.equal(tf.strings.substr(content, _PNG_COLOUR_AT, 1), [b"\x04", b"\x06"]))
    has_clear_colours = tf.size(tf.raw_ops.StringSplitV2(input=[content], sep="tRNS", maxsplit=1).values) > 1
    return tf.cond(
        has_channel | has_clear_colours,
        lambda: tf.io.decode_png(content, 4, dtype),
        lambda: tf.io.decode_png(content, 3, dtype),
    )


def _fitted(image: Tensor, shape: Shape, step: int) -> Tensor:
    """Resized as Pillow's bilinear filter does, and rounded to the source's own depth."""
    if shape[2] != 4 and image.shape[2] in (None, 4):
        image = _without_alpha(image)
    has_size = tf.reduce_all(tf.equal(tf.shape(image)[:2], shape[:2]))
    image = tf.cond(has_size, lambda: tf.cast(image, tf.float32), lambda: _resized(image, shape))
    present = tf.shape(image)[2]
    colour = tf.gather(image, tf.minimum(tf.range(3), present - 1), axis=2) if image.shape[2] != 3 else image
    if shape[2] == 1:
        colour = tf.reduce_sum(colour * _LUMA, axis=2, keepdims=True)
    elif shape[2] == 4:
        colour = tf.concat([colour, tf.where(present == 4, image[..., -1:], 65_535 / step)], axis=2)
    return tf.ensure_shape(tf.cast(tf.round(colour), tf.int32) * step, shape)


def _without_alpha(image: Tensor) -> Tensor:
    """On white, or on black where all that shows is white, so that no drawing vanishes.

    An alpha that is zero throughout is padding, as some programs write it, and hides nothing.
    """
    colour, alpha, opaque = image[..., :3], image[..., -1:], image.dtype.max

    def blended() -> Tensor:
        values, cover = tf.cast(colour, tf.float32), tf.cast(alpha, tf.float32) / opaque
        is_white = tf.reduce_max((opaque - values) * cover) < (1 - _NEARLY_WHITE) * opaque * tf.reduce_max(cover)
        background = tf.where(is_white, 0.0, float(opaque))
        return tf.cast(tf.round(values * cover + background * (1 - cover)), image.dtype)

    shows_through = (tf.shape(image)[2] == 4) & (tf.cast(tf.reduce_min(alpha), tf.int32) < opaque)
    return tf.cond(shows_through & (tf.cast(tf.reduce_max(alpha), tf.int32) > 0), blended, lambda: colour)


def _resized(image: Tensor, shape: Shape) -> Tensor:
    """`tf.image.resize` with `antialias`, without its float copy of the whole image."""
    scale = tf.constant(shape[:2], tf.float32) / tf.cast(tf.shape(image)[:2], tf.float32)
    options = {"size": shape[:2], "scale": scale, "translation": [0.0, 0.0], "kernel_type": "triangle"}
    resized = tf.raw_ops.ScaleAndTranslate(images=image[None], **options)[0]
    return tf.ensure_shape(resized, [*shape[:2], image.shape[2]])
