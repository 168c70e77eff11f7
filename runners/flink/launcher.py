"""Flink, with Python workers that its task managers start as plain processes."""

import contextlib
import functools
import os
import re
import shutil
import sysconfig
import time
import uuid
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import (
    DebugOptions,
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
)
from apache_beam.portability import common_urns
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import PipelineState

from fullpass_common.errors import JobError, RunnerError
from fullpass_common.terminal.progress import log
from runners.base import Build, Launcher, new_pipeline
from runners.flink.job_server import FLINK_RELEASE, job_server
from runners.flink.rest_api import FlinkApi
from runners.following import cause_in, error_in, follow, submitted
from runners.local import usable_cores

WORKER = "fullpass-worker"

_EMBEDDED = ("[auto]", "[local]")
_NO_PROGRAM = re.compile(r"Cannot run program|error=(2|13),|Process died with exit code (?!137)")
_WORKER_DIED = "a Python worker has died, perhaps for lack of memory"
_NO_BUFFERS = "Insufficient number of network buffers"
_STARVED = PipelineState.DRAINED  # stands for a job that lacks slots: an end that no batch job comes to by itself
_ATTEMPTS = 5
_SLOT_SECONDS = 120
_WORKER_IDLE_MILLISECONDS = 10_000


class _SplittingRunner(PortableRunner):
    """Left to Flink, all splits of a connector's read land in one slot. `expand_sdf` deals them out."""

    experiment = "pre_optimize=pack_combiners,lift_combiners,expand_sdf"

    @staticmethod
    def _optimize_pipeline(pipeline: Any, options: PipelineOptions) -> Any:
        optimized = PortableRunner._optimize_pipeline(pipeline, options)
        for transform in optimized.components.transforms.values():
            # The job server would expand the read a second time, and fail.
            if transform.subtransforms and transform.spec.urn == common_urns.primitives.PAR_DO.urn:
                transform.ClearField("spec")
        return optimized


