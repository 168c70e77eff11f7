"""Finds the store of a URL."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from fullpass_common.errors import FullpassError, StoreError
from fullpass_common.files.stores.base import Store
from fullpass_common.files.stores.gcs import GcsStore
from fullpass_common.files.stores.other import BeamStore
from fullpass_common.files.stores.s3 import S3Store

_STORES: dict[str, type[Store]] = {"s3": S3Store, "gs": GcsStore}


def use_options(options: Any) -> None:
    """Reach stores with these pipeline options, as Beam's workers do."""
    if options is not None:
        from apache_beam.io.filesystems import FileSystems

        FileSystems.set_options(options)


@contextlib.contextmanager
def store_of(url: str) -> Iterator[Store]:
    """A missing object is a `FileNotFoundError`. No other failure is an `OSError`, lest the file be blamed."""
    beam_files = sys.modules.get("apache_beam.io.filesystems")
    options = getattr(getattr(beam_files, "FileSystems", None), "_pipeline_options", None)
    store = _STORES.get(url.partition("://")[0], BeamStore)(options)
    try:
        yield store
    except (FullpassError, FileNotFoundError):
        raise
    except Exception as error:
        if store.says_not_found(error):
            raise FileNotFoundError(2, "No such object", url) from None
        raise StoreError(f"{url} cannot be reached: {str(error).rstrip('.')}. {store.cure}.") from error
