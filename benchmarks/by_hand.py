"""The loops that people write by hand, and fullpass's reader beside them. Each returns items a second."""

import multiprocessing
import time
from pathlib import Path

import h5py
from PIL import Image

import trainer
from transforms.lazy import tf

_COLUMNS = {"x": slice(0, 42), "y": slice(42, 64), "voice": slice(86, 87)}


def write_frames(matrix: Path, records: Path, count: int) -> float:
    """One `tf.train.Example` for each frame."""
    with h5py.File(matrix) as file, tf.io.TFRecordWriter(str(records)) as writer:
        example, feature, floats, features = tf.train.Example, tf.train.Feature, tf.train.FloatList, tf.train.Features
        start = time.perf_counter()
        for frame in file["data"][:count]:
            values = {name: feature(float_list=floats(value=frame[place])) for name, place in _COLUMNS.items()}
            writer.write(example(features=features(feature=values)).SerializeToString())
    return count / (time.perf_counter() - start)


def read_frames(records: Path) -> float:
    """Parsed one by one, and then gathered into batches of windows."""
    spec = {name: tf.io.FixedLenFeature([place.stop - place.start], tf.float32) for name, place in _COLUMNS.items()}
    frames = tf.data.TFRecordDataset(str(records)).map(lambda record: tf.io.parse_single_example(record, spec))
    start = time.perf_counter()
    count = sum(batch["x"].shape[0] * batch["x"].shape[1] for batch in frames.batch(2000, True).batch(8))
    return count / (time.perf_counter() - start)


def read_windows(out: Path) -> float:
    dataset = trainer.load_dataset(out, "train", batch_size=8, shuffle=True)
    start = time.perf_counter()
    count = sum(inputs["x"].shape[0] * inputs["x"].shape[1] for inputs, _, _ in dataset)
    return count / (time.perf_counter() - start)


def resize_images(paths: list[Path], processes: int) -> float:
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        pool.map(_resize, paths[: 8 * processes], 1)
        start = time.perf_counter()
        pool.map(_resize, paths, 50)
        return len(paths) / (time.perf_counter() - start)


def _resize(path: Path) -> None:
    with Image.open(path) as image:
        image.convert("RGB").resize((64, 64), Image.Resampling.BILINEAR)
