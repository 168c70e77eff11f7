import collections
import contextlib
import glob
import shutil
import sys
import threading
import time
import types
from pathlib import Path

import apache_beam as beam
import grpc
import pandas as pd
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import etl
import transforms
from etl.predict.inputs import NewRows
from fullpass import cli
from fullpass.prediction.predicting import predict_file
from fullpass_common.errors import RunnerError
from fullpass_common.files import storage
from runners.beam_options import beam_options
from runners.flink.job_server import FLINK_RELEASE, job_server
from runners.flink.rest_api import FlinkApi
from runners.flink.servers import free_port
from runners.flink_cluster import flink_cluster
from runners.launch import run_pipeline
from tests import runner_jobs
from tests.support import Run, assert_same_data, cut_small, write
from tests.test_examples import check_example_pipeline
from transforms import DataError

large = pytest.mark.large


@pytest.fixture
def cluster(request):
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("Flink needs Java and Maven")
    has_beam = not request.node.get_closest_marker("plain_flink")
    with flink_cluster(task_managers=getattr(request, "param", 2), has_beam=has_beam) as started:
        yield started
        running = [child for server in started.task_managers for child in with_children(server)]
    assert not [process for process in psutil.wait_procs(running, 5)[1] if process.status() != "zombie"]


def with_children(server):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process := psutil.Process(server.process.pid), *process.children(recursive=True)]
    return []


def pieces_by_manager(api, job):
    """Of the source, as Flink counts the records that reach the steps that read and stage them."""
    counts = collections.Counter()
    for vertex in api.get(f"jobs/{job}")["vertices"]:
        if "{ReadSource, StageRows}" in vertex["name"]:
            for subtask in api.get(f"jobs/{job}/vertices/{vertex['id']}")["subtasks"]:
                counts[subtask["taskmanager-id"]] += subtask["metrics"]["read-records"]
    return counts


def on(cluster):
    return PipelineOptions(["--runner=FlinkRunner", f"--flink_master={cluster.master}"])


def jobs_on(cluster):
    jobs = sorted(FlinkApi(cluster.master).get("jobs/overview")["jobs"], key=lambda job: job["start-time"])
    return [(job["name"].split("-")[1], job["state"]) for job in jobs]


@large
@pytest.mark.plain_flink
@pytest.mark.parametrize("killed_in", ["staged", "checks"])
def test_a_table_is_prepared_as_locally_though_a_task_manager_is_killed(cluster, tmp_path, monkeypatch, killed_in):
    cut_small(monkeypatch, 2000)
    monkeypatch.setattr("etl.staging.shuffling._WRITER_BYTES", 1)
    job = transforms.load_job(runner_jobs.table(tmp_path, rows=20_000), ["output.shards=16"])
    expected = Run(tmp_path / "local", etl.prepare(job, tmp_path / "local"))
    victim = cluster.task_managers[0]

    def is_in_mid_task():
        with contextlib.suppress(psutil.Error):
            files = [
                file.path for worker in psutil.Process(victim.process.pid).children() for file in worker.open_files()
            ]
            return any(path.startswith(str(tmp_path / "out")) for path in files)

    def kill_at_work():
        while not glob.glob(f"out/data/*/scratch/work/{killed_in}/*", root_dir=tmp_path):
            time.sleep(0.02)
        while not is_in_mid_task():
            time.sleep(0.002)
        victim.process.kill()

    threading.Thread(target=kill_at_work, daemon=True).start()
    found = Run(tmp_path / "out", etl.prepare(job, tmp_path / "out", on(cluster)))
    attempts = [state for _, state in jobs_on(cluster)]
    assert attempts[0] != attempts[-1] == "FINISHED"
    assert_same_data(found, expected)
    assert found.manifest["rows"] == {"read": 20_000, "kept": 19_998, "rejected": 2}
    ids = [number for split in found.manifest["splits"] for number in found.records(split)["id"]]
    assert sorted(ids) == [number for number in range(20_000) if number not in (17, 19_995)]
    assert not list(found.out.rglob(".*"))


