"""What masks add to `prepare`: its time and its shards, beside the same images alone.

usage: python -m benchmarks.masks FOLDER [--images N]

Each image is a JPEG of 256 x 256 pixels, and its mask a PNG of the same size with twelve classes.
"""

import argparse
import json
import statistics
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import FULLPASS, machine, measure

_SIDE, _CLASSES, _PAIRS = 256, 12, 3
_IMAGES = {"version": 1, "source": {"path": "rows.csv"}, "features": {"photo": {"type": "image", "size": _SIDE}}}
_JOBS = {"images": _IMAGES, "masks": _IMAGES | {"heads": {"mask": {"type": "multiclass", "each": "photo"}}}}


def make_images(folder: Path, count: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 200, (_CLASSES, 3), np.uint8)
    for number in range(count):
        hills = Image.fromarray(rng.random((6, 6), np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        mask = (np.asarray(hills) * _CLASSES).clip(0, _CLASSES - 1).astype(np.uint8)
        Image.fromarray(mask).save(folder / f"{number}.png")
        Image.fromarray(colours[mask] + rng.integers(0, 30, (_SIDE, _SIDE, 3), np.uint8)).save(folder / f"{number}.jpg")
    (folder / "rows.csv").write_text("photo,mask\n" + "".join(f"{n}.jpg,{n}.png\n" for n in range(count)))


def prepared(folder: Path, name: str) -> tuple[float, float]:
    """The seconds, and the bytes of an example."""
    (job := folder / f"{name}.yaml").write_text(json.dumps(_JOBS[name]))
    found = measure([FULLPASS, "prepare", job, "--out", folder / name, "--force"])
    train = json.loads((folder / name / "data/manifest.json").read_text())["splits"]["train"]
    return found.seconds, train["bytes"] / train["examples"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=3000)
    arguments = parser.parse_args()
    make_images(arguments.folder, arguments.images)
    print(machine())
    pairs = [[prepared(arguments.folder, name) for name in _JOBS] for _ in range(_PAIRS)]
    for (alone, size), (masked, masked_size) in pairs:
        print(f"images alone: {alone:.1f} s, {size:,.0f} bytes each; with masks: {masked:.1f} s, {masked_size:,.0f}")
    print(f"with masks over images alone: {statistics.median(masked[0] / alone[0] for alone, masked in pairs):.2f}")


if __name__ == "__main__":
    main()
