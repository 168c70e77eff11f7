"""What would make Dataflow refuse a job, or fail it minutes later."""

import os
import re
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    S3Options,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)

from fullpass_common.errors import JobError, RunnerError, quoted
from fullpass_common.files import storage
from fullpass_common.files.stores.gcs import NEEDS_EXTRA, SIGN_IN
from fullpass_common.files.stores.s3 import SECRET_FORM, names_a_secret

LONGEST_PREFIX = 45
"""Of a job's name, which has 63 characters at most and also tells its command and its run."""


def check_dataflow(options: Any, paths: list[tuple[str, str]]) -> None:
    try:
        import google.cloud.dataflow
        import google.cloud.storage  # noqa: F401
    except ImportError:
        raise JobError(f"Dataflow {NEEDS_EXTRA}.") from None
    cloud = options.view_as(GoogleCloudOptions)
    # A stand-in for the service that stages into a local folder has its workers on this machine.
    is_all_local = "localhost" in cloud.dataflow_endpoint and not storage.is_url(cloud.temp_location or "gs://")
    faults = [*_flag_faults(options), *_s3_faults(options, paths)]
    if not is_all_local:
        faults += _path_faults(cloud, paths)
    if faults:
        raise JobError("\n".join(["this cannot be submitted to Dataflow:", *(f"  {fault}" for fault in faults)]))
    if not cloud.no_auth and not options.view_as(TestOptions).dry_run:
        _require_credentials(cloud)


def _flag_faults(options: Any) -> Iterator[str]:
    cloud, setup = options.view_as(GoogleCloudOptions), options.view_as(SetupOptions)
    if not cloud.project:
        yield "--project is missing. Give the project's ID."
    elif not re.fullmatch(r"([a-z0-9.-]+:)?[a-z][a-z0-9-]*[a-z0-9]|[a-z]", cloud.project):
        yield f"--project {quoted(cloud.project)} is not a project's ID. Give the ID, and not the name or the number."
    if not cloud.region:
        yield "--region is missing. Give the region of the bucket, such as us-central1."
    if not cloud.temp_location:
        yield "--temp_location is missing. Give a folder in a bucket, as gs://BUCKET/tmp."
    name = cloud.job_name
    if name and not (re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name) and len(name) <= LONGEST_PREFIX):
        form = f"at most {LONGEST_PREFIX} lowercase letters, digits and hyphens, beginning with a letter"
        yield f"--job_name {quoted(name)} is not a name that Dataflow takes. Use {form}."
    for flag in ("template_location", "update", "streaming"):
        if getattr(options.view_as(StandardOptions) if flag == "streaming" else cloud, flag):
            yield f"--{flag} does not fit a batch job whose result is published when it ends. Remove it."
    if setup.requirements_file and not os.path.isfile(setup.requirements_file):
        yield f"--requirements_file: there is no file {setup.requirements_file}. Check the path."


def _s3_faults(options: Any, paths: list[tuple[str, str]]) -> Iterator[str]:
    s3, cure = options.view_as(S3Options), f"Keep it in Secret Manager, and give its name: {SECRET_FORM}"
    for flag in ("s3_secret_access_key", "s3_session_token"):
        if (value := getattr(s3, flag)) and not names_a_secret(value):
            yield f"--{flag} would be shown to everyone who can view the job. {cure}."
    # An image of the user's may have its own way to sign in.
    may_sign_in = s3.s3_secret_access_key or options.view_as(WorkerOptions).sdk_container_image
    if not may_sign_in and (name := next((name for name, path in paths if path.startswith("s3://")), None)):
        flags = f"--s3_access_key_id=ID --s3_secret_access_key={SECRET_FORM}"
        yield f"{name}: workers do not get your AWS credentials. Keep the key in Secret Manager, and give {flags}."


def _path_faults(cloud: Any, paths: list[tuple[str, str]]) -> Iterator[str]:
    for flag in ("temp_location", "staging_location"):
        if (folder := getattr(cloud, flag)) and not re.fullmatch(r"gs://[^/]+/.*", folder):
            yield f"--{flag} {quoted(folder)} is not a folder in a bucket. Give it as gs://BUCKET/tmp."
    for name, path in {name: path for name, path in reversed(paths) if not storage.is_url(path)}.items():
        yield f"{name}: workers cannot see the local path {storage.shown(path)}. Use gs://BUCKET/... in its place."


def _require_credentials(cloud: Any) -> None:
    import google.auth

    try:
        google.auth.default(scopes=cloud.gcp_oauth_scopes)
    except google.auth.exceptions.GoogleAuthError as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        raise RunnerError(f"Dataflow needs Google credentials: {cause}. {SIGN_IN}.") from None
