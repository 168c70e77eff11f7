"""One huge matrix, to windows."""

import shutil
from collections.abc import Iterator

from benchmarks.arrays import FRAME_WIDTH, WINDOW, frames_job, prepare, write_frames
from benchmarks.speed.bench import Bench, Result, require, run_side
from fullpass_common.files import storage


def matrix_to_windows(bench: Bench) -> Iterator[Result]:
    (folder := bench.scratch / "frames").mkdir()
    write_frames(folder, rows := bench.scaled(10**10 // (4 * FRAME_WIDTH)))

    def ours() -> float:
        seconds = prepare(folder, frames_job(WINDOW), rows).seconds
        manifest = storage.read_json(f"{folder}/out/data/manifest.json")
        windows = sum(split["examples"] for split in manifest["splits"].values())
        require(rows // WINDOW - 2 <= windows <= rows // WINDOW, f"{rows:,} frames became {windows:,} windows")
        require(all(abs(mean - 0.5) < 0.01 for mean in manifest["features"]["x"]["mean"]), "the means are wrong")
        shutil.rmtree(folder / "out")
        return seconds

    def theirs() -> float:
        seconds, found = run_side("copy_a_matrix", folder / "frames.h5", folder / "copy")
        require(found["bytes"] == found["expected"], "the copy is not whole")
        (folder / "copy").unlink()
        return seconds

    pairs = bench.paired(ours, theirs)
    shutil.rmtree(folder)
    work = f"prepare, {rows * 4 * FRAME_WIDTH / 1e9:.2g} GB of HDF5 to windows"
    yield Result(work, "reading it twice and writing it once", pairs, 0.5)
