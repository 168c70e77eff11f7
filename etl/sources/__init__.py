"""The source formats. A new format is one file here, one entry below, and its name in `transforms.sections`."""

import re

from etl.listing import InputFile
from etl.sources.arrow import ArrowReader
from etl.sources.base import Reader, Request
from etl.sources.binary import BinaryReader
from etl.sources.csv import CsvReader
from etl.sources.fetched import FetchedReader
from etl.sources.files import FilesReader
from etl.sources.hdf5 import Hdf5Reader
from etl.sources.jsonl import JsonlReader
from etl.sources.numpy import NumpyReader
from etl.sources.parquet import ParquetReader
from etl.sources.text import TextReader
from etl.sources.tfrecord import TfrecordReader
from etl.sources.zipped import ZippedReader
from etl.streams import COMPRESSED_SUFFIXES
from transforms import storage
from transforms.errors import DataError, JobError
from transforms.sections import Source

READERS: dict[str, type[Reader]] = {
    "csv": CsvReader,
    "jsonl": JsonlReader,
    "parquet": ParquetReader,
    "arrow": ArrowReader,
    "tfrecord": TfrecordReader,
    "hdf5": Hdf5Reader,
    "numpy": NumpyReader,
    "binary": BinaryReader,
    "text": TextReader,
    "files": FilesReader,
    "beam": FetchedReader,
}
_OPTIONS = sorted({option for reader in READERS.values() for option in reader.options})


def format_by_extension(path: str) -> str | None:
    """Also for shards that are named like `train.tfrecord-00000-of-00004.gz`."""
    name = path.lower()
    name = name.rpartition(".")[0] if name.endswith(COMPRESSED_SUFFIXES) else name
    name = re.sub(r"-\d+-of-\d+$", "", name)
    return next((format_ for format_, reader in READERS.items() if name.endswith(reader.extensions)), None)


def format_of(path: str, source: Source) -> str | None:
    """As stated; else by an option that only one format has; else by the extension."""
    implied = (
        "files"
        if source.decode
        else "binary"
        if source.width
        else "csv"
        if source.columns or source.delimiter
        else None
    )
    by_extension = format_by_extension(path)
    return source.format or (
        by_extension if implied == "csv" and by_extension not in (None, "text") else implied or by_extension
    )


def open_reader(file: InputFile, request: Request) -> Reader:
    if request.source.zipped:
        return ZippedReader(file, request, open_reader)
    format_ = format_of(file.path, request.source)
    if format_ is None:
        cure = f"State `format` in the source: {', '.join(READERS)}"
        raise DataError(f"{storage.shown(file.path)}: its extension does not tell its format. {cure}.")
    reader = READERS[format_]
    for option in _OPTIONS if request.is_training else ():
        if option not in reader.options and getattr(request.source, option) is not None:
            raise JobError(
                f"source.{option} means nothing for {storage.shown(file.path)}, a {format_} file. Remove it."
            )
    return reader(file, request)
