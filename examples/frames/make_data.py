"""Writes one HDF5 matrix of sensor frames into `data/`: 6 noisy readings, their 2 true levels, and a running flag."""

from pathlib import Path

import h5py
import numpy as np


def make_data(folder: Path, frames: int = 40_000) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    running = np.repeat(rng.random(frames // 50 + 1) < 0.6, 50)[:frames, None]
    levels = running * (0.5 + 0.4 * np.sin(np.arange(frames)[:, None] / [17, 41]))
    readings = 900 + 40 * (levels @ rng.normal(size=(2, 6)) + rng.normal(0, 0.2, (frames, 6)))
    with h5py.File(folder / "frames.h5", "w") as file:
        file["data"] = np.hstack([readings, levels, running]).astype(np.float32)


if __name__ == "__main__":
    make_data(Path(__file__).parent / "data")
