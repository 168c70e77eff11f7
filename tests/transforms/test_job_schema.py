import json

import jsonschema
import pytest

import transforms
from fullpass import cli
from tests.editor import SCHEMA, schema_faults
from tests.support import ROOT, write

START = "version: 1\nsource: {path: t.csv}\n"
FEATURES = "features: {x: number}\n"


def test_the_committed_schema_is_current(capfd):
    """After a change to the job file: fullpass init --schema --output docs/job.schema.json --force"""
    assert cli.run(["init", "--schema"]) == 0
    assert json.loads(capfd.readouterr().out) == SCHEMA
    jsonschema.Draft202012Validator.check_schema(SCHEMA)


def test_the_examples_fit():
    jobs = list(ROOT.glob("examples/*/*.yaml"))
    assert jobs
    assert {job: faults for job in jobs if (faults := schema_faults(job.read_text()))} == {}


def test_the_shared_jobs_fit(shared):
    jobs = list(shared.glob("jobs/*.yaml"))
    assert jobs
    assert {job: faults for job in jobs if (faults := schema_faults(job.read_text()))} == {}


@pytest.mark.parametrize(
    "text",
    [
        START + "features: {age: number, 2024: {type: category, from: 007}, no: text}\nheads:\n",
        START + "features: {p: {type: image, size: 64, augment: flip, scale: [0, 1], raw: {shape: [h, w, 3]}}}",
        START + "features: {t: {type: tensor, shape: [null, 3], axis: null}, u: {type: tensor, shape: 4, axis: 1}}",
        START + FEATURES + "heads: {y: {type: binary, positive: true, missing: -1, replace: {1: 0, x: null}}}",
        START + FEATURES + "heads: {y: {type: multiclass, bins: 3, metrics: code.py:f, loss: code.py:f}}",
        START + FEATURES + "model: {hidden: 32}\ntrain: {learning_rate: 1e-3, patience: null}\nsplit:\n",
        "version: 1\nsource: [{path: x.npy, fields: {x: data}}, {path: [y.npy], fields: {y: data}}]\n" + FEATURES,
        "version: 1\nsource: {path: {train: [a.csv, b.csv], test: c.csv}, missing: 2024-01-01}\n" + FEATURES,
        "version: 1\nsource: {format: beam, read: code.py:f}\n" + FEATURES,
    ],
)
def test_short_forms_that_a_job_takes_fit(tmp_path, text):
    write(tmp_path / "code.py", "def f(): ...")
    transforms.load_job(write(tmp_path / "job.yaml", text))
    assert schema_faults(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "source: {path: t.csv}\n" + FEATURES,
        "version: 2\nsource: {path: t.csv}\n" + FEATURES,
        "version: 1\nsource: {format: csv}\n" + FEATURES,
        "version: 1\nsource: {path: t.csv, format: cvs}\n" + FEATURES,
        "version: 1\nsource: {path: {train: a.csv, val: b.csv}}\n" + FEATURES,
        START,
        START + "features: {}",
        START + "features: [x]",
        START + "features: {x: numbr}",
        START + "features: {x: binary}",
        START + "features: {x: {scale: log}}",
        START + "features: {x: {type: number, scale: lgo}}",
        START + "features: {x: {type: number, max_size: 10}}",
        START + "features: {x: {type: image, augment: [flip, blur]}}",
        START + FEATURES + "heads: {y: {type: binary, loss: huber}}",
        START + FEATURES + "trian: {epochs: 3}",
        START + FEATURES + "train: {epochs: 0}",
        START + FEATURES + "split: {train: 80}",
        START + FEATURES + "window: {stride: 2}",
        START + FEATURES + "preprocess: code.py",
    ],
)
def test_mistakes_that_a_job_refuses_do_not_fit(tmp_path, text):
    with pytest.raises(transforms.JobError):
        transforms.load_job(write(tmp_path / "job.yaml", text))
    assert schema_faults(text)
