import importlib.metadata
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import etl
import transforms
from fullpass import cli
from fullpass_common.errors import RunnerError
from fullpass_common.files import storage
from runners.beam_options import beam_options
from runners.launch import run_pipeline
from tests import dataflow_stand_in, runner_jobs
from tests.dataflow_stand_in import dataflow_service
from tests.support import ROOT, Run, assert_same_data, write

UV = Path(sys.executable).with_name("uv")


def command(job, bucket, endpoint=None, project="my-project"):
    flags = (
        f"--out {bucket}/out --runner dataflow --project {project} --region europe-west4 --temp_location {bucket}/tmp"
    )
    return [
        "prepare",
        str(job),
        *flags.split(),
        *([f"--dataflow_endpoint={endpoint}", "--no_auth"] if endpoint else []),
    ]


@pytest.fixture
def submission(gcs, tmp_path):
    """The command for a job with code of its own, whose data is in the bucket."""
    job = runner_jobs.table(tmp_path / "in")
    write(
        job.with_name("derive.py"),
        "from factors import FACTOR\ndef derive(fields): return {'far': fields['x'] * FACTOR}",
    )
    write(job.with_name("factors.py"), "FACTOR = 2.0")
    write(job, job.read_text().replace("{id:", "{far: number, id:") + "\npreprocess: derive.py:derive")
    storage.copy(str(job.with_name("sales.csv")), f"{gcs}/sales.csv")
    return lambda *a, **k: [*command(job, gcs, *a, **k), "--set", f"source.path={gcs}/sales.csv"]


@pytest.mark.large
def test_workers_run_the_staged_pipeline_from_the_staged_packages_alone(submission, gcs, tmp_path, capfd):
    expected = Run(tmp_path / "local", etl.prepare(transforms.load_job(tmp_path / "in/job.yaml"), tmp_path / "local"))
    python = tmp_path / "worker/env/bin/python"

    def work(job):
        if not python.exists():
            files = [write(tmp_path / "worker" / name, content) for name, content in job.staged().items()]
            wheels, requirements = (
                [file for file in files if file.suffix == ".whl"],
                tmp_path / "worker/requirements.txt",
            )
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", python.parents[1]], check=True)
            install = [UV, "pip", "install", "--quiet", "--python", python, "-r", requirements, *wheels]
            subprocess.run(install, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "1"})
            (tmp_path / "in").rename(tmp_path / "hidden")
        done = subprocess.run(
            [python, "-I", dataflow_stand_in.__file__, job.options["pipelineUrl"]], capture_output=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode()[-3000:])

    with dataflow_service(work) as (endpoint, jobs):
        assert cli.run([*submission(endpoint), "--workers", "3"]) == 0, capfd.readouterr().err
    assert_same_data(Run.fetched(f"{gcs}/out", tmp_path / "copy"), expected)

    printed = capfd.readouterr().err
    (job,) = jobs
    assert re.fullmatch("fullpass-prepare-[0-9a-f]{8}", job.request["name"])
    assert job.path == "/v1b3/projects/my-project/locations/europe-west4/jobs"
    assert "https://console.cloud.google.com/dataflow/jobs/europe-west4/0?project=my-project" in printed
    assert f"{job.request['name']} is running\nnote: {job.request['name']} is done" in printed
    (pool,) = jobs[0].request["environment"]["workerPools"]
    assert pool["autoscalingSettings"]["maxNumWorkers"] == 1
    assert pool["workerHarnessContainerImage"].endswith(f"_sdk:{importlib.metadata.version('apache-beam')}")
    pins = jobs[0].staged()["requirements.txt"].decode().split()
    assert {f"{name}=={importlib.metadata.version(name)}" for name in ("tensorflow", "numpy", "grpcio")} <= set(pins)


@pytest.mark.large
@pytest.mark.parametrize(("features", "files", "most_bytes"), [(500, 20, 10**7), (2, 100_000, 10**6)])
def test_graphs_stay_small_with_many_features_or_files(tmp_path, features, files, most_bytes):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (2, features))).add_prefix("feature_")
    content = frame.to_csv(index=False)
    paths = [str(write(tmp_path / f"in/{number // 1000}/part-{number}.csv", content)) for number in range(files)]
    kinds = {name: ("number", "category")[number % 2] for number, name in enumerate(frame.columns)}

    def work(job):
        print(f"{job.request['name']}: {len(job.graph):,} bytes")
        return "CANCELLED"

    with dataflow_service(work) as (endpoint, jobs), pytest.raises(RunnerError, match="was cancelled"):
        options = PipelineOptions(command("", tmp_path, endpoint)[4:], temp_location=str(tmp_path))
        etl.prepare(transforms.Job(source={"path": paths}, features=kinds), tmp_path / "out", options)
    assert max(len(job.graph) for job in jobs) < most_bytes


