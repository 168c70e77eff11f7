"""The steps in CONTRIBUTING.md are all that a new source format and a new feature kind take."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fullpass_common import packages
from tests.support import ROOT, write

JOB = "version: 1\nsource: {path: wind.pairs}\nfeatures: {bearing: angle}\nheads: {north: binary}\ntrain: {epochs: 8}\n"
COMMANDS = """
from fullpass import cli
others = ("inspect out", "drift out wind.pairs", "predict out wind.pairs --output p.csv")
for command in ("run job.yaml --out out", *others):
    assert cli.run(command.split()) == 0, command
"""


@pytest.mark.large
def test_a_toy_format_and_a_toy_feature_kind_work_in_every_command(tmp_path):
    for package in packages.NAMES:
        shutil.copytree(ROOT / package, tmp_path / package)
    guide = (ROOT / "CONTRIBUTING.md").read_text()
    for path, code in re.findall(r"(?s)```python\n# (?:at the end of )?(\S+)\n(.*?)```", guide):
        with open(tmp_path / path, "a") as file:
            file.write(code)
    for name, registry, path in re.findall(r'Add `("\w+")` to `(\w+)` in `(\S+)`', guide):
        write(tmp_path / path, (tmp_path / path).read_text().replace(f"{registry} = (", f"{registry} = ({name},"))
    bearings = np.random.default_rng(0).integers(0, 360, 500)
    north = np.cos(np.radians(bearings)) > 0
    write(tmp_path / "wind.pairs", "".join(f"bearing={a} north={b}\n" for a, b in zip(bearings, north, strict=True)))
    write(tmp_path / "job.yaml", JOB + "split: {train: 1}\n")

    subprocess.run([sys.executable, "-c", COMMANDS], cwd=tmp_path, check=True)

    manifest = json.loads((tmp_path / "out/data/manifest.json").read_text())
    assert manifest["features"]["bearing"]["mean"] == pytest.approx(bearings.mean())
    assert ((pd.read_csv(tmp_path / "p.csv").north_probability > 0.5) == north).mean() > 0.9
