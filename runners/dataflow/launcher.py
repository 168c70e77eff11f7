"""Google Cloud Dataflow."""

import contextlib
import functools
import os
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    PipelineOptions,
    S3Options,
    SetupOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.runner import PipelineState

from fullpass_common.errors import FullpassError, RunnerError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from runners.base import Build, Launcher, new_pipeline
from runners.dataflow.checks import check_dataflow
from runners.dataflow.worker_packages import pinned_requirements, write_wheel
from runners.following import cause_in, error_in, follow, submitted
from runners.launch import DryRunEnd

_DISK_GB = 50  # the default, 25, is tight for TensorFlow beside Beam's image
_LONGEST_PAUSE = 10
_ASK_AGAIN = (408, 429)  # Beam's client tries again only after a server's error
_S3_VARIABLES = {"s3_endpoint_url": "AWS_ENDPOINT_URL", "s3_region_name": "AWS_DEFAULT_REGION"}


class DataflowLauncher(Launcher):
    def __init__(self, options: PipelineOptions) -> None:
        super().__init__(options)
        self._cloud = options.view_as(GoogleCloudOptions)
        self._run = uuid.uuid4().hex[:8]

    @classmethod
    def check(cls, options: PipelineOptions, paths: list[tuple[str, str]]) -> None:
        check_dataflow(options, paths)

    @classmethod
    def is_dry_run(cls, options: PipelineOptions) -> bool:
        return bool(options.view_as(TestOptions).dry_run)

    def run(self, name: str, build: Build, tasks: int | None) -> None:
        job_name = f"{self._cloud.job_name or 'fullpass'}-{name}-{self._run}"
        options = self.options_with(job_name=job_name, **self._packages, **self._workers(tasks), **self._s3_server())
        build(pipeline := new_pipeline(runner := DataflowRunner(), options))

        def submit() -> Any:
            with _explained(f"Dataflow did not take the job {job_name}"):
                return pipeline.run(test_runner_api=False)

        if self.is_dry_run(options):
            raise DryRunEnd(f"{job_name} is valid, with a graph of {submit().job.proto_pipeline.ByteSize():,} bytes")
        told = None

        def state() -> str:
            nonlocal told
            with _explained(f"the state of {link} is not known"):
                now = _state_unless_busy(result) or told or PipelineState.PENDING
            if now != told:
                log.warning(f"{job_name} is {now.lower().replace('_', ' ')}")
            told = now
            return now

        def cancel(result: Any) -> None:
            try:
                # `result.cancel()` would first ask for the state, which a busy service may refuse.
                runner.dataflow_client.modify_job_state(result.job_id(), "JOB_STATE_CANCELLED")
            except Exception:
                log.warning(f"{job_name} could not be cancelled, and may still be running: {self._link(result)}")

        with submitted(submit, cancel) as result:
            link = self._link(result)
            log.warning(f"{job_name}: {link}")
            end = follow(job_name, state, _LONGEST_PAUSE)
        if end != PipelineState.DONE:
            failure = _first_failure(runner.dataflow_client, result.job_id()) if end == PipelineState.FAILED else ""
            if error := error_in(failure):
                raise error
            cause = cause_in(failure)
            ended = "failed" if end == PipelineState.FAILED else f"was {end.lower()}"
            raise RunnerError(f"the Dataflow job {job_name} {ended}{cause and ': '}{cause}.\nIts logs are at {link}")

    def _link(self, result: Any) -> str:
        relative_path = f"{self._cloud.region}/{result.job_id()}?project={self._cloud.project}"
        return f"https://console.cloud.google.com/dataflow/jobs/{relative_path}"

    @functools.cached_property
    def _packages(self) -> dict[str, Any]:
        """An image of the user's has the libraries. On Beam's own, each worker installs them as it starts."""
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="fullpass-"))
        setup, experiments = self.options.view_as(SetupOptions), self.options.view_as(DebugOptions).experiments or []
        settings = {
            "extra_packages": [write_wheel(folder), *(setup.extra_packages or ())],
            "save_main_session": bool(setup.save_main_session),
            "requirements_cache": setup.requirements_cache or "skip",
            "experiments": [*experiments, "disable_logging_submission_environment"],
        }
        if self.options.view_as(WorkerOptions).sdk_container_image:
            return settings | ({"sdk_location": "container"} if setup.sdk_location == "default" else {})
        own = storage.read_bytes(setup.requirements_file) if setup.requirements_file else b""
        pins = "".join(f"{pin}\n" for pin in pinned_requirements())
        storage.write_bytes(path := f"{folder}/requirements.txt", pins.encode() + own)
        return settings | {"requirements_file": path}

    def _workers(self, tasks: int | None) -> dict[str, Any]:
        """No more than there are tasks."""
        stated = self.options.view_as(WorkerOptions)
        counts = {"num_workers": stated.num_workers, "max_num_workers": stated.max_num_workers}
        capped = {name: min(count, tasks or count) for name, count in counts.items() if count}
        return capped | {"disk_size_gb": stated.disk_size_gb or _DISK_GB}

    def _s3_server(self) -> dict[str, Any]:
        """Workers do not have this machine's environment."""
        stated = self.options.view_as(S3Options)
        return {flag: getattr(stated, flag) or os.environ.get(name) for flag, name in _S3_VARIABLES.items()}


def _state_unless_busy(result: Any) -> str | None:
    """All of a project's requests share one quota, and the job runs on whether or not we are answered."""
    try:
        return result.state
    except Exception as error:
        if getattr(error, "code", None) in _ASK_AGAIN:
            return None
        raise


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except FullpassError:
        raise
    except Exception as error:
        is_denied = getattr(error, "code", None) in (401, 403)
        cure = " Check that the Dataflow API is enabled, and that you have the role roles/dataflow.developer."
        raise RunnerError(f"{what}: {cause_in(str(error))}.{cure * is_denied}") from error


def _first_failure(client: Any, job: str) -> str:
    """A worker's traceback says more than the service's report that a step has failed four times."""
    errors, page = [], None
    with contextlib.suppress(Exception):
        while True:
            messages, page = client.list_messages(job, page_token=page, minimum_importance="JOB_MESSAGE_ERROR")
            errors += [message.message_text for message in messages]
            if not page:
                break
    return next((text for text in errors if "Traceback" in text), errors[0] if errors else "")
