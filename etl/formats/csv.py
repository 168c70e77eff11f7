"""Delimited text. Every cell is read as text, so that no guess about a column's type can change a value."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from etl.columns.arrays import flags
from etl.files.listing import InputFile
from etl.formats import totals
from etl.formats.base import Fault, ListedColumn, Reader, Request, Rows
from etl.formats.text_files.dialect import cells_in, detect_dialect
from etl.formats.text_files.encoding import as_one_text
from etl.formats.text_files.records import Syntax, TextRecords, without_space_before_quotes
from etl.formats.text_files.spacing import single_spaced
from etl.formats.text_files.stray_quotes import swallowing_record
from etl.formats.text_files.text_file import LINE_ENDS, ByteRange, Run, TextFile
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.terminal.text import counted
from transforms import limits

_HEAD_BYTES = 2**18
_MAX_HEAD_BYTES = 2**22
_CACHED_BYTES, _FEWEST_ROWS = 2**18, 1024  # in a block, whose cells then stay in the processor's cache


class CsvReader(Reader):
    extensions = (".csv", ".tsv", ".tab", ".psv")
    options = ("columns", "delimiter", "encoding", "skip", "comment")

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        source = request.source
        self._text = TextFile(file.path, source.encoding)
        self.detected = self._text.detected
        size = _HEAD_BYTES
        while True:
            head, is_all = self._text.head(size)
            self._dialect = detect_dialect(head, source, request.in_header, request.labels)
            if self._dialect.width > limits.COLUMNS:
                cause = f"it has more than {limits.COLUMNS:,} columns"
                raise DataError(f"{storage.shown(file.path)}: {cause}. Check `delimiter`, or store it as an array.")
            if is_all or (self._dialect.names and self._dialect.skip + 1 < len(head.splitlines())):
                break
            if size >= _MAX_HEAD_BYTES and not self._dialect.names and head.count("\n") > (source.skip or 0) + 1:
                cause = f"its first {limits.in_units(_MAX_HEAD_BYTES)} hold no row"
                raise DataError(f"{storage.shown(file.path)}: {cause}. Check the file, or give `skip`.")
            size *= 4
        dialect = self._dialect
        self._syntax = Syntax(dialect.delimiter.encode(), source.comment.encode() if source.comment else None)
        advice = "" if source.columns else "\nIf the file has no header, name its columns in source.columns."
        self._indices = self.locate(dialect.names, advice) if dialect.names else {}
        self.lines_above_rows = dialect.skip
        self._has_totals = False
        if not source.delimiter and dialect.delimiter != ",":
            self.detected["delimiter"] = dialect.delimiter
        if dialect.title_lines:
            self.detected["skip"] = dialect.title_lines

    def list_columns(self) -> list[ListedColumn]:
        return [*super().list_columns(), *(ListedColumn("") for _ in self._spare_indices())]

    def estimated_rows(self) -> float:
        return self._text.estimated_marks(*LINE_ENDS)

    def spans(self) -> Iterator[ByteRange | None]:
        if self._dialect.names and self._text.can_be_cut:
            yield from self._text.ranges(self._syntax, self.request.batch_bytes, self._dialect.skip)
        else:
            yield None

    def sampled_spans(self, count: int) -> list[Any]:
        return self._text.sampled_ranges(self._syntax, self.request.batch_bytes, self._dialect.skip, count)

    def read(self, span: ByteRange | None) -> Iterator[Rows]:
        if self._dialect.names:
            for run in self._text.runs(self._syntax, self.request.batch_bytes, self._dialect.skip, span):
                if len(rows := self._rows(run)):
                    yield rows

    def _rows(self, run: Run) -> Rows:
        table, texts, lines, reasons = self._cells(run, [*self._indices.values(), *self._spare_indices()])
        columns = {name: table[str(position)].combine_chunks() for name, position in self._indices.items()}
        reasons |= dict.fromkeys(self._repeated_headers(columns, texts, lines), "it repeats the header")
        reasons |= dict.fromkeys(self._totals_among(run, texts, lines), totals.REASON)
        for position in self._spare_indices():
            filled = pc.not_equal(pc.utf8_trim_whitespace(table[str(position)]), "")
            reasons |= dict.fromkeys(pc.indices_nonzero(filled).to_pylist(), "it has a value after the last column")
        faults = {int(row): Fault(why, texts[row].as_py().decode().rstrip("\r\n")) for row, why in reasons.items()}
        return Rows(columns, lines, faults)

    def _cells(self, run: Run, indices: Iterable[int]) -> tuple[pa.Table, pa.Array, np.ndarray, dict[int, str]]:
        """These columns of the rows; each row's text and line; and by row, why it has no cells."""
        records = run.records
        self._refuse_swallowed_rows(run)
        is_row = self._which_are_rows(run)
        texts = records.as_array()
        texts = texts if is_row.all() else texts.filter(is_row)
        texts = single_spaced(texts) if self._dialect.is_aligned else texts
        row_of_record = np.cumsum(is_row) - 1
        reasons = {row_of_record[index]: "a quote is never closed" for index in records.unclosed if is_row[index]}

        is_parsed = np.ones(len(texts), bool)
        is_parsed[list(reasons)] = False
        data = _joined(texts.filter(is_parsed) if reasons else texts)
        table, miscounted = self._parse(data, indices, records)
        parsed_rows = np.flatnonzero(is_parsed)
        for index, cells in miscounted.items():
            reasons[parsed_rows[index]] = f"it has {counted(cells, 'cell')}, not {self._dialect.width}"
        is_parsed[list(reasons)] = False
        if len(table) != is_parsed.sum():
            cause = "the rows after this line cannot be told apart"
            raise DataError(f"{storage.shown(self.file.path)}, line {run.first_line}: {cause}. Check their quotes.")
        if reasons:
            table = table.take(pa.array(np.cumsum(is_parsed) - 1, mask=~is_parsed))
        return table, texts, run.first_line + records.lines[:-1][is_row], reasons

    def _refuse_swallowed_rows(self, run: Run) -> None:
        if (index := swallowing_record(run.records, self._dialect)) is not None:
            first, after = run.first_line + run.records.lines[index : index + 2]
            cause = f"a quote opens here and closes on line {after - 1}, and the lines in that cell look like rows"
            cure = 'Write a cell that begins with a quote as """big", or remove the quote'
            other = "If they are one cell, save the table as Parquet or JSON Lines"
            raise DataError(f"{storage.shown(self.file.path)}, line {first}: {cause}. {cure}. {other}.")

    def _which_are_rows(self, run: Run) -> np.ndarray:
        """Which records are neither comments nor blank."""
        records, texts = run.records, run.records.as_array()
        separator = self._dialect.delimiter.encode()
        is_row = np.ones(len(records), bool)
        if self._syntax.comment:
            is_row &= ~pc.starts_with(texts, self._syntax.comment).to_numpy(zero_copy_only=False)
        first_bytes = np.frombuffer(records.data, np.uint8)[records.bounds[:-1]]
        has_no_value = np.isin(first_bytes, list(b' \t\f\r\n"\x1a' + separator))
        if not has_no_value.any():
            return is_row
        blank = rf'^(?:[\s\x1a\x{separator.hex()}]|"")*$'
        has_no_value[has_no_value] = flags(pc.match_substring_regex(texts.filter(has_no_value), blank))
        if self._dialect.width == 1 or (self.request.keeps_every_row and not self._dialect.is_aligned):
            # Here a row of empty cells is a row of missing values, unless only such rows follow it.
            trailing = np.logical_and.accumulate(has_no_value[::-1])[::-1] & run.is_last
            has_cells = pc.match_substring(texts, separator).to_numpy(zero_copy_only=False)
            has_no_value &= trailing if self._dialect.width == 1 else ~has_cells
        return is_row & ~has_no_value

    def _repeated_headers(self, columns: dict[str, pa.Array], texts: pa.Array, lines: np.ndarray) -> list[int]:
        """The rows that are headers, as files that were joined end to end have them."""
        names = self._dialect.names
        if len(names) < 2 or not columns:
            return []
        spellings = pa.array([spelling for name in names for spelling in (name, f"\ufeff{name}", f'\ufeff"{name}"')])
        first, *others = columns.values()
        rows = pc.indices_nonzero(pc.is_in(pc.utf8_trim_whitespace(first), spellings))
        for column in others if len(rows) else ():
            rows = rows.filter(pc.is_in(pc.utf8_trim_whitespace(column.take(rows)), spellings))
        found = []
        for row in rows.to_pylist():
            line = texts[row].as_py().decode().lstrip("\ufeff")
            cells = cells_in(line, self._dialect.delimiter)[: len(names)]
            if cells == names:
                found.append(row)
            elif self._dialect.has_header and sorted(cells) == sorted(names):
                position = f"{storage.shown(self.file.path)}, line {lines[row]}"
                cause = "the header comes again, with its columns in another order"
                raise DataError(
                    f"{position}: {cause}. Give the files that were joined one by one, as a list or a glob."
                )
        return found

    def _totals_among(self, run: Run, texts: pa.Array, lines: np.ndarray) -> list[int]:
        if self._dialect.width < 2 or self.request.keeps_every_row or not len(lines):
            return []
        # A file that is longer than a sheet, and has shown no totals, can have one only at its end.
        is_closed = run.is_last and self._has_totals_label(texts[-1].as_py())
        may_have = self._has_totals or run.first_line <= totals.SHEET_ROWS
        if not (is_closed or (may_have and self._has_totals_label(run.records.data))):
            return []
        most_rows = math.inf if is_closed and lines[-1] > totals.SHEET_ROWS else totals.SHEET_ROWS
        found = totals.totals_in(totals.Search(self.file, repr(self._dialect), most_rows, self._all_columns))
        self._has_totals = bool(found)
        return np.flatnonzero(np.isin(lines, list(found))).tolist()

    def _has_totals_label(self, records: bytes) -> bool:
        label = totals.label_pattern(rf"\r\n\x{self._dialect.delimiter.encode().hex()}")
        return pc.match_substring_regex(as_one_text(records), label)[0].as_py()

    def _all_columns(self) -> totals.Table:
        for run in self._text.runs(self._syntax, _MAX_HEAD_BYTES // 4, self._dialect.skip):
            table, _, lines, _ = self._cells(run, range(min(self._dialect.width, totals.MOST_COLUMNS)))
            if len(lines):
                yield lines, [column.combine_chunks() for column in table.columns]

    def _spare_indices(self) -> range:
        return range(len(self._dialect.names), self._dialect.width)

    def _parse(self, data: pa.Buffer, indices: Iterable[int], records: TextRecords) -> tuple[pa.Table, dict[int, int]]:
        """The cells of the rows that have the right number of them, and how many each other row has."""
        names = [str(position) for position in sorted(set(indices)) or [0]]
        schema = pa.schema([(name, pa.string()) for name in names])
        miscounted: dict[int, int] = {}
        if records.irregular:
            data = pa.py_buffer(without_space_before_quotes(data.to_pybytes(), self._syntax))
        if not data.size:
            return schema.empty_table(), miscounted

        def set_aside(row: Any) -> str:
            miscounted[row.number - 1] = row.actual_columns
            return "skip"

        # Arrow cuts blocks at any line end, so they are for records that have no other.
        is_by_line = records.lines[-1] == len(records)
        block = max(_CACHED_BYTES, _FEWEST_ROWS * int(np.diff(records.bounds).max())) if is_by_line else data.size
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=min(block, data.size) + 1,
                column_names=[str(position) for position in range(self._dialect.width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._dialect.delimiter,
                quote_char=b'"' in records.data and '"',
                newlines_in_values=not is_by_line,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=schema, include_columns=names, null_values=[""], strings_can_be_null=True
            ),
        )
        return table, miscounted


def _joined(texts: pa.Array) -> pa.Buffer:
    """The bytes of consecutive records, without a copy."""
    _, offsets, data = texts.buffers()
    return data[: np.frombuffer(offsets, np.int64)[len(texts)]] if len(texts) else pa.py_buffer(b"")
