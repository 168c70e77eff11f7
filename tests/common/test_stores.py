import contextlib
import gzip
import io
import re
import sys
import threading
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

import etl
import trainer
import transforms
from etl.files.listing import match_files
from etl.staging.files import write_staged
from fullpass import cli
from fullpass_common.errors import StoreError
from fullpass_common.files import locks, storage
from fullpass_common.files.stores.registry import store_of
from fullpass_common.files.stores.s3 import S3Store
from runners.flink.servers import free_port
from tests import runner_jobs
from tests.stores import KEYS
from tests.support import Run, answers, assert_same_data, read, write
from transforms import DataError
from transforms.artifacts.exports import export_numbers


def test_a_file_appears_whole_or_not_at_all_and_reads_in_any_order(bucket):
    content = np.random.default_rng(0).bytes(300_000)
    storage.write_bytes(path := f"{bucket}/a b/ü#?.bin", content)
    with pytest.raises(ZeroDivisionError), storage.create(path) as file:
        file.write(b"half" * (1 // 0))
    with storage.open_file(path) as file:
        for start, size in ((250_000, 10), (5, 100_000), (100_005, 150_000), (299_990, 50), (300_000, 1)):
            file.seek(start)
            assert file.read(size) == content[start : start + size]
    storage.write_bytes(f"{bucket}/a b/empty", b"")
    assert storage.read_bytes(f"{bucket}/a b/empty") == storage.open_file(f"{bucket}/a b/empty").read() == b""
    storage.move(path, f"{bucket}/a bc/moved")
    assert storage.names_in(bucket) == ["a b", "a bc"]
    storage.remove_folder(f"{bucket}/a b")
    assert (storage.files_below(bucket), storage.read_bytes(f"{bucket}/a bc/moved")) == (["a bc/moved"], content)
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(path)


def test_patterns_match_the_same_files_as_on_a_disk(bucket, tmp_path):
    for name in ("d/a.csv", "d/b.csv", "d/_SUCCESS", "d/deep/c.csv", "d/a.csv.bak", "d2/e.csv", "d[1]/f.csv"):
        write(tmp_path / name, "x")
    storage.copy_folder(str(tmp_path), bucket)
    for pattern in (
        "d/a.csv",
        "d",
        "d/",
        "d/*.csv",
        "d*/?.csv",
        "**/*.csv",
        "d/**",
        "d[1]",
        "d/[ab].csv",
        "d[1]/*.csv",
    ):
        on_disk, stored = (
            [file.path.removeprefix(root) for file in match_files(storage.absolute(pattern, root))]
            for root in (str(tmp_path), bucket)
        )
        assert stored == on_disk, pattern
    with pytest.raises(DataError, match=r"no such file\. Did you mean 'a\.csv'"):
        match_files(f"{bucket}/d/a.cvs")


def test_every_format_reads_as_from_a_disk(s3, tmp_path):
    frame = pd.DataFrame({"data": np.arange(5000) / 8})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=1000)
    frame.to_feather(tmp_path / "t.arrow")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "t.csv.zip", index=False)
    write(tmp_path / "t.csv.gz", gzip.compress((tmp_path / "t.csv").read_bytes()))
    np.save(tmp_path / "t.npy", frame["data"])
    np.savez(tmp_path / "t.npz", data=frame["data"])
    storage.copy_folder(str(tmp_path), s3)
    for name in storage.files_below(s3):
        found = read(f"{s3}/{name}", {"data": "number"}, batch_bytes=20_000, in_spans=True)
        assert found.values["data"] == frame["data"].tolist(), name


def test_hdf5_is_read_by_ranges(s3, monkeypatch):
    wanted, content, fetched = np.arange(20_000.0), io.BytesIO(), []
    with h5py.File(content, "w") as file:
        file["unused"], file["x"] = np.ones(5_000_000), wanted
    storage.write_bytes(f"{s3}/big.h5", content.getvalue())
    whole = S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda *range_: fetched.append(whole(*range_)) or fetched[-1])
    assert read(f"{s3}/big.h5", {"x": "number"}, batch_bytes=2**19, in_spans=True).values["x"] == wanted.tolist()
    assert sum(map(len, fetched)) < len(content.getvalue()) / 10


