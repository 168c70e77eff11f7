"""The shared jobs, as written, on real data."""

import json

import pandas as pd
import pytest

import transforms
from etl.files.listing import list_files
from etl.formats.base import Request
from etl.read.reading import probe_source
from fullpass import cli


def run_job(shared, name, out):
    assert cli.run(["run", str(shared / "jobs" / f"{name}.yaml"), "--out", str(out)]) == 0
    return json.loads((out / "model/metrics.json").read_text())["test"]


@pytest.mark.large
def test_census_and_predict_on_its_test_file_with_labels_and_without(shared, tmp_path):
    income = run_job(shared, "census", tmp_path)["income"]
    assert income["accuracy"] >= 0.85
    assert income["auc"] >= 0.90

    labelled = shared / "data/census/adult.test"
    cells, labels = zip(*(line.rsplit(", ", 1) for line in labelled.read_text().splitlines()[1:] if line), strict=True)
    (tmp_path / "bare.data").write_text("\n".join(cells))
    for source in (labelled, tmp_path / "bare.data"):
        assert cli.run(["predict", str(tmp_path), str(source), "--output", str(tmp_path / "p.csv")]) == 0
        right = pd.read_csv(tmp_path / "p.csv")["income"] + "." == list(labels)
        assert right.mean() == pytest.approx(income["accuracy"], abs=1e-12)


@pytest.mark.large
def test_natality(shared, tmp_path):
    metrics = run_job(shared, "natality", tmp_path)
    assert metrics["is_male"]["auc"] >= 0.56
    assert metrics["plurality"]["auc"] >= 0.87


@pytest.mark.large
def test_taxi(shared, tmp_path):
    assert run_job(shared, "taxi", tmp_path)["fare"]["mae"] <= 2.0


def test_every_shared_job_finds_its_fields(shared):
    """Training them all takes too long for here; `benchmarks.quality` does that."""
    paths = sorted((shared / "jobs").glob("*.yaml"))
    assert len(paths) >= 17
    for path in paths:
        job = transforms.load_job(path)
        fields = {name: field for name, field in job.needed_fields().items() if name != "speed"}
        files = list_files(job.source)
        converter = probe_source(files, Request(job.source, fields)).open(files[0])
        rows = converter.convert(next(converter.batches()))
        assert (rows.columns.keys(), rows.faults) == (fields.keys(), {}), path.name