def test_beams_dry_run_takes_the_submission_and_nothing_is_sent(submission, gcs, capfd):
    assert cli.run(["run", *submission()[1:], "--dry_run=true", "--job_name=nightly"]) == 0
    assert re.search(r"nightly-prepare-\w+ is valid, with a graph of [\d,]+ bytes", capfd.readouterr().err)
    assert storage.files_below(gcs) == ["sales.csv"]


def test_a_workers_failure_is_explained_and_an_image_needs_no_requirements(submission, gcs, capfd):
    def work(job):
        raise ModuleNotFoundError("No module named 'scikit_extra'")

    with dataflow_service(work) as (endpoint, jobs):
        assert cli.run([*submission(endpoint), "--sdk_container_image=example/fullpass:1"]) == 1
    error = capfd.readouterr().err.partition("error: ")[2]
    assert re.match(
        r"the Dataflow job \S+ failed: ModuleNotFoundError: No module named 'scikit_extra'.\nIts logs", error
    )
    assert jobs[0].request["environment"]["workerPools"][0]["workerHarnessContainerImage"] == "example/fullpass:1"
    assert "requirements.txt" not in jobs[0].staged()
    assert storage.files_below(f"{gcs}/out") == []


def test_a_terminated_command_cancels_its_job(submission, capfd):
    def work(job):
        os.kill(os.getpid(), signal.SIGTERM)
        return "RUNNING"

    with dataflow_service(work) as (endpoint, jobs):
        assert cli.run(submission(endpoint)) == 130
        assert cli.run(submission(endpoint, "forbidden")) == 1
    assert [job.was_cancelled for job in jobs] == [True]
    assert "'dataflow.jobs.create' denied. Check that the Dataflow API is enabled" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("flags", "code", "messages"),
    [
        ("--out out", 2, ["--project is missing", "--region is missing", "--temp_location is missing"]),
        ("--out out --temp_location /tmp", 2, ["not a folder in a bucket", "--out: workers cannot see the local path"]),
        ("--out gs://b/o --project 123 --job_name My_Job", 2, ["source.path: workers", "project's ID", "'My_Job'"]),
        ("--out gs://b/o --template_location gs://b/t", 2, ["--template_location does not fit"]),
        ("--out s3://b/o", 2, ["--out: workers do not get your AWS credentials"]),
        ("--out s3://b/o --s3_secret_access_key=plain", 2, ["--s3_secret_access_key would be shown", "Secret Manager"]),
        (
            "--out gs://b/o --project p --region r --temp_location gs://b/t --set source.path=gs://b/t.csv",
            1,
            ["needs Google credentials", "gcloud auth application-default login"],
        ),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_sent(tmp_path, monkeypatch, capfd, flags, code, messages):
    monkeypatch.chdir(runner_jobs.table(tmp_path).parent)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a connection was opened"))
    assert cli.run(["prepare", "job.yaml", "--runner", "dataflow", *flags.split()]) == code
    error = capfd.readouterr().err
    assert [message for message in messages if message not in error] == []
    assert not (tmp_path / "out").exists()


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "google.cloud.dataflow", None)
    assert cli.run(["prepare", str(runner_jobs.table(tmp_path)), "--out", str(tmp_path), "--runner=dataflow"]) == 2
    assert "pip install 'fullpass[gcp]'" in capfd.readouterr().err


def test_the_image_is_built_for_the_submitters_versions():
    """A checkout has the pinned Beam, and `pip install` the newest, so no default would suit both."""
    for name in ("PYTHON", "BEAM"):
        assert f"ARG {name}=" not in (ROOT / "Dockerfile").read_text()
        assert f"--build-arg {name}=" in (ROOT / "docs/scale/dataflow.md").read_text()


def submit_nothing(tmp_path, endpoint, workers=None, *more):
    (tmp_path / "tmp").mkdir(exist_ok=True)
    flags = [*command("", tmp_path, endpoint)[6:], "--sdk_container_image=example/fullpass:1", *more]
    run_pipeline(beam_options("dataflow", workers, flags), "work", lambda pipeline: pipeline | beam.Impulse())


def test_workers_are_not_scaled_unless_that_is_asked_for_and_know_the_s3_server(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9000")
    with dataflow_service(lambda job: None) as (endpoint, jobs):
        submit_nothing(tmp_path, endpoint, 3)
        submit_nothing(tmp_path, endpoint, 3, "--autoscaling_algorithm=THROUGHPUT_BASED")
    pools = [job.request["environment"]["workerPools"][0] for job in jobs]
    assert [(pool["numWorkers"], pool["autoscalingSettings"]["algorithm"]) for pool in pools] == [(3, 1), (3, 2)]
    assert jobs[0].options["s3_endpoint_url"] == "http://127.0.0.1:9000"


def test_a_job_runs_on_while_the_service_is_too_busy_to_tell_its_state(tmp_path):
    def work(job):
        job.refusals = 2

    with dataflow_service(work) as (endpoint, jobs):
        submit_nothing(tmp_path, endpoint)
    assert (jobs[0].refusals, hasattr(jobs[0], "was_cancelled")) == (0, False)