# Each task manager imports TensorFlow anew, so the case that CI runs has only one.
@pytest.mark.parametrize(
    ("make", "cluster"),
    [
        (runner_jobs.table, 1),
        *(
            pytest.param(job, 2, marks=large)
            for job in (runner_jobs.windows, runner_jobs.images, runner_jobs.with_tables, runner_jobs.masks_and_tags)
        ),
    ],
    indirect=["cluster"],
)
def test_jobs_give_the_same_data_as_locally(cluster, tmp_path, monkeypatch, make):
    cut_small(monkeypatch, 8000)
    job = transforms.load_job(make(tmp_path))
    expected = Run(tmp_path / "local", etl.prepare(job, tmp_path / "local"))
    assert_same_data(Run(tmp_path / "out", etl.prepare(job, tmp_path / "out", on(cluster))), expected)
    assert jobs_on(cluster) == [("prepare", "FINISHED")]
    (job,) = (api := FlinkApi(cluster.master)).get("jobs/overview")["jobs"]
    assert len(+pieces_by_manager(api, job["jid"])) == len(cluster.task_managers)


@large
@pytest.mark.parametrize("name", ["taxi-records", "bikes", "groceries", "next/flights", "next/bikes-day"])
def test_real_data_comes_out_the_same_as_locally(shared, cluster, tmp_path, name):
    job = transforms.load_job(shared / f"jobs/{name}.yaml")
    expected = Run(tmp_path / "local", etl.prepare(job, tmp_path / "local"))
    assert_same_data(Run(tmp_path / "out", etl.prepare(job, tmp_path / "out", on(cluster))), expected)


@large
@pytest.mark.plain_flink
def test_workers_need_only_the_store_and_neither_the_users_folder_nor_the_same_temporary_one(s3, cluster, tmp_path):
    job = transforms.load_job(runner_jobs.with_own_analyzers(tmp_path / "in"))
    expected = Run(tmp_path / "local", etl.prepare(job, tmp_path / "local"))
    storage.copy(str(tmp_path / "in/sales.csv"), f"{s3}/sales.csv")
    job = transforms.load_job(tmp_path / "in/job.yaml", [f"source.path={s3}/sales.csv"])
    job.preprocess.load()
    shutil.rmtree(tmp_path / "in")
    etl.prepare(job, f"{s3}/out", on(cluster))
    assert_same_data(Run.fetched(f"{s3}/out", tmp_path / "copy"), expected)


@large
def test_predict_and_a_beam_source_run_there_and_a_workers_error_ends_the_run(
    cluster, shop, shop_metrics, tmp_path, monkeypatch
):
    cut_small(monkeypatch, 40_000)
    source, flags = str(shop.out.parent / "shop.csv"), ["--runner", "flink", "--flink_master", cluster.master]
    predict_file(str(shop.out), NewRows(source), str(tmp_path / "one.csv"), ["id"])
    assert cli.run(["predict", str(shop.out), source, "--output", str(tmp_path / "p.csv"), "--keep", "id", *flags]) == 0
    expected = pd.read_csv(tmp_path / "one.csv")
    found = pd.concat(map(pd.read_csv, sorted(tmp_path.glob("p-*.csv"))), ignore_index=True)
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)

    write(tmp_path / "lines.txt", "1\n" * 50 + "many\n" * 50)
    read = f"return beam.io.ReadFromText('{tmp_path}/lines.txt') | beam.Map(lambda line: {{'x': line}})"
    write(tmp_path / "read.py", f"import apache_beam as beam\ndef lines(): {read}")
    job = transforms.Job(source={"format": "beam", "read": f"{tmp_path}/read.py:lines"}, features={"x": "number"})
    with pytest.raises(DataError, match="50 of 100 rows cannot be read"):
        etl.prepare(job, tmp_path / "out", on(cluster))

    write(tmp_path / "a.csv", "x\n1\n")
    write(tmp_path / "b.csv", "y\n1\n")
    with pytest.raises(DataError, match=r"b\.csv has no column 'x'"):
        etl.prepare(
            transforms.Job(source={"path": tmp_path / "?.csv"}, features={"x": "number"}), tmp_path / "out", on(cluster)
        )


