import json
import os
import sys
import threading
import time
import traceback

import apache_beam as beam
import pandas as pd
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from etl.columns.names import MissingColumnError
from fullpass_common.errors import DataError, RunnerError
from runners.following import error_in
from runners.launch import run_pipeline
from runners.steps import ScatterGather, require_versions, require_visible, step
from runners.stopping import stop_if_asked
from tests.support import prepare_frame


def test_the_steps_of_prepare_can_be_built_again_as_for_a_job_that_a_cluster_has_lost(tmp_path, monkeypatch):
    def built_twice(options, name, build, tasks=None, then=None):
        build(beam.Pipeline(FnApiRunner()))
        run_pipeline(options, name, build, tasks, then)

    monkeypatch.setattr("etl.preparation.run_pipeline", built_twice)
    assert prepare_frame(tmp_path, pd.DataFrame({"x": range(30)}), {"x": "number"}).manifest["rows"]["kept"] == 30


def done_by(options, work, tasks, folder):
    scatter = ScatterGather(range, work, lambda _, results: (folder / "results").write_text(json.dumps(results)))
    run_pipeline(options, "work", lambda pipeline: pipeline | beam.Create([tasks]) | scatter)
    return json.loads((folder / "results").read_text())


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
        return task, threading.get_ident()

    results = done_by(options(), thread_at_work, 30, tmp_path)
    assert [task for task, _ in results] == list(range(30))
    assert len({thread for _, thread in results}) == threads


def test_local_workers_stay_in_this_process_whichever_mode_is_asked_for(tmp_path, caplog):
    options = PipelineOptions(["--direct_running_mode=multi_processing"])
    assert done_by(options, lambda _: os.getpid(), 1, tmp_path) == [os.getpid()]
    assert "--direct_running_mode has no effect" in caplog.text


def test_an_error_of_ours_is_found_in_a_workers_traceback():
    def fail(_):
        raise MissingColumnError("a.csv has no column 'x'.\nIts columns are: 'y'.", "x")

    (pipeline := beam.Pipeline(FnApiRunner())) | beam.Impulse() | "Read" >> step(fail)
    with pytest.raises(Exception) as raised:
        pipeline.run()
    error = error_in("".join(traceback.format_exception(raised.value)) + "\n\tat java.lang.Thread.run")
    assert (type(error), str(error)) == (DataError, "a.csv has no column 'x'.\nIts columns are: 'y'.")
    assert error_in("ZeroDivisionError: division by zero [while running 'Read']") is None


def test_a_worker_that_cannot_see_the_folder_or_has_other_versions_says_so(tmp_path):
    with pytest.raises(RunnerError, match=r"cannot see .* a disk that all workers mount"):
        require_visible(str(tmp_path / "elsewhere"))
    with pytest.raises(RunnerError, match=r"was submitted with 2\.7"):
        require_versions({"Python": "2.7"})


def test_the_first_steps_run_while_the_later_ones_are_built(tmp_path):
    def then(value):
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        value | step(lambda size: (tmp_path / "result").write_text(str(size)))

    begin = step(lambda _: (tmp_path / "begun").write_text("four"))
    run_pipeline(PipelineOptions([], direct_num_workers=2), "work", lambda p: p | beam.Impulse() | begin, then=then)
    assert (tmp_path / "result").read_text() == "4"


def test_a_failure_in_building_the_later_steps_stops_the_first():
    def without_end(_):
        while True:
            stop_if_asked()
            time.sleep(0.01)

    def then(_):
        raise DataError("no graph")

    options = PipelineOptions([], direct_num_workers=2)
    with pytest.raises(DataError, match="no graph"):
        run_pipeline(options, "work", lambda p: p | beam.Impulse() | step(without_end), then=then)
    frames = sys._current_frames()
    assert not any(frames[t.ident].f_code.co_name == "without_end" for t in threading.enumerate() if t.ident in frames)
