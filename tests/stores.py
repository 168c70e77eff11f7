"""Object stores on loopback: MinIO for S3, and an emulator of Google Cloud Storage."""

import shutil
import sys
import uuid

import pytest
import requests

from runners.flink.downloads import cached, run_fetcher
from runners.flink.servers import free_port, is_listening, serving

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret", "AWS_DEFAULT_REGION": "us-east-1"}


def minio_program():
    def fetch(folder):
        command = ["micromamba", "create", "--yes", "--prefix", f"{folder}/env", "-c", "conda-forge", "minio-server"]
        run_fetcher("MinIO", command, folder)

    if not (shutil.which("minio") or shutil.which("micromamba")):
        pytest.skip("neither MinIO nor micromamba, which would fetch it, is installed")
    return shutil.which("minio") or f"{cached('minio', 'MinIO', fetch)}/env/bin/minio"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("minio"), free_port()
    command = [minio_program(), "server", "--quiet", f"--certs-dir={folder}/certs", f"--address=127.0.0.1:{port}"]
    settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on"}
    settings |= {"MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"], "MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"]}
    with serving("MinIO", [*command, f"{folder}/data"], f"{folder}/log", settings) as server:
        url = f"http://127.0.0.1:{port}"
        server.wait_until(lambda: is_listening(port) and requests.get(f"{url}/minio/health/cluster").ok)
        yield url


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket."""
    import boto3

    for name, value in (KEYS | {"AWS_ENDPOINT_URL": s3_server}).items():
        monkeypatch.setenv(name, value)
    boto3.session.Session().client("s3").create_bucket(Bucket=(bucket := f"b-{uuid.uuid4().hex[:8]}"))
    return f"s3://{bucket}"


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("gcs") / "log"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host=127.0.0.1", f"--port={port}"]
    with serving("the emulator", [*command, "--in-memory", "--quiet"], str(log)) as server:
        server.wait_until(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def gcs(gcs_server, monkeypatch):
    """A new bucket."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server)
    bucket = f"b-{uuid.uuid4().hex[:8]}"
    requests.post(f"{gcs_server}/storage/v1/b", json={"name": bucket}).raise_for_status()
    return f"gs://{bucket}"


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(request.param)
