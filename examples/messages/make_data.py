"""Writes made-up alerts into `data/`: one text file for each team, with a title line and comments."""

from pathlib import Path

import numpy as np

SUBJECTS = {
    "network": ["the uplink", "a switch port", "the VPN", "name lookup"],
    "storage": ["the disk", "a backup volume", "the archive", "the RAID array"],
}
TROUBLES = ["is slow", "stopped answering", "logs errors", "failed twice"]


def make_data(folder: Path, lines: int = 200) -> None:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for team, subjects in SUBJECTS.items():
        alerts = [f"{rng.choice(subjects)} {rng.choice(TROUBLES)} in room {rng.integers(30)}" for _ in range(lines)]
        (folder / f"{team}.txt").write_text("\n".join(["Alerts, oldest first", "# exported weekly", *alerts, ""]))


if __name__ == "__main__":
    make_data(Path(__file__).parent / "data")
