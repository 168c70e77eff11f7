"""Each folder in `cases` has a small input, its job, and in `right.json` the manifest's values by their paths.

`stops` lists words of which the error must have one, and `or_stops` does so where stopping is right too.
"""

import functools
import json
import operator
from pathlib import Path

import pytest

import etl
import transforms

CASES = sorted(path.parent for path in Path(__file__).parent.glob("cases/*/right.json"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_gives_its_right_values(case, tmp_path):
    right, job = json.loads((case / "right.json").read_text()), transforms.load_job(case / "job.yaml")
    if words := right.get("stops"):
        with pytest.raises(transforms.DataError, match="|".join(words)):
            etl.prepare(job, tmp_path)
        return
    right.pop("or_stops", None)  # with every extra installed, nothing calls for it
    manifest = etl.prepare(job, tmp_path)
    for path, value in right.items():
        assert functools.reduce(operator.getitem, path.split("/"), manifest) == pytest.approx(value), path