def test_a_staged_part_takes_one_request_and_so_do_neighbours(s3, monkeypatch):
    rows = pa.record_batch({"x": np.arange(100_000), "y": pa.array(["a", "b"] * 50_000).dictionary_encode()})
    file, requests, read_range = write_staged(f"{s3}/staged", "train", rows), [], S3Store.read
    monkeypatch.setattr(S3Store, "read", lambda *range_: requests.append(range_) or read_range(*range_))
    monkeypatch.setattr(S3Store, "state", lambda *_: pytest.fail("the size was asked for"))
    parts = [rows.slice(part * file.part_rows, file.part_rows) for part in (5, 1, 2)]
    assert (file.load([5, 1, 2]).to_batches(), len(requests)) == (parts, 2)
    assert (file.load(columns=["x"]), len(requests)) == (pa.table(rows).select(["x"]), 3)


def test_a_key_may_be_named_in_secret_manager(s3, monkeypatch):
    class Secrets:
        def access_secret_version(self, name):
            held = {"projects/p/secrets/s3/versions/1": f"{KEYS['AWS_SECRET_ACCESS_KEY']}\n".encode()}
            return SimpleNamespace(payload=SimpleNamespace(data=held[name]))

    def write_with(secret):
        options = PipelineOptions([], s3_access_key_id=KEYS["AWS_ACCESS_KEY_ID"], s3_secret_access_key=secret)
        monkeypatch.setattr(FileSystems, "_pipeline_options", options)
        storage.write_bytes(f"{s3}/a", b"")

    monkeypatch.setattr("google.cloud.secretmanager.SecretManagerServiceClient", Secrets)
    write_with("projects/p/secrets/s3/versions/1")
    with pytest.raises(StoreError, match=r"other/versions/1 cannot be read.*secretAccessor"):
        write_with("projects/p/secrets/other/versions/1")


@pytest.mark.large
def test_a_job_with_its_code_on_s3_is_prepared_trained_and_served_there(s3, tmp_path, capfd):
    job = transforms.load_job(runner_jobs.with_own_analyzers(tmp_path / "in"))
    expected = Run(tmp_path / "local", etl.prepare(job, tmp_path / "local"))
    storage.copy_folder(str(tmp_path / "in"), f"{s3}/in")
    storage.write_bytes(f"{s3}/out/export/1/variables/left-by-a-killed-run", b"")
    assert export_numbers(f"{s3}/out") == []

    assert cli.run(["run", f"{s3}/in/job.yaml", "--out", f"{s3}/out/", "--epochs", "3"]) == 0, capfd.readouterr().err
    assert (
        cli.run(["predict", f"{s3}/out", f"{s3}/in/sales.csv", "--output", f"{s3}/out/p.csv", "--runner=direct"]) == 0
    )
    assert trainer.load_model(f"{s3}/out").output.keys() == {"y"}
    found = Run.fetched(f"{s3}/out", tmp_path / "copy")
    assert_same_data(found, expected)
    rows = pd.read_csv(tmp_path / "in/sales.csv", na_values="broken")
    train = found.records("train")
    x = rows["x"][train["id"].astype(int)]
    np.testing.assert_allclose(train["above"], (x - x.min()) * 2, atol=1e-4)

    predicted = pd.read_csv(found.out / "p-00000-of-00001.csv")
    assert (predicted["y"] == rows["y"]).mean() > 0.9
    served = answers(found.out / "export/1", rows[["id", "x", "shop"]][:5].to_dict("list"))
    np.testing.assert_allclose(served["y_probability"], predicted["y_probability"][:5], atol=1e-6)
    left = storage.files_below(f"{s3}/out")
    assert not [name for name in left if "scratch" in name or "/." in f"/{name}" or "killed" in name]
    assert [name for name in left if name.startswith("model/logs/1/train/")]


