import os
import threading
import time
from types import SimpleNamespace

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from fullpass_common.errors import DataError, StoreError
from runners.choice import open_engine
from runners.scratch import Scratch


@pytest.mark.parametrize(
    ("options", "threads"),
    [
        (lambda: None, 3),
        (lambda: PipelineOptions([], direct_num_workers=1), 1),
        (lambda: PipelineOptions(["--direct_num_workers", "1"]), 1),
        (lambda: PipelineOptions(["--runner=DirectRunner", "--direct_num_workers=2"]), 2),
        (PipelineOptions, 2),
    ],
)
def test_the_local_runner_uses_all_cores_unless_a_number_is_stated(tmp_path, monkeypatch, options, threads):
    monkeypatch.setattr("runners.local.usable_cores", lambda: 3)
    monkeypatch.setattr("sys.argv", ["script.py", "--direct_num_workers=2"])

    def thread_at_work(task):
        time.sleep(0.02)
        return task.key, threading.get_ident()

    keys = [f"{number:02}" for number in range(30)]
    with open_engine(options(), str(tmp_path)) as engine:
        results = engine.run_tasks("work", [SimpleNamespace(key=key) for key in keys], thread_at_work)
    assert [key for key, _ in results] == keys
    assert len({thread for _, thread in results}) == threads


def test_local_workers_stay_in_this_process_whichever_mode_is_asked_for(tmp_path, caplog):
    with open_engine(PipelineOptions(["--direct_running_mode=multi_processing"]), str(tmp_path)) as engine:
        assert engine.run_tasks("work", [SimpleNamespace(key="0")], lambda _: os.getpid()) == [os.getpid()]
    assert "--direct_running_mode has no effect" in caplog.text


def test_a_store_that_refuses_the_note_of_an_error_does_not_hide_the_error(tmp_path, monkeypatch):
    def fail(error):
        raise error

    scratch = Scratch.start(str(tmp_path))
    monkeypatch.setattr(Scratch, "save", lambda *_: fail(StoreError("429 Too Many Requests")))
    with pytest.raises(DataError, match="no column"):
        scratch.guarded(fail, DataError("no column"))
