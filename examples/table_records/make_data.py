"""Writes made-up deliveries into `data/`, as another tool would leave them in a TFRecord file."""

from pathlib import Path

import numpy as np
import tensorflow as tf

SURCHARGES = {b"bike": 0.0, b"van": 4.0, b"lorry": 11.0}


def make_data(folder: Path, rows: int = 3000) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    with tf.io.TFRecordWriter(str(folder / "deliveries.tfrecord.gz"), "GZIP") as writer:
        for _ in range(rows):
            metres, grams, vehicle = rng.uniform(300, 20_000), rng.integers(50, 30_000), rng.choice(list(SURCHARGES))
            example = tf.train.Example()
            values = example.features.feature
            values["metres"].float_list.value.append(metres)
            if rng.random() > 0.05:
                values["grams"].int64_list.value.append(grams)
            values["vehicle"].bytes_list.value.append(vehicle)
            values["price"].float_list.value.append(3 + metres / 1000 + grams / 5000 + SURCHARGES[vehicle])
            writer.write(example.SerializeToString())


if __name__ == "__main__":
    make_data(Path(__file__).parent / "data")
