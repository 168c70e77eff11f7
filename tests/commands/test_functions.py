"""`import fullpass`: the functions behind the commands, and the notebook that uses them."""

import json
import os
import subprocess
import sys

import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fullpass
from fullpass import cli
from tests.support import ROOT, answers, write
from transforms import DataError, JobError


def test_a_frame_or_a_dict_is_answered_as_the_export_and_the_command_answer(shop, shop_metrics, tmp_path, capsys):
    rows = shop.frame.iloc[[7, 3, 11]]
    found = fullpass.predict(shop.out, rows, keep="id")
    as_taken = rows.astype({"class": str, "when": str})
    fields = {alias: as_taken[name].tolist() for name, alias in shop.manifest["signature_names"].items()}
    np.testing.assert_allclose(found["up"], answers(shop.out / "export/1", fields)["up"], rtol=1e-5)
    assert found.index.tolist() == found["id"].tolist() == [7, 3, 11]
    of_arrays = fullpass.predict(shop.out, {name: rows[name].to_numpy() for name in rows})
    assert of_arrays["up"].tolist() == found["up"].tolist()

    written = fullpass.predict(shop.out, rows, keep=["id"], output=tmp_path / "p.csv")
    assert (written["rows"], list(pd.read_csv(written["output"]))) == (3, list(found))
    assert capsys.readouterr().out == ""
    with pytest.raises(DataError, match="no column 'colour'"):
        fullpass.predict(shop.out, rows.drop(columns="colour"))
    with pytest.raises(JobError, match="does not say how files are written"):
        fullpass.predict(shop.out, rows, source={"path": "a.csv"})


def test_the_functions_give_what_json_prints_for_a_path_and_for_a_frame(shop, shop_metrics, tmp_path, capsys):
    (rows := shop.frame[:200]).to_parquet(path := tmp_path / "rows.parquet")
    for name, data in (("inspect", []), ("evaluate", [rows]), ("drift", [rows])):
        cli.run([name, str(shop.out), *[str(path)] * len(data), "--json"])
        printed = json.loads(capsys.readouterr().out)
        assert getattr(fullpass, name)(shop.out, *data) | {"data": ""} == printed | {"data": ""}


def test_init_gives_a_mapping_and_writes_the_same_job(tmp_path):
    table = write(tmp_path / "t.csv", "size;kind\n" + "".join(f"{n},5;{'ab'[n % 2]}\n" for n in range(0, 300, 3)))
    job = fullpass.init(table, ["kind"], output=tmp_path / "job.yaml")
    assert (job["source"]["path"], list(job["heads"])) == (str(table), ["kind"])
    assert "path: t.csv" in (tmp_path / "job.yaml").read_text()


def test_importing_the_packages_changes_nothing_and_their_names_complete():
    probe = """
import logging, os, sys, warnings
state = lambda: (dict(os.environ), list(sys.meta_path), logging.root.handlers[:])
before = state()
import etl, fullpass, trainer, transforms
fullpass.run, fullpass.predict
assert state() == before and not {"tensorflow", "apache_beam"} & sys.modules.keys()
assert "predict" in dir(fullpass) and "Prepare" in dir(etl)
"""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    subprocess.run([sys.executable, "-c", probe], check=True, env=clean)


@pytest.mark.large
def test_the_notebook_runs_and_shows_its_progress_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples/notebook/penguins.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    _, init, run, predict, drift = (json.dumps(cell.outputs) for cell in notebook.cells if cell.cell_type == "code")
    assert "species: multiclass" in init
    assert all(text in run for text in ("Prepared 344 rows", "Epoch 2: loss", "<iframe sandbox srcdoc="))
    assert "species_probabilities_Gentoo" in predict
    assert "Has its unit changed?" in drift


def test_init_finds_images_by_a_frames_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for row in range(30):
        Image.new("RGB", (8, 8), (row, 0, 0)).save(f"{row}.png")
    frame = pd.DataFrame({"photo": [f"{row}.png" for row in range(30)], "y": ["a", "b"] * 15})
    assert "image" in str(fullpass.init(frame, "y")["features"]["photo"])
