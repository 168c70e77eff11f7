"""Reading that runs Python for each file goes to processes, with the results and the errors of threads."""

import os
import warnings

import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import etl
import transforms
from fullpass_common.errors import DataError, JobError, RunnerError
from runners.processes import in_a_process, pool_being_built, process_pool
from tests.support import Run, assert_same_data, write

DECODE = """
import os, pathlib

def read(content):
    number = int(content)
    if number == 150:
        print("read by", os.getpid())
        number += int(pathlib.Path(__file__).with_name("extra" + ".txt").read_text())
    return {"x": 1 / (number - 77)}
"""


def readers():
    return [child for child in psutil.Process().children() if "runners.processes" in " ".join(child.cmdline())]


def test_a_decode_in_processes_gives_what_one_thread_does(tmp_path, capsys):
    for number in range(200):
        write(tmp_path / f"files/{number}.dat", str(number))
    write(tmp_path / "extra.txt", "1000")
    source = {"path": tmp_path / "files/*.dat", "decode": f"{write(tmp_path / 'mine.py', DECODE)}:read"}
    job = transforms.Job(source=source, features={"x": "number"}, split={"train": 1})

    def run(name, workers):
        options = PipelineOptions([], direct_num_workers=workers)
        return Run(tmp_path / name, etl.prepare(job, tmp_path / name, options))

    two = run("two", 2)
    assert int(capsys.readouterr().out.split()[-1]) != os.getpid()
    assert not readers()
    assert two.manifest["features"]["x"]["mean"] == pytest.approx(
        sum(1 / (n + 1000 * (n == 150) - 77) for n in range(200) if n != 77) / 199
    )
    assert [entry["reason"].split()[-1] for entry in two.rejected()] == ["zero"]
    listed = "".join((two.out / "data" / name).read_text() for name in two.manifest["listed_files"])
    assert str(tmp_path / "extra.txt") in listed
    assert_same_data(two, run("one", 1))


def test_warnings_errors_and_a_crash_reach_the_worker(monkeypatch):
    def work(task):
        yield os.getpid()
        warnings.warn("careful", stacklevel=1)
        if task == "crash":
            os._exit(9)
        raise {"data": DataError, "job": JobError, "bug": KeyError}[task]("the cause")

    shown = []
    monkeypatch.setattr(warnings, "showwarning", lambda text, *_: shown.append(text))
    ends = {"data": DataError, "job": JobError, "bug": RuntimeError, "crash": RunnerError}
    with process_pool():
        for task, error in ends.items():
            results = in_a_process(pool_being_built.get(), work, task)
            assert next(results) != os.getpid()
            with pytest.raises(error, match="ended with the code 9" if task == "crash" else "the cause"):
                next(results)
    assert shown == ["careful"] * 4
    assert not readers()
