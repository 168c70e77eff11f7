"""The source formats. A new format is one file here and one entry below."""

from etl.listing import InputFile
from etl.sources.base import Reader, Request
from etl.sources.csv import CsvReader
from etl.sources.jsonl import JsonlReader
from etl.sources.parquet import ParquetReader
from etl.streams import COMPRESSED_SUFFIXES
from transforms import storage
from transforms.errors import DataError, JobError

READERS: dict[str, type[Reader]] = {"csv": CsvReader, "jsonl": JsonlReader, "parquet": ParquetReader}


def format_by_extension(path: str) -> str | None:
    name = path.lower()
    name = name.rpartition(".")[0] if name.endswith(COMPRESSED_SUFFIXES) else name
    return next((format_ for format_, reader in READERS.items() if name.endswith(reader.extensions)), None)


def open_reader(file: InputFile, request: Request) -> Reader:
    format_ = request.source.format or format_by_extension(file.path)
    if format_ is None:
        cure = f"State `format` in the source: {', '.join(READERS)}"
        raise DataError(f"{storage.shown(file.path)}: its extension does not tell its format. {cure}.")
    reader = READERS[format_]
    others = {option for other in READERS.values() for option in other.options} - set(reader.options)
    for option in sorted(others) if request.is_training else ():
        if getattr(request.source, option) is not None:
            raise JobError(
                f"source.{option} means nothing for {storage.shown(file.path)}, a {format_} file. Remove it."
            )
    return reader(file, request)
