"""Writes spectrograms of tones that rise, fall or stay level, one HDF5 file each, into `data/`."""

from pathlib import Path

import h5py
import numpy as np

SLOPES = {"rising": 0.5, "level": 0.0, "falling": -0.5}


def make_data(folder: Path, takes: int = 80) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    band, frame = np.mgrid[:24, :20]
    for name, slope in SLOPES.items():
        for take in range(takes):
            ridge = rng.uniform(8, 16) + slope * (frame - 10)
            decibels = -70 + 45 * np.exp(-((band - ridge) ** 2) / 2) + rng.normal(0, 5, band.shape)
            with h5py.File(folder / f"{name}_{take}.h5", "w") as file:
                file["features"] = decibels[..., None].astype(np.float32)


if __name__ == "__main__":
    make_data(Path(__file__).parent / "data")
