import os

import numpy as np
import pytest
from PIL import Image

import etl
import transforms
from etl import preparation
from fullpass import cli
from tests.support import write
from transforms import DataError
from transforms.artifacts.prepared import Prepared

JOB = """version: 1
source: {path: "data/**/*.csv"}
preprocess: steps.py:derive
features: {x: number, double: number, photo: {type: image, size: 4}}
heads: {y: regression}
"""
CODE = """
import importlib, json, pathlib, sys
import tensorflow as tf
HERE = pathlib.Path(__file__).parent
sys.path.append(str(HERE.parent / "lib"))
import factor, far_off
from kit.names import X
ONE = importlib.import_module("by_name").ONE * json.loads((HERE / "tables" / f"{far_off.ONE}.json").read_text())

def derive(fields):
    import late
    tf.io.gfile.GFile(str(HERE / "words.txt")).read()
    return {"double": fields[X] * factor.TWO * ONE}
"""


class WouldPrepare(Exception):
    pass


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Its raw data lies in the folder that the prepared data is written to."""
    folder = tmp_path_factory.mktemp("reuse") / "project"
    rows = "".join(f"{row},{row % 7},{'late' if row == 9 else 'a'}.png\n" for row in range(200))
    write(folder / "data/t.csv", "x,y,photo\n" + rows)
    Image.fromarray(np.eye(4, dtype=np.uint8)).save(folder / "data/a.png")
    files = {"job.yaml": JOB, "steps.py": CODE, "factor.py": "TWO = 2", "kit/names.py": "X = 'x'", "words.txt": "a"}
    files |= {
        "../lib/far_off.py": "ONE = 1",
        "../lib/by_name.py": "ONE = 1",
        "../lib/late.py": "",
        "tables/1.json": "1",
    }
    for name, content in files.items():
        write(folder / name, content)
    return folder, etl.prepare(transforms.load_job(folder / "job.yaml"), folder)


@pytest.fixture
def again(prepared, monkeypatch):
    """Calls `prepare` again, and says whether the data was reused. Files are put back afterwards."""
    folder, manifest = prepared
    kept = {}

    def stop(*_):
        raise WouldPrepare

    def call(*overrides, changed=None, **options):
        for name, content in (changed or {}).items():
            kept[folder / name] = (folder / name).read_bytes() if (folder / name).exists() else None
            write(folder / name, content)
        try:
            return etl.prepare(transforms.load_job(folder / "job.yaml", overrides), folder, **options) == manifest
        except WouldPrepare:
            return False

    monkeypatch.setattr(preparation._Request, "write", stop)
    yield call
    for path, content in kept.items():
        path.unlink() if content is None else path.write_bytes(content)


def test_unchanged_data_is_reused_and_takes_the_new_training_settings(prepared, again, capfd):
    folder, _ = prepared
    leftover = write(folder / "data/run-0123456789abcdef/scratch/staged/0.arrow", "")
    mine = write(folder / "data/run-0123456789abcdef/notes.txt", "mine")
    saved_again = {"data/t.csv": (folder / "data/t.csv").read_bytes()}
    assert again("train.epochs=7", "heads.y.weight=2", "features.photo.augment=flip", changed=saved_again)
    assert Prepared(folder).job.train.epochs == 7
    assert (leftover.parent.exists(), mine.exists()) == (False, True)
    assert not again(force=True)

    assert cli.run(["prepare", str(folder / "job.yaml"), "--out", str(folder)]) == 0
    printed = capfd.readouterr()
    assert printed.out.startswith("Reused 199 rows")
    assert "--force" in printed.err


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"changed": {"data/more.csv": "x,y,photo\n"}}, "the source's files have changed"),
        ({"changed": {"factor.py": "TWO = 3"}}, "the job or its code has changed"),
        ({"changed": {"kit/names.py": "X = 'y'"}}, "the job or its code has changed"),
        ({"changed": {"../lib/far_off.py": "ONE = 1  # edited"}}, "the job or its code has changed"),
        ({"changed": {"../lib/late.py": "A = 1"}}, "the job or its code has changed"),
        ({"changed": {"data/late.png": ""}}, "late.png has changed"),
        ({"limit": 50}, "--limit has changed"),
        ("features.x.scale=minmax", "the job"),
        ("heads.y.loss=poisson", "the job"),
        ("source.missing=7", "the job"),
        ("split.train=1", "the job"),
        ("output.shards=2", "the job"),
    ],
)
def test_whatever_shapes_the_data_is_noticed(again, caplog, change, reason):
    assert again()
    assert not (again(change) if isinstance(change, str) else again(**change))
    assert reason in caplog.text


def test_a_change_that_keeps_size_and_time_and_a_damaged_shard_are_noticed(prepared, again, caplog):
    folder, manifest = prepared
    table, shard = folder / "data/t.csv", f"data/{manifest['splits']['test']['files'][0]}"
    assert not again(changed={shard: (folder / shard).read_bytes()[::-1]})
    assert "is damaged" in caplog.text
    before = table.stat()
    again(changed={"data/t.csv": table.read_text().replace("\n5,", "\n6,")})
    os.utime(table, ns=(before.st_atime_ns, before.st_mtime_ns))
    caplog.clear()
    assert not again()
    assert "the source's files have changed" in caplog.text


def test_arrays_are_compared_by_value_and_a_callable_is_never_trusted(tmp_path, monkeypatch):
    def job(values, **sections):
        return transforms.Job(source={"data": {"x": np.array(values)}}, features={"x": "number"}, **sections)

    first = etl.prepare(job([1.0, 2.0, 3.0]), tmp_path)
    monkeypatch.setattr(preparation._Request, "write", lambda *arguments: {"origin": arguments[-1]})
    assert etl.prepare(job([1.0, 2.0, 3.0]), tmp_path) == first
    assert etl.prepare(job([1.0, 2.0, 4.0]), tmp_path)["origin"]["inputs"] != first["origin"]["inputs"]
    assert etl.prepare(job([1.0, 2.0, 3.0], preprocess=dict), tmp_path) == {"origin": None}


def test_a_file_that_is_written_while_it_is_read_stops_the_run(tmp_path, monkeypatch):
    table, look = write(tmp_path / "t.csv", "x\n" + "1\n2\n" * 20), preparation.probe_for_job

    def append_and_look(*arguments):
        with open(table, "a") as file:
            file.write("3")
        return look(*arguments)

    monkeypatch.setattr(preparation, "probe_for_job", append_and_look)
    with pytest.raises(DataError, match=r"t\.csv changed while it was being read"):
        etl.prepare(transforms.Job(source={"path": table}, features={"x": "number"}), tmp_path / "out")


def test_a_file_that_the_code_has_read_is_noticed_and_read_again(prepared, again, caplog):
    """This leaves the data outdated, as these files are compared by their times."""
    folder, _ = prepared
    assert again()
    for name, content in {"words.txt": "b", "tables/1.json": "3", "../lib/by_name.py": "ONE = 50"}.items():
        assert not again(changed={name: content})
        assert f"{os.path.basename(name)} has changed" in caplog.text
    assert transforms.load_job(folder / "job.yaml").preprocess({"x": 1}) == {"double": 2 * 3 * 50}


@pytest.mark.parametrize(
    ("factor", "change", "reason"),
    [
        ("len(glob.glob(f'{HERE}/rates/*'))", lambda at, _: write(at / "rates/2", ""), "rates has changed"),
        ("int(os.getenv('FACTOR', 1))", lambda _, patch: patch.setenv("FACTOR", "2"), "its code has changed"),
        ("sqlite3.connect(':memory:').execute('select 2').fetchone()[0]", None, "asks of a database"),
    ],
)
def test_folders_variables_and_databases_that_the_code_reads_are_noticed(
    tmp_path, monkeypatch, caplog, factor, change, reason
):
    code = f"import glob, os, sqlite3\nHERE = os.path.dirname(__file__)\nK = {factor}\n"
    write(tmp_path / "steps.py", code + "def derive(fields):\n    return {'z': fields['x'] * K}\n")
    write(tmp_path / "rates/1", "")
    source = {"path": write(tmp_path / "t.csv", "x\n" + "5\n" * 9), "types": {"x": "number"}}
    job = transforms.Job(source=source, preprocess=f"{tmp_path}/steps.py:derive", features={"z": "number"})
    first = etl.prepare(job, tmp_path / "out")
    if change:
        assert etl.prepare(job, tmp_path / "out")["id"] == first["id"]
        change(tmp_path, monkeypatch)
    assert etl.prepare(job, tmp_path / "out")["features"]["z"]["mean"] == 10
    assert reason in caplog.text
