"""Any other scheme that Beam has a file system for, such as hdfs:// and azfs://."""

import io
import shutil
from collections.abc import Iterator
from typing import IO, Any

from fullpass_common.errors import JobError
from fullpass_common.files.stores.base import FileState, Store


class BeamStore(Store):
    cure = "Check the URL, your access to it, and Beam's flags for its file system"

    def state(self, url: str) -> FileState:
        if not self._files(url).exists(url):
            raise FileNotFoundError(2, "No such object", url)
        return _state(self._files(url).metadata(url))

    def read(self, url: str, start: int = 0, stop: int | None = None) -> bytes:
        stop = self.state(url).size if stop is None else stop
        with self._files(url).open(url, compression_type="uncompressed") as file:
            file.seek(start)
            return file.read(stop - start)

    def upload(self, file: IO[bytes], url: str) -> None:
        with self._files(url).create(url, compression_type="uncompressed") as created:
            shutil.copyfileobj(file, created)

    def read_with_version(self, url: str) -> tuple[bytes, str]:
        return (content := self.read(url)), content.hex()

    def write_if(self, url: str, content: bytes, version: str | None) -> None:
        """Beam's file systems have no conditional write, so another writer can come between these two steps."""
        if version == (self.read_with_version(url)[1] if self._files(url).exists(url) else None):
            self.upload(io.BytesIO(content), url)

    def copy(self, url: str, target: str) -> None:
        self._files(url).copy([url], [target])

    def list(self, prefix: str, deep: bool) -> Iterator[tuple[str, FileState]]:
        found = self._files(prefix).match([prefix + "**"])[0].metadata_list
        return ((entry.path, _state(entry)) for entry in found)

    def delete(self, url: str) -> None:
        self._files(url).delete([url])

    def says_not_found(self, error: Exception) -> bool:
        return False

    def _files(self, url: str) -> Any:
        from apache_beam.io.filesystems import FileSystems

        try:
            return FileSystems.get_filesystem(url)
        except ValueError:
            cure = "Use a local path, s3:// or gs://, or install the extra of apache-beam that reads it"
            raise JobError(f"{url}: Beam has no file system for {url.partition(':')[0]}://. {cure}.") from None


def _state(entry: Any) -> FileState:
    return FileState(entry.size_in_bytes, str(entry.last_updated_in_seconds))
