import pickle
import shutil

import pytest

import transforms
from tests.support import write
from transforms.job_file import store_job
from transforms.user_code import UserCode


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
