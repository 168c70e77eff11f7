import pickle
import shutil
import sys

import pytest

import transforms
from tests.support import write
from transforms.job.job_file import store_job
from transforms.user_code.functions import UserCode


@pytest.mark.parametrize("body", ["import limits_of_mine as m\ndef f():", "def f():\n    import limits_of_mine as m"])
def test_each_job_gets_its_own_neighbour_as_it_is_now(tmp_path, body):
    codes = {}
    for folder, limit in (("a", 1), ("b", 2)):
        write(tmp_path / folder / "limits_of_mine.py", f"LIMIT = {limit}")
        write(tmp_path / folder / "mine.py", f"{body}\n    return m.LIMIT")
        codes[folder] = UserCode.of(f"{tmp_path}/{folder}/mine.py:f")
    assert [codes[folder]() for folder in "aba"] == [1, 2, 1]
    write(tmp_path / "a/limits_of_mine.py", "LIMIT = 3")
    assert codes["a"]() == 3


def test_a_package_beside_the_job_is_stored_and_travels_with_it(tmp_path):
    write(tmp_path / "job/mine.py", "from my_parts.deep import size\ndef f():\n    return size.SIZE")
    write(tmp_path / "job/my_parts/__init__.py", "")
    write(tmp_path / "job/my_parts/deep/size.py", "from ..base import (\n    BASE,\n)\nSIZE = BASE + 1")
    base = write(tmp_path / "job/my_parts/base.py", "BASE = 1")
    model = {"build": f"{tmp_path}/job/mine.py:f"}
    job = transforms.Job(source={"path": "a.csv"}, features={"x": "number"}, model=model)
    store_job(job, str(tmp_path))
    digest = job.model.build.digest()
    write(base, "BASE = 5")
    assert job.model.build.digest() != digest
    sent = pickle.dumps(job.model.build)
    shutil.rmtree(tmp_path / "job")
    assert pickle.loads(sent)() == 6
    assert transforms.load_job(tmp_path / "job.yaml").model.build() == 2


def test_a_neighbour_hides_no_installed_package(tmp_path, caplog):
    write(tmp_path / "colorsys.py", "ONE_THIRD = 0")
    write(tmp_path / "mine.py", "import colorsys\ndef f():\n    return colorsys.ONE_THIRD")
    assert UserCode.of(f"{tmp_path}/mine.py:f")() == 1 / 3
    assert "colorsys.py is imported in place of" in caplog.text


def test_an_unchanged_module_in_between_keeps_no_earlier_neighbour(tmp_path):
    write(tmp_path / "in_between.py", "from constants_of_mine import K")
    for name, module in (("direct", "constants_of_mine"), ("indirect", "in_between")):
        write(tmp_path / f"{name}.py", f"from {module} import K\ndef f():\n    return K")
    for value in (1, 2):
        write(tmp_path / "constants_of_mine.py", f"K = {value}")
        assert [UserCode.of(f"{tmp_path}/{name}.py:f")() for name in ("direct", "indirect")] == [value, value]


@pytest.mark.parametrize("folder", ["os.path.join(os.path.dirname(__file__), '../lib')", "'{}/lib'"])
def test_a_helper_in_another_folder_is_compared_stored_and_kept_as_it_was(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(sys, "path", search_path := [*sys.path])
    start = f"import os, sys\nsys.path.insert(0, {folder.format(tmp_path)})\n"
    write(tmp_path / "job/mine.py", f"{start}from far_away import rates\nf = lambda: rates.RATE")
    write(tmp_path / "lib/far_away/__init__.py", "")
    rates = write(tmp_path / "lib/far_away/rates.py", "RATE = 1")
    model, before = {"build": f"{tmp_path}/job/mine.py:f"}, [*search_path]
    job = transforms.Job(source={"path": "a.csv"}, features={"x": "number"}, model=model)
    store_job(job, str(tmp_path))
    digest = job.model.build.digest()
    write(rates, "RATE = 2")
    assert (job.model.build.digest() != digest, job.model.build()) == (True, 2)
    search_path[:] = before
    assert transforms.load_job(tmp_path / "job.yaml").model.build() == 1
    shutil.rmtree(tmp_path / "lib")


def test_a_helper_on_pythons_own_path_is_compared_and_finds_its_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(str(tmp_path / "lib"))
    write(tmp_path / "lib/rate.txt", "3")
    reading = "import pathlib\nRATE = int(pathlib.Path(__file__).with_name('rate.txt').read_text())"
    helper = write(tmp_path / "lib/on_the_path.py", reading)
    code = UserCode.of(f"{write(tmp_path / 'mine.py', 'from on_the_path import RATE; f = lambda: RATE')}:f")
    digest, first = code.digest(), code()
    write(helper, f"{reading} + 1")
    assert (first, code(), code.digest() != digest) == (3, 4, True)