def test_a_cluster_that_is_not_there_and_missing_programs_are_named(tmp_path, monkeypatch, capfd):
    command = ["prepare", str(runner_jobs.table(tmp_path)), "--out", str(tmp_path / "out"), "--runner", "flink"]
    assert cli.run([*command, "--flink_master", f"127.0.0.1:{free_port()}"]) == 1
    assert "nothing answers there. Check that the cluster runs" in capfd.readouterr().err
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunnerError, match=r"needs Java \(`java`\) and Maven \(`mvn`\)"), flink_cluster():
        pass
    assert not (tmp_path / "out").exists()


def test_a_job_server_that_is_not_there_is_named(tmp_path):
    flags = [f"--job_endpoint=127.0.0.1:{free_port()}", "--job_server_timeout=1"]
    with pytest.raises(RunnerError, match=r"nothing answers there\. Check --job_endpoint"):
        run_pipeline(beam_options("flink", 1, flags), "work", lambda pipeline: pipeline | beam.Impulse())


@pytest.fixture
def orphaned(monkeypatch):
    """A cluster's REST answers, and a job server that dies as soon as it has submitted a job."""

    class Orphan:
        @property
        def state(self):
            raise grpc.RpcError

    answers = {
        "overview": {"flink-version": "1.20.3", "slots-total": 1, "slots-available": 1},
        "taskmanagers": {"taskmanagers": []},
        "jobs/overview": {"jobs": []},
        "jobmanager/config": [],
    }

    def submit(pipeline, **_):
        seen.options = pipeline.options.get_all_options()
        answers["jobs/overview"]["jobs"].append({"jid": "a1", "name": seen.options["job_name"], "state": "RUNNING"})
        return Orphan()

    def run(workers):
        flags = [f"--flink_master=127.0.0.1:{free_port()}", f"--job_endpoint=127.0.0.1:{free_port()}"]
        with pytest.raises(RunnerError, match="job server"):
            run_pipeline(beam_options("flink", workers, flags), "work", lambda pipeline: pipeline | beam.Impulse())

    seen = types.SimpleNamespace(answers=answers, asked=[], run=run)
    monkeypatch.setattr(FlinkApi, "_request", lambda _, *request: seen.asked.append(request) or answers.get(request[1]))
    monkeypatch.setattr("apache_beam.Pipeline.run", submit)
    return seen


def test_a_job_is_cancelled_on_the_cluster_when_the_job_server_dies(orphaned):
    orphaned.run(1)
    assert orphaned.asked[-1] == ("PATCH", "jobs/a1?mode=cancel")


def test_a_cluster_that_starts_task_managers_on_demand_gets_the_job_while_it_has_no_slots(orphaned):
    orphaned.answers["overview"] |= {"slots-total": 0, "slots-available": 0}
    orphaned.answers["jobmanager/config"] = [{"key": "execution.target", "value": "kubernetes-session"}]
    orphaned.run(6)
    assert orphaned.options["parallelism"] == 6


@pytest.mark.parametrize(
    ("master", "url"),
    [("flink", "http://flink:8081"), ("https://flink/", "https://flink:443"), ("https://flink:9", "https://flink:9")],
)
def test_an_address_keeps_its_scheme_and_gets_its_usual_port(master, url):
    assert FlinkApi(master).url == url


@large
def test_the_job_server_listens_to_this_machine_alone():
    if not (shutil.which("javac") and shutil.which("mvn")):
        pytest.skip("the job server needs a JDK and Maven")
    with job_server(PipelineOptions([]), "[local]", FLINK_RELEASE):
        (server,) = (child for child in psutil.Process().children() if child.name() == "java")
        sockets = server.net_connections()
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


@large
def test_the_example_pipeline_runs_there_as_one_job(cluster, tmp_path):
    worker = f"--environment_options=process_command={Path(sys.executable).with_name('fullpass-worker')}"
    # Beam would download a job server of its own.
    with job_server(PipelineOptions([]), f"http://{cluster.master}", FLINK_RELEASE) as address:
        flags = ["--runner=PortableRunner", f"--job_endpoint={address}", "--environment_type=PROCESS", worker]
        check_example_pipeline(tmp_path, [*flags, "--parallelism=2"])
    assert [state for _, state in jobs_on(cluster)] == ["FINISHED"]


def test_workers_are_slots_however_the_runner_is_spelt():
    for runner in ("flink", "apache_beam.runners.portability.flink_runner.FlinkRunner"):
        assert beam_options(runner, 3, []).get_all_options()["parallelism"] == 3
