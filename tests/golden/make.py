"""Writes the golden folder of today's format version, from made-up data: python -m tests.golden.make"""

import contextlib
import io
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

import etl
import trainer
import transforms
from transforms.artifacts.prepared import FORMAT_VERSION

ROWS = 60
JOBS = {
    "mixed": """version: 1
source: {path: rows.parquet}
features:
  size: {type: number, scale: log}
  colour: category
  day: datetime
  note: text
  profile: tensor
  photo: {type: image, size: 4}
  sound: {type: audio, rate: 8000, seconds: 0.05, mels: 4}
heads: {price: regression, sold: binary, grade: multiclass, tags: multilabel}
model: {hidden: [4]}
train: {epochs: 2}
""",
    "shapes": """version: 1
source: {path: rows.parquet}
features: {photo: {type: image, size: 4}, note: text, counts: tensor}
heads:
  mask: {type: multiclass, each: photo}
  marks: {type: binary, each: note}
  counts: {type: regression, shape: [8, 8], reconstruct: true}
model: {build: mine.py:shaped}
train: {epochs: 2}
""",
    "windows": """version: 1
source: {path: rows.parquet, types: {size: number}}
preprocess: mine.py:derive
window: {length: 3}
features: {centred: number, colour: category}
heads: {price: {type: regression, loss: mine.py:loss}, sold: {type: binary, ahead: 1}}
model: {build: mine.py:build}
train: {epochs: 2}
""",
    "tables": """version: 1
source: {path: sales.csv}
time: date
where: sales is not null
derive: {busy: sales > 20}
join: {site: {path: shops.csv, by: shop}}
history: {lately: {mean: sales, by: shop, over: 3d}}
features: {site.area: number, lately: {type: number, per: shop}, shop: category}
heads: {sales: {type: regression, quantiles: [0.1, 0.9]}, busy: {type: binary, threshold: f1}}
keep: [date]
model: {hidden: [4]}
train: {epochs: 10, learning_rate: 0.03, batch_size: 32}
""",
    "series": """version: 1
source: {path: sales.csv}
window: {length: 7, stride: 1, by: shop, order_by: date}
features: {sales: number, date: {type: datetime, known_ahead: true}}
heads: {sales: {type: regression, horizon: 2, quantiles: [0.1, 0.9]}}
model: {hidden: [4]}
train: {epochs: 2}
""",
}
HELD_BACK = {"tables": ["train.epochs=1", "train.learning_rate=1e-7"]}
"""The settings of a second training, which the gate stops."""
CODE = """import keras
import tensorflow as tf


def derive(fields):
    import tensorflow_transform as tft

    size = tf.where(tf.math.is_nan(fields["size"]), tf.zeros_like(fields["size"]), fields["size"])
    return {"centred": size - tft.mean(size)}


def loss(true, predicted):
    return keras.ops.mean(keras.ops.abs(true - predicted), axis=-1)


def build(inputs, heads):
    steps = keras.layers.GRU(2, return_sequences=True)(keras.ops.expand_dims(inputs["centred"], -1))
    return {"price": keras.layers.Dense(1)(steps), "sold": keras.layers.Dense(1, "sigmoid")(steps[:, -1])}


def shaped(inputs, heads):
    return {
        "mask": keras.layers.Dense(3, "softmax")(inputs["photo"]),
        "marks": keras.layers.Dense(1, "sigmoid")(keras.layers.Embedding(5, 2)(inputs["note"])),
        "counts": keras.layers.Dense(8)(inputs["counts"]),
    }
"""


def made_up_rows():
    rng = np.random.default_rng(0)

    def encoded(save):
        save(buffer := io.BytesIO())
        return buffer.getvalue()

    def photo(file):
        Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).save(file, "PNG")

    def sound(file):
        soundfile.write(file, rng.uniform(-0.5, 0.5, 400), 8000, "PCM_16", format="WAV")

    columns = {
        "size": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(size=ROWS)),
        "colour": rng.choice(["red", "green", ""], ROWS),
        "day": pd.date_range("2024-01-01", periods=ROWS, freq="31h").strftime("%Y-%m-%dT%H:%M:%S"),
        "note": [" ".join(rng.choice(["old", "new", "fine"], rng.integers(1, 4))) for _ in range(ROWS)],
        "profile": list(rng.normal(size=(ROWS, 3)).astype(np.float32)),
        "photo": [encoded(photo) for _ in range(ROWS)],
        "sound": [encoded(sound) for _ in range(ROWS)],
        "price": rng.normal(100, 10, ROWS),
        "sold": rng.choice(["yes", "no"], ROWS),
        "grade": rng.choice(list("abc"), ROWS),
        "tags": rng.choice(["p", "q", "p,q"], ROWS),
    }
    columns["mask"] = rng.integers(0, 3, (ROWS, 5, 6)).tolist()
    columns["marks"] = [[word == "new" for word in note.split()] for note in columns["note"]]
    columns["counts"] = rng.integers(0, 256, (ROWS, 8, 8)).tolist()
    return pd.DataFrame(columns)


def made_up_sales():
    days = pd.date_range("2024-01-01", periods=100)
    sales = pd.MultiIndex.from_product([days, list("abc")], names=["date", "shop"]).to_frame(index=False)
    return sales.assign(sales=(np.tile([10, 20, 30], 100) + np.random.default_rng(0).normal(0, 2, 300)).round(1))


def make(target):
    """Only what is not there yet: what a release stored is never written again."""
    # Stored jobs hold the source's full path, which should not be one of a checkout.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        made_up_rows().to_parquet("rows.parquet")
        made_up_sales().to_csv("sales.csv", index=False)
        Path("shops.csv").write_text("shop,area\na,50\nb,90\nc,160\n")
        Path("mine.py").write_text(CODE)
        for name in (name for name in JOBS if not (target / name).exists()):
            Path(f"{name}.yaml").write_text(JOBS[name])
            etl.prepare(transforms.load_job(f"{name}.yaml"), name)
            trainer.train(name)
            if name in HELD_BACK:
                trainer.train(name, transforms.load_job(f"{name}.yaml", HELD_BACK[name]))
        left_out = shutil.ignore_patterns("logs", "checkpoints", "__pycache__")
        shutil.copytree(folder, target, ignore=left_out, copy_function=copy_if_new, dirs_exist_ok=True)


def copy_if_new(source, target):
    if not os.path.exists(target):
        shutil.copy(source, target)


if __name__ == "__main__":
    make(Path(__file__).with_name(f"v{FORMAT_VERSION}"))