def test_beams_flags_name_the_server(s3, s3_server, tmp_path, monkeypatch, capfd):
    storage.write_bytes(f"{s3}/t.csv", b"x\n1\n")
    job = write(tmp_path / "job.yaml", f"version: 1\nsource: {{path: {s3}/t.csv}}\nfeatures: {{z: number}}")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    command = ["prepare", str(job), "--out", str(tmp_path / "out"), f"--s3_endpoint_url={s3_server}"]
    assert cli.run(command) == 1
    assert "has no column 'z'" in capfd.readouterr().err
    assert cli.run([*command, f"--s3_access_key_id={KEYS['AWS_ACCESS_KEY_ID']}", "--s3_secret_access_key=wrong"]) == 1
    assert "t.csv cannot be reached" in capfd.readouterr().err


def test_a_store_that_refuses_rejects_no_row(s3, tmp_path, monkeypatch):
    runner_jobs.images(tmp_path)
    storage.copy(str(tmp_path / "images/a/0.jpg"), f"{s3}/0.jpg")
    listing = write(tmp_path / "list.csv", f"photo\n{s3}/lists/../0.jpg\n{s3}/absent.jpg\n")
    features = {"photo": {"type": "image", "size": [8, 8]}}
    assert {line: fault.reason[:21] for line, fault in read(listing, features).faults.items()} == {
        3: "there is no such file"
    }
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stranger")
    with pytest.raises(StoreError, match="Check the bucket's name, the AWS credentials"):
        read(listing, features)


def test_a_second_writer_is_refused_and_a_killed_one_is_replaced(s3, monkeypatch):
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.25)
    storage.write_bytes(f"{s3}/data/.writer", b"a run that was killed")
    with locks.sole_writer(f"{s3}/data") as confirm:
        with pytest.raises(DataError, match="another run"), locks.sole_writer(f"{s3}/data"):
            pass
        confirm()
    assert storage.files_below(s3) == []

    monkeypatch.setattr(locks, "_BEAT_SECONDS", threading.TIMEOUT_MAX)
    with locks.sole_writer(f"{s3}/data") as confirm:
        storage.write_bytes(f"{s3}/data/.writer", b"a run that took over")
        with pytest.raises(DataError, match="another run"):
            confirm()


@pytest.mark.parametrize("left", [None, b"a run that was killed"])
def test_of_runs_that_start_together_one_alone_gets_the_folder(s3, monkeypatch, left):
    monkeypatch.setattr(locks, "_BEAT_SECONDS", 0.5)
    if left:
        storage.write_bytes(f"{s3}/.writer", left)
    together = threading.Barrier(8, timeout=60)

    def gets_it(_):
        together.wait()
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locks.sole_writer(s3))
            except DataError:
                return False
            finally:
                together.wait()
        return True

    assert sum(storage.for_each(gets_it, range(8))) == 1


def test_a_run_that_has_lost_its_lease_writes_over_no_other(s3, monkeypatch):
    """It stands still between reading its lease and renewing it, and another takes over meanwhile."""
    write_if = S3Store.write_if
    with locks.sole_writer(s3) as confirm:
        monkeypatch.setattr(
            S3Store, "write_if", lambda *a: storage.write_bytes(f"{s3}/.writer", b"another") or write_if(*a)
        )
        with pytest.raises(DataError, match="another run"):
            confirm()
    assert storage.read_bytes(f"{s3}/.writer") == b"another"


def test_cloud_storage_is_told_the_generation_that_was_read(gcs, caplog):
    """The emulator ignores the condition, so the requests are looked at."""
    caplog.set_level("DEBUG", "urllib3")
    with locks.sole_writer(gcs):
        held = storage.read_bytes(f"{gcs}/.writer")
        with store_of(gcs) as store:
            content, generation = store.read_with_version(f"{gcs}/.writer")
    assert (content, storage.files_below(gcs)) == (held, [])
    assert re.findall(r"POST /upload\S+ifGenerationMatch=(\d+)", caplog.text) == ["0", generation]


@pytest.mark.parametrize("command", ["inspect s3://b/out", "init s3://b/t.csv --predict y", "train s3://b/out"])
def test_a_missing_client_is_named_and_not_taken_for_a_missing_file(command, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "boto3", None)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert cli.run(command.split()) == 2
    assert "pip install 'fullpass[aws]'" in capfd.readouterr().err
