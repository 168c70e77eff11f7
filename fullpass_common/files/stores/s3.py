"""Amazon S3, and servers that speak its protocol."""

import contextlib
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import IO, Any

from fullpass_common.errors import JobError, StoreError
from fullpass_common.files.stores.base import FileState, Store, bucket_and_key
from fullpass_common.files.stores.gcs import NEEDS_EXTRA

SECRET_FORM = "projects/PROJECT/secrets/NAME/versions/latest"

_BEAM_FLAGS = {
    "aws_access_key_id": "s3_access_key_id",
    "aws_secret_access_key": "s3_secret_access_key",
    "aws_session_token": "s3_session_token",
    "endpoint_url": "s3_endpoint_url",
    "region_name": "s3_region_name",
    "verify": "s3_verify",
}
_BODY_ATTEMPTS = 3
_connecting = threading.Lock()


class S3Store(Store):
    cure = "Check the bucket's name, the AWS credentials, and AWS_ENDPOINT_URL for a server of your own"

    def state(self, url: str) -> FileState:
        head = self._client.head_object(**_bucket_and_key(url))
        return FileState(head["ContentLength"], head["ETag"])

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        ranged = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
        for _ in range(_BODY_ATTEMPTS - 1):
            body = self._client.get_object(**_bucket_and_key(url), **ranged)["Body"]
            # The client tries a request again by itself, but not an answer that breaks off.
            with contextlib.suppress(Exception):
                return body.read()
        return self._client.get_object(**_bucket_and_key(url), **ranged)["Body"].read()

    def upload(self, file: IO[bytes], url: str) -> None:
        self._client.upload_fileobj(file, **_bucket_and_key(url))

    def read_with_version(self, url: str) -> tuple[bytes, str]:
        found = self._client.get_object(**_bucket_and_key(url))
        return found["Body"].read(), found["ETag"]

    def write_if(self, url: str, content: bytes, version: str | None) -> None:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            self._client.put_object(**_bucket_and_key(url), Body=content, **condition)
        except self._client.exceptions.ClientError as error:
            if _code(error) not in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                raise

    def copy(self, url: str, target: str) -> None:
        self._client.copy(_bucket_and_key(url), **_bucket_and_key(target))

    def list(self, prefix: str, deep: bool) -> Iterator[tuple[str, FileState]]:
        bucket, key = bucket_and_key(prefix)
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=key, **({} if deep else {"Delimiter": "/"})):
            for item in page.get("Contents", ()):
                yield f"s3://{bucket}/{item['Key']}", FileState(item["Size"], item["ETag"])
            yield from ((f"s3://{bucket}/{item['Prefix']}", FileState(0)) for item in page.get("CommonPrefixes", ()))

    def delete(self, url: str) -> None:
        self._client.delete_object(**_bucket_and_key(url))

    def says_not_found(self, error: Exception) -> bool:
        return _code(error) in ("404", "NoSuchKey")

    @property
    def _client(self) -> Any:
        environment = tuple(os.environ.get(name) for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_PROFILE"))
        with _connecting:
            return _connect(environment, **_settings(self.options))


@functools.lru_cache(maxsize=4)
def _settings(options: Any) -> dict[str, Any]:
    if options is None:
        return {}
    from apache_beam.options.pipeline_options import S3Options

    flags = options.view_as(S3Options)
    stated = {name: getattr(flags, flag) for name, flag in _BEAM_FLAGS.items()} | {"use_ssl": not flags.s3_disable_ssl}
    return {name: _secret(str(value)) if names_a_secret(value) else value for name, value in stated.items()}


def names_a_secret(value: object) -> bool:
    """A job's options are no secret on Dataflow, so a flag may name an entry of Google's Secret Manager."""
    return bool(re.fullmatch(r"projects/[^/]+/secrets/[^/]+/versions/[^/]+", str(value)))


def _secret(name: str) -> str:
    try:
        from google.cloud.secretmanager import SecretManagerServiceClient
    except ImportError:
        raise JobError(f"Secret Manager {NEEDS_EXTRA}.") from None
    try:
        return SecretManagerServiceClient().access_secret_version(name=name).payload.data.decode().strip()
    except Exception as error:
        cure = "You and the workers' service account need the role roles/secretmanager.secretAccessor"
        raise StoreError(f"the secret {name} cannot be read: {str(error).rstrip('.')}. {cure}.") from error


@functools.lru_cache(maxsize=4)
def _connect(environment: tuple[str | None, ...], **settings: Any) -> Any:
    """`environment` is read by the client itself, and only tells one client from another here."""
    try:
        import boto3
        import botocore.config
    except ImportError:
        raise JobError("s3:// needs the package boto3. Install it: pip install 'fullpass[aws]'.") from None
    config = botocore.config.Config(max_pool_connections=32, retries={"mode": "standard", "max_attempts": 5})
    return boto3.session.Session().client("s3", config=config, **settings)


def _code(error: Exception) -> str | None:
    return (getattr(error, "response", None) or {}).get("Error", {}).get("Code")


def _bucket_and_key(url: str) -> dict[str, str]:
    return dict(zip(("Bucket", "Key"), bucket_and_key(url), strict=True))
