"""One sheet of an Excel workbook, read row by row with openpyxl."""

import datetime
import itertools
import re
import string
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from etl.columns.mixed import mixed_column
from etl.columns.names import loose_name
from etl.files.listing import InputFile
from etl.formats import totals
from etl.formats.base import Fault, Reader, Request, Rows
from etl.formats.text_files.dialect import MAX_TITLE_ROWS, header_among
from etl.formats.workbooks import Workbook, open_workbook
from fullpass_common.errors import DataError, listed, quoted, suggestion
from fullpass_common.files import storage
from transforms.ops.spelling import as_text

_MAX_ROWS = totals.SHEET_ROWS
_ROWS_SUMMED = 1000
_CELL_BYTES = 256  # about what a cell takes as Python objects
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # a control character, which openpyxl leaves as the file spells it


class XlsxReader(Reader):
    extensions = (".xlsx", ".xlsm", ".xls")
    options = ("sheet", "columns", "skip")

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        source = request.source
        with open_workbook(file.path) as workbook:
            sheets = workbook.sheets
            # A workbook of new rows need not name its sheet as the training data did.
            stated = source.sheet if not request.is_new or source.sheet in sheets else None
            titles = [stated] if stated else [t for t in sheets if sheets[t].sheet_state == "visible"]
            if not titles or titles[0] not in sheets:
                cause = f"has no sheet {quoted(source.sheet or '')}.{suggestion(source.sheet or '', sheets)}"
                raise DataError(f"{storage.shown(file.path)} {cause} Name one of {listed(sheets)} in source.sheet.")
            headers = {title: self._header(sheets[title]) for title in titles}
        self._sheet = self._choose(headers)
        names, self.lines_above_rows, titles_above = headers[self._sheet]
        advice = f"\nThat is the sheet {quoted(self._sheet)}; source.sheet names another." * (len(sheets) > 1)
        self._width = len(names)
        self._indices = self.locate(names, advice) if names else {}
        if len(sheets) > 1 and not source.sheet:
            self.detected["sheet"] = self._sheet
        if titles_above:
            self.detected["skip"] = titles_above

    def estimated_rows(self) -> float:
        return _MAX_ROWS

    def read(self, span: None) -> Iterator[Rows]:
        if not self._width:
            return
        step = max(self.request.batch_bytes // (_CELL_BYTES * max(len(self._indices), 1)), 1)
        with open_workbook(self.file.path) as workbook:
            rows = self._wanted_cells(workbook)
            while batch := list(itertools.islice(rows, step)):
                numbers, values, faults = zip(*batch, strict=True)
                columns = dict(zip(self._indices, map(_column, zip(*values, strict=True)), strict=True))
                yield Rows(columns, np.array(numbers), {index: fault for index, fault in enumerate(faults) if fault})

    def _header(self, sheet: Any) -> tuple[list[str], int, int]:
        """The columns' names, the rows before the data, and how many of those are titles."""
        source, skip = self.request.source, self.request.source.skip or 0
        first = itertools.islice(self._rows(sheet, skip), MAX_TITLE_ROWS)
        rows = {number: [_text(cell.value) or "" for cell in cells] for number, cells in first}
        if not rows:
            return [], skip, 0
        numbers, texts = list(rows), [[text.strip() for text in row] for row in rows.values()]
        if source.columns and not set(map(loose_name, filter(None, texts[0]))) <= set(map(loose_name, source.columns)):
            return source.columns, skip, 0
        is_searched = source.skip is None and not source.columns
        index = header_among(texts, self.request.in_header) if is_searched else 0
        return texts[index], numbers[index], numbers[index] - 1 if index else 0

    def _choose(self, headers: dict[str, tuple[list[str], int, int]]) -> str:
        wanted, path = set(map(loose_name, self.request.in_header)), self.file.path
        found = {title: len(wanted.intersection(map(loose_name, names))) for title, (names, *_) in headers.items()}
        if wanted and len(fitting := [title for title, count in found.items() if count == len(wanted)]) > 1:
            cause = f"the sheets {listed(fitting, 5)} all have the job's columns"
            raise DataError(f"{storage.shown(path)}: {cause}. State which as `sheet` in the source.")
        return max(headers, key=lambda title: (found[title], bool(headers[title][0])))

    def _wanted_cells(self, workbook: Workbook) -> Iterator[tuple[int, list[Any], Fault | None]]:
        from openpyxl.utils import get_column_letter

        sheet = workbook.sheets[self._sheet]
        merged, uncalculated = workbook.hidden_from_streaming(sheet)
        letters = [get_column_letter(position + 1) for position in self._indices.values()]
        above: list[tuple[int, Any]] = [(0, None)] * len(letters)
        only_seem_blank = {int(name.lstrip(string.ascii_uppercase)) for name in uncalculated}
        for (letter, first), last in merged.items():
            only_seem_blank.update(range(first, min(last, _MAX_ROWS) + 1) if letter in letters else ())
        for number, cells in self._rows(sheet, self.lines_above_rows, only_seem_blank):
            values, fault = [], None
            label = next(filter(totals.is_label, (cell.value for cell in cells)), None)
            if label and not self.request.keeps_every_row and number in self._totals():
                fault = Fault(totals.REASON, label)
            for index, (letter, position) in enumerate(zip(letters, self._indices.values(), strict=True)):
                cell = cells[position] if position < len(cells) else None
                if number <= above[index][0]:
                    cell = above[index][1]  # a merged cell stands for each row that it covers
                elif (letter, number) in merged:
                    above[index] = merged[letter, number], cell
                value = cell and cell.value
                if f"{letter}{number}" in uncalculated:
                    reason = "a formula has no stored result; open the workbook in a spreadsheet and save it"
                    fault = Fault(reason, f"{letter}{number}")
                elif cell and cell.data_type == "e":
                    fault = fault if value == "#N/A" else Fault("a cell holds an error", f"{letter}{number}: {value}")
                    value = None
                values.append(value)
            yield number, values, fault

    def _totals(self) -> frozenset[int]:
        layout = f"{self._sheet} {self.lines_above_rows}"
        return totals.totals_in(totals.Search(self.file, layout, _MAX_ROWS, self._all_columns))

    def _all_columns(self) -> totals.Table:
        width = min(self._width, totals.MOST_COLUMNS)
        with open_workbook(self.file.path) as workbook:
            rows = self._rows(workbook.sheets[self._sheet], self.lines_above_rows)
            while batch := dict(itertools.islice(rows, _ROWS_SUMMED)):
                texts = (
                    [_text(row[at].value) if at < len(row) else None for row in batch.values()] for at in range(width)
                )
                yield np.array(list(batch)), [pa.array(column, pa.string()) for column in texts]

    def _rows(self, sheet: Any, skip: int, also: Container[int] = ()) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """By number: those that are not blank, and `also` these."""
        sheet.reset_dimensions()  # which some programs write wrongly
        for number, cells in enumerate(sheet.iter_rows(), 1):
            if number > _MAX_ROWS:
                cause = f"the sheet {quoted(sheet.title)} goes on past row {_MAX_ROWS:,}, where a sheet ends"
                raise DataError(f"{storage.shown(self.file.path)}: {cause}. Save the table as CSV.")
            is_filled = any(cell.value is not None and str(cell.value).strip() for cell in cells)
            if number > skip and (is_filled or number in also):
                yield number, cells


def _column(cells: tuple[Any, ...]) -> pa.Array:
    return mixed_column(pa.array(list(map(_text, cells)), pa.string()), cells)


def _text(value: Any) -> str | None:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    return None if value is None else as_text(value)