class FlinkLauncher(Launcher):
    def __init__(self, options: PipelineOptions) -> None:
        super().__init__(options)
        self._flink, self._portable = options.view_as(FlinkRunnerOptions), options.view_as(PortableOptions)
        self._api = _api_of(options)
        total, free = self._api.slots() if self._api else (0, 0)
        self._slots_of_others = total - free if free else 0
        # First where it is installed here, which is right for a shared disk or image; then on the managers' PATH.
        here = shutil.which(WORKER, path=sysconfig.get_path("scripts")) or shutil.which(WORKER)
        self._worker_commands = [here, WORKER] if here else [WORKER]
        self._java_settings: dict[str, str] = {}

    @classmethod
    def check(cls, options: PipelineOptions, paths: list[tuple[str, str]]) -> None:
        flink = options.view_as(FlinkRunnerOptions)
        if flink.flink_submit_uber_jar:
            raise JobError("--flink_submit_uber_jar: fullpass submits through a job server. Remove the flag.")
        if flink.flink_job_server_jar and not os.path.isfile(flink.flink_job_server_jar):
            raise JobError(f"--flink_job_server_jar: there is no file {flink.flink_job_server_jar}. Check the path.")
        if (api := _api_of(options)) and api.release() not in flink.PUBLISHED_FLINK_VERSIONS:
            cause = f"{api.url} runs Flink {api.release()}, which Beam {beam.__version__} cannot submit to"
            raise RunnerError(f"{cause}. Use a cluster of Flink {FLINK_RELEASE}.")

    def run(self, name: str, build: Build, tasks: int | None) -> None:
        """Flink would restart a job only with as many slots as it had. So a job that has lost a task manager is
        submitted again from here, for the slots that are left."""
        lost = 0
        while (failure := self._attempt(name, build, tasks)) is not None:
            if error := error_in(failure):
                raise error
            cause = _WORKER_DIED if "CANCELLED: client cancelled" in failure else cause_in(failure)
            if "Traceback" not in failure and _NO_PROGRAM.search(failure):
                self._try_next_worker_command(cause)
            elif _NO_BUFFERS in failure and not self._java_settings:
                # Flink spills wherever a graph branches, and a task manager of the default size can do so in only
                # eight places at once. No data of ours branches and meets again, so it need not spill at all.
                self._java_settings = {"execution_mode_for_batch": "PIPELINED_FORCED"}
                log.warning("Flink is short of network memory, so the job is submitted again without spills")
            elif (lost := lost + 1) < _ATTEMPTS and _may_succeed_again(failure):
                log.warning(f"Flink lost the job, so it is submitted again: {cause.splitlines()[0]}")
            else:
                logs = f" The task managers' logs at {self._api.url} have more." if self._api else ""
                raise RunnerError(f"the Flink job failed: {cause}.{logs}")

    def _attempt(self, name: str, build: Build, tasks: int | None) -> str | None:
        """Why it failed, if it did."""
        prefix = self.options.view_as(GoogleCloudOptions).job_name or "fullpass"
        job_name, slots = f"{prefix}-{name}-{uuid.uuid4().hex[:8]}", self._slots(tasks)
        build(pipeline := new_pipeline(_SplittingRunner(), self.options_with(**self._settings(job_name, slots))))

        def state() -> str:
            return _STARVED if self._waits_for_lost_slots(job_name, slots) else result.state

        def cancel(result: Any) -> None:
            if self._api:
                self._api.cancel(job_name, lambda: _has_ended(result))

        with self._job_server_explained(), submitted(lambda: pipeline.run(test_runner_api=False), cancel) as result:
            end = follow(job_name, state, longest_pause=1)
        if end == _STARVED:
            cancel(result)
            return "a task manager has left the cluster"
        try:
            result.wait_until_finish()
        except RuntimeError as error:
            if result.state == PipelineState.CANCELLED or "JobCancellationException" in str(error):
                raise RunnerError(f"the Flink job {job_name} was cancelled on the cluster.") from None
            return str(error).partition("FAILED: ")[2] or str(error)
        return None

    @contextlib.contextmanager
    def _job_server_explained(self) -> Iterator[None]:
        try:
            yield
        except (grpc.RpcError, grpc.FutureTimeoutError) as error:
            cause = cause_in(error.details() or "") if isinstance(error, grpc.Call) else "nothing answers there"
            cure = "Check --job_endpoint" if self._portable.job_endpoint else "Run the command again"
            raise RunnerError(f"Beam's job server at {self._endpoint} failed: {cause}. {cure}.") from error

    def _waits_for_lost_slots(self, job_name: str, slots: int) -> bool:
        with contextlib.suppress(RunnerError):
            if self._api and not self._api.grows:
                return self._api.slots()[0] < slots and bool(self._api.running_jobs(job_name))
        return False

    def _settings(self, job_name: str, slots: int) -> dict[str, Any]:
        portable, experiments = self._portable, self.options.view_as(DebugOptions).experiments or []
        settings = {
            "job_name": job_name,
            "job_endpoint": self._endpoint,
            "environment_type": portable.environment_type or "PROCESS",
            "parallelism": slots,
            "experiments": [*experiments, _SplittingRunner.experiment, "disable_logging_submission_environment"],
            "environment_cache_millis": portable.environment_cache_millis or _WORKER_IDLE_MILLISECONDS,
            "number_of_execution_retries": 0,
        } | self._java_settings
        if self._api:
            settings["flink_master"] = self._api.url
        if not self._states("sdk_worker_parallelism"):
            settings["sdk_worker_parallelism"] = self._api.most_slots_of_one_manager() if self._api else slots
        if self._uses_our_worker:
            command = f"process_command={self._worker_commands[0]}"
            settings["environment_options"] = [*(portable.environment_options or ()), command]
        return settings

    def _states(self, option: str) -> bool:
        return option in self.options.get_all_options(drop_default=True) or any(
            flag.startswith(f"--{option}") for flag in self.flags
        )

    @property
    def _uses_our_worker(self) -> bool:
        portable = self._portable
        has_own = portable.environment_config or portable.lookup_environment_option("process_command")
        return portable.environment_type in (None, "PROCESS") and not has_own

    @functools.cached_property
    def _endpoint(self) -> str:
        master, release = (self._api.url, self._api.release()) if self._api else ("[local]", FLINK_RELEASE)
        return self._portable.job_endpoint or self.enter_context(job_server(self.options, master, release))

    def _slots(self, tasks: int | None) -> int:
        """As many as there is work for, of those that are free or that Flink can start."""
        asked = self._flink.parallelism if self._flink.parallelism > 0 else None
        if self._api and self._api.grows:
            slots = asked or max(self._api.slots()[1], self._api.most_slots_of_one_manager())
            return min(slots, tasks or slots)
        slots, deadline = asked or usable_cores(), time.monotonic() + _SLOT_SECONDS
        while self._api and (slots := self._api.slots()[0] - self._slots_of_others) < 1:
            if time.monotonic() > deadline:
                raise RunnerError(f"the Flink cluster at {self._api.url} has no slots. Start a task manager.")
            time.sleep(1)
        return min(slots, asked or slots, tasks or slots)

    def _try_next_worker_command(self, cause: str) -> None:
        del self._worker_commands[0]
        if not self._worker_commands or not self._uses_our_worker:
            cure = f"Install fullpass beside each task manager, and put {WORKER} on its PATH or give its place there"
            flag = "--environment_options=process_command=PATH"
            raise RunnerError(f"Flink cannot start a Python worker: {cause}. {cure} with {flag}.")


def _has_ended(result: Any) -> bool:
    """A job server that is gone will submit nothing more."""
    try:
        return PipelineState.is_terminal(result.state)
    except grpc.RpcError:
        return True


def _may_succeed_again(failure: str) -> bool:
    """Whether a machine or a store may be to blame, as opposed to the pipeline or its code."""
    if "Traceback" in failure:
        return "StoreError" in failure
    return not any(words in failure for words in ("IllegalArgumentException", _NO_BUFFERS))


def _api_of(options: PipelineOptions) -> FlinkApi | None:
    master = options.view_as(FlinkRunnerOptions).flink_master.strip()
    return None if master in _EMBEDDED else FlinkApi(master)
