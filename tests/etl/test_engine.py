import threading
import time
from types import SimpleNamespace

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from etl.engines import open_engine


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (lambda: None, 3),
        (lambda: PipelineOptions([], direct_num_workers=1), 1),
        (lambda: PipelineOptions(["--direct_num_workers", "1"]), 1),
        (lambda: PipelineOptions(["--runner=DirectRunner", "--direct_num_workers=2"]), 2),
    ],
)
def test_the_local_runner_uses_all_cores_unless_a_number_is_stated(tmp_path, monkeypatch, options, threads):
    monkeypatch.setattr("etl.engines.local.usable_cores", lambda: 3)

    def thread_at_work(task):
        time.sleep(0.02)
        return task.key, threading.get_ident()

    keys = [f"{number:02}" for number in range(30)]
    with open_engine(options(), str(tmp_path)) as engine:
        results = engine.run_tasks("work", [SimpleNamespace(key=key) for key in keys], thread_at_work)
    assert [key for key, _ in results] == keys
    assert len({thread for _, thread in results}) == threads
