"""Opens an Excel workbook for streaming, and finds what openpyxl then does not show."""

import contextlib
import dataclasses
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from etl.files import streams
from fullpass_common.errors import DataError, FullpassError
from fullpass_common.files import storage
from transforms import limits

_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s+ref=[\"']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})")
_EMPTY_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s+r=\"([A-Z]{1,3}\d{1,7})\"(?![^<>]*t=\"str\")[^<>]*>\s*<(?:\w+:)?f\b[^<]*(?:</(?:\w+:)?f>)?\s*"
    rb"(?:<(?:\w+:)?v\s*/>|<(?:\w+:)?v>(0?)</(?:\w+:)?v>|</(?:\w+:)?c>)"
)
"""The name of a cell whose formula has no result or the result 0, and that 0."""
_AWAITS_CALCULATION = re.compile(rb"fullCalcOnLoad=[\"'](?:1|true)")


@dataclasses.dataclass(frozen=True)
class Workbook:
    sheets: dict[str, Any]
    """openpyxl's, by title."""
    awaits_calculation: bool
    """Programs that cannot calculate, such as XlsxWriter, say so and store 0 for each formula."""

    def hidden_from_streaming(self, sheet: Any) -> tuple[dict[tuple[str, int], int], set[str]]:
        """The last row of each merged cell, by its column and first row; and the formulas never calculated."""
        merged: dict[tuple[str, int], int] = {}
        uncalculated: set[str] = set()
        data = b""
        with sheet._get_source() as part:  # openpyxl has no public way to a sheet's XML
            while block := part.read(2**22):
                data = data[-(2**14) :] + block
                found = _MERGED.findall(data) if b"mergeCell" in data else ()
                merged |= {(letter.decode(), int(first)): int(last) for letter, first, last in found}
                formulas = _EMPTY_FORMULA.findall(data)
                uncalculated.update(name.decode() for name, zero in formulas if self.awaits_calculation or not zero)
        return merged, uncalculated


@contextlib.contextmanager
def open_workbook(path: str) -> Iterator[Workbook]:
    import openpyxl

    compression = streams.compression_of(path)
    is_bare = compression == "zip" and not path.lower().endswith(".zip")  # a workbook is a zip file itself
    with streams.open_seekable(path, None if is_bare else compression) as stream:
        archive = _checked_archive(stream, path)
        try:
            with warnings.catch_warnings(action="ignore"):
                loaded = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            # openpyxl's own `fullCalcOnLoad` is true where the file leaves it out.
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
            sheets = {sheet.title: sheet for sheet in loaded.worksheets}
            yield Workbook(sheets, bool(_AWAITS_CALCULATION.search(settings)))
        except (FullpassError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise
            cause = f"cannot be read as a workbook: {type(error).__name__}: {str(error)[:200].rstrip('.')}"
            raise DataError(f"{storage.shown(path)} {cause}. Save it again from a spreadsheet.") from error


def _checked_archive(stream: IO[bytes], path: str) -> zipfile.ZipFile:
    if not zipfile.is_zipfile(stream):
        cause = "is not a whole .xlsx workbook; it may be an older .xls one, have a password, or be text"
        raise DataError(f"{storage.shown(path)} {cause}. Save it as .xlsx or CSV, or state `format`.")
    archive = zipfile.ZipFile(stream)
    parts = archive.infolist()
    streams.check_unpacking(path, sum(part.file_size for part in parts), sum(part.compress_size for part in parts))
    # Sheets are streamed, and the rest, such as the table of all texts, is held in memory.
    held = sum(part.file_size for part in parts if part.filename.endswith(".xml") and "sheets/" not in part.filename)
    if why := limits.too_large(held):
        raise DataError(f"{storage.shown(path)}: its table of texts {why}. Save the sheet as CSV.")
    return archive
