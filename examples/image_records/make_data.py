"""Writes one TFRecord file of drawn shapes into `data/`: an encoded image and three labels in each record."""

import io
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw


def make_data(folder: Path, count: int = 900) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    with tf.io.TFRecordWriter(str(folder / "shapes.tfrecord")) as writer:
        for _ in range(count):
            shape, colour = rng.choice(["ellipse", "rectangle"]), rng.choice(["red", "green", "blue"])
            width = int(rng.integers(12, 40))
            left, top = rng.integers(0, 48 - width, 2)
            image, encoded = Image.new("RGB", (48, 48), "white"), io.BytesIO()
            getattr(ImageDraw.Draw(image), shape)([left, top, left + width, top + width], fill=str(colour))
            image.save(encoded, "JPEG")
            example = tf.train.Example()
            values = example.features.feature
            values["image/encoded"].bytes_list.value.append(encoded.getvalue())
            values["shape"].bytes_list.value.append(shape.encode())
            values["colour"].bytes_list.value.append(colour.encode())
            values["width"].int64_list.value.append(width)
            writer.write(example.SerializeToString())


if __name__ == "__main__":
    make_data(Path(__file__).parent / "data")
