"""The source formats. Each name in `FORMATS` has a file here, such as `csv.py` with its `CsvReader`."""

import dataclasses
import importlib
import re
from collections.abc import Iterable

from etl.columns.names import loose_name
from etl.files.listing import InputFile
from etl.files.streams import COMPRESSED_SUFFIXES, inner_name
from etl.formats.base import Reader, Request
from etl.formats.groups import GroupReader
from etl.formats.zipped import ZippedReader
from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage
from transforms.job.sections import FORMATS, Source

READERS: dict[str, type[Reader]] = {
    name: getattr(importlib.import_module(f"etl.formats.{name}"), f"{name.capitalize()}Reader") for name in FORMATS
}
_OPTIONS = sorted({option for reader in READERS.values() for option in reader.options})


def format_by_extension(path: str) -> str | None:
    """Also for shards that are named like `train.tfrecord-00000-of-00004.gz`."""
    name = path.lower()
    name = name.rpartition(".")[0] if name.endswith(COMPRESSED_SUFFIXES) else name
    name = re.sub(r"-\d+-of-\d+$", "", name)
    return next((format_ for format_, reader in READERS.items() if name.endswith(reader.extensions)), None)


def format_of(path: str, source: Source, columns: Iterable[str]) -> str | None:
    """As stated; else by an option that only one format has; else by the extension, and the columns that are wanted."""
    if source.format or source.decode or source.width:
        return source.format or ("files" if source.decode else "binary")
    by_extension = format_by_extension(path)
    if by_extension in (None, "text") and (source.columns or source.delimiter):
        return "csv"
    # Spreadsheets save tables as .txt too.
    is_table = by_extension == "text" and (wanted := set(map(loose_name, columns))) and "line" not in wanted
    return "csv" if is_table else by_extension


def open_reader(file: InputFile, request: Request) -> Reader:
    if request.source.zipped:
        return ZippedReader(file, request, open_reader)
    format_ = format_of(file.path, request.source, request.columns)
    if format_ is None and (name := inner_name(file.path)):
        format_ = format_of(name, request.source, request.columns)
    if format_ is None:
        cure = f"State `format` in the source: {', '.join(READERS)}"
        raise DataError(f"{storage.shown(file.path)}: its extension does not tell its format. {cure}.")
    reader = READERS[format_]
    if optional := request.optional_columns(file):
        request = dataclasses.replace(request, labels=(*request.labels, *optional))
    for option in () if request.is_new else _OPTIONS:
        if option not in reader.options and getattr(request.source, option) is not None:
            raise JobError(
                f"source.{option} means nothing for {storage.shown(file.path)}, a {format_} file. Remove it."
            )
    return (GroupReader if request.source.example == "group" else reader)(file, request)
