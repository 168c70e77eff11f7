"""Google Cloud Storage."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import IO, Any

from fullpass_common.errors import JobError
from fullpass_common.files.stores.base import FileState, Store, bucket_and_key

SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
NEEDS_EXTRA = "needs Google's client packages. Install them: pip install 'fullpass[gcp]'"

_connecting = threading.Lock()


class GcsStore(Store):
    cure = f"Check the bucket's name and your access to it. {SIGN_IN}"

    def state(self, url: str) -> FileState:
        (blob := self._blob(url)).reload()
        return _state(blob)

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        ranged = {} if stop is None else {"start": start, "end": stop - 1, "checksum": None}
        # An object that is stored with `Content-Encoding: gzip` is read as the gzip file that its size is of.
        return self._blob(url).download_as_bytes(raw_download=True, **ranged)

    def upload(self, file: IO[bytes], url: str) -> None:
        self._blob(url).upload_from_file(file, size=file.seek(0, os.SEEK_END), rewind=True)

    def read_with_version(self, url: str) -> tuple[bytes, str]:
        (blob := self._blob(url)).reload()
        return self.read(url), str(blob.generation)

    def write_if(self, url: str, content: bytes, version: str | None) -> None:
        blob = self._blob(url)
        from google.api_core.exceptions import PreconditionFailed

        with contextlib.suppress(PreconditionFailed):
            blob.upload_from_string(content, if_generation_match=int(version or 0))

    def copy(self, url: str, target: str) -> None:
        source, copied = self._blob(url), self._blob(target)
        from google.cloud.storage.retry import DEFAULT_RETRY

        # Unlike its other requests, the client does not try this one again unless it is told to.
        source.bucket.copy_blob(source, copied.bucket, copied.name, retry=DEFAULT_RETRY)

    def list(self, prefix: str, deep: bool) -> Iterator[tuple[str, FileState]]:
        bucket, key = bucket_and_key(prefix)
        blobs = self._client.list_blobs(bucket, prefix=key, delimiter=None if deep else "/")
        yield from ((f"gs://{bucket}/{blob.name}", _state(blob)) for blob in blobs)
        yield from ((f"gs://{bucket}/{folder}", FileState(0)) for folder in blobs.prefixes)

    def delete(self, url: str) -> None:
        self._blob(url).delete()

    def says_not_found(self, error: Exception) -> bool:
        return getattr(error, "code", None) == 404 and "bucket does not exist" not in str(error)

    def _blob(self, url: str) -> Any:
        bucket, key = bucket_and_key(url)
        return self._client.bucket(bucket).blob(key)

    @property
    def _client(self) -> Any:
        with _connecting:
            return _connect(os.environ.get("STORAGE_EMULATOR_HOST"))


def _state(blob: Any) -> FileState:
    return FileState(blob.size, blob.crc32c or str(blob.generation))


@functools.lru_cache(maxsize=4)
def _connect(emulator: str | None) -> Any:
    """With no credentials, public buckets can still be read."""
    try:
        from google.auth.exceptions import DefaultCredentialsError
        from google.cloud.storage import Client
    except ImportError:
        raise JobError(f"gs:// {NEEDS_EXTRA}.") from None
    try:
        return Client.create_anonymous_client() if emulator else Client(project=None)
    except DefaultCredentialsError:
        return Client.create_anonymous_client()
