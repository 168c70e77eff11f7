"""TFRecord files of `Example`s or `SequenceExample`s, whose keys and types are found from the records."""

import contextlib
import dataclasses
import itertools
import re
import struct
from collections.abc import Iterator
from typing import IO

import google_crc32c
import numpy as np
import pyarrow as pa

from etl.columns.names import find_columns
from etl.files import streams
from etl.files.listing import InputFile
from etl.formats.base import Fault, ListedColumn, Reader, Request, Rows
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms import limits

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_SEQUENCES = "##sequences##"
_ZLIB_STARTS = (b"x\x01", b"x\x5e", b"x\x9c", b"x\xda")
_LISTED_BATCHES = 16
_MAY_BE_A_HEADER = re.compile(rb"(?s)(?=(?!\0{4}).{4}\0{4}.{4})")  # a length from 1 byte to 4 GB, and its checksum


@dataclasses.dataclass(frozen=True)
class RecordRange:
    start: int
    size: int
    first_row: int


class TfrecordReader(Reader):
    extensions = (".tfrecord", ".tfrecords", ".tfrec", ".tfr", ".record", ".records")
    has_fixed_types = True

    def __init__(self, file: InputFile, request: Request) -> None:
        super().__init__(file, request)
        with streams.open_plain(file.path, None) as stream:
            head = stream.read(_HEADER.size)
        # A record's length may look like any magic number, and its checksum tells.
        is_plain = not head or (len(head) == _HEADER.size and masked_crc(head[:8]) == _HEADER.unpack(head)[1])
        self._compression = (
            None if is_plain else streams.compression_of(file.path) or ("zlib" if head[:2] in _ZLIB_STARTS else None)
        )
        self._keys = self._find_keys()

    def list_columns(self) -> list[ListedColumn]:
        """The keys of the first records."""
        with streams.open_plain(self.file.path, self._compression) as stream:
            batches = itertools.islice(self._batches(stream, 2**18, 1), _LISTED_BATCHES)
            keys = {key for records in batches for _, columns in _decoded(records) for key in columns or ()}
        return [ListedColumn(key) for key in sorted(keys)]

    def estimated_rows(self) -> float:
        return streams.estimated_count(
            self.file.path, self._compression, lambda stream: map(len, self._batches(stream, 2**16, 1))
        )

    def spans(self) -> Iterator[RecordRange | None]:
        if self._compression:
            yield None
            return
        with streams.open_plain(self.file.path, None) as stream:
            start, first_row = 0, 1
            for records in self._batches(stream, self.request.batch_bytes, first_row):
                size = sum(map(len, records)) + len(records) * (_HEADER.size + _CHECKSUM.size)
                yield RecordRange(start, size, first_row)
                start, first_row = start + size, first_row + len(records)

    def sampled_spans(self, count: int) -> list[RecordRange | None]:
        """A record is found by the checksum of its length."""
        size = self.request.batch_bytes
        if self._compression or self.file.size <= size * count:
            return [None]
        starts = set()
        with streams.open_plain(self.file.path, None) as stream:
            for offset in np.linspace(0, self.file.size - size, count, dtype=np.int64).tolist():
                stream.seek(offset)
                data = stream.read(size)
                for at in (found.start() for found in _MAY_BE_A_HEADER.finditer(data)):
                    if masked_crc(data[at : at + 8]) == _HEADER.unpack_from(data, at)[1]:
                        starts.add(offset + at)
                        break
        # Records that are far larger than a batch are seldom hit.
        return [RecordRange(start, size, 1) for start in sorted(starts)] if len(starts) > count // 4 else [None]

    def read(self, span: RecordRange | None) -> Iterator[Rows]:
        row = span.first_row if span else 1
        with streams.open_plain(self.file.path, self._compression) as stream:
            if span:
                stream.seek(span.start)
            for records in self._batches(stream, span.size if span else self.request.batch_bytes, row):
                for count, columns in _decoded(records):
                    found = {name: (columns or {}).get(key, pa.nulls(count)) for name, key in self._keys.items()}
                    faults = {} if columns is not None else {0: Fault("it is not a tf.train.Example", "")}
                    yield Rows(found, np.arange(row, row + count), faults)
                    row += count
                if span:
                    return

    def _find_keys(self) -> dict[str, str]:
        """Each wanted column's key. A key may be rare, so the search goes on until all are found."""
        wanted = {name: user for name, user in self.request.columns.items() if name not in self.in_partition}
        present: dict[str, pa.DataType] = {}
        records: list[bytes] = []
        with streams.open_plain(self.file.path, self._compression) as stream:
            for records in self._batches(stream, 2**18, 1):
                present |= {
                    key: array.type for _, columns in _decoded(records) for key, array in (columns or {}).items()
                }
                if len(find_columns(wanted, list(present), self.name)) == len(wanted):
                    break
        kinds = (str(kind).rpartition(": ")[2].strip(">").removeprefix("large_") for kind in present.values())
        keys = list(present)
        found = self.locate(keys, f"\nThey hold: {', '.join(kinds) or 'nothing'}.") if records else {}
        return {name: keys[offset] for name, offset in found.items()}

    def _batches(self, stream: IO[bytes], size: int, row: int) -> Iterator[list[bytes]]:
        records: list[bytes] = []
        held = 0
        while header := stream.read(_HEADER.size):
            length, checksum = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            is_sound = checksum == masked_crc(header[:8])
            if is_sound and (why := limits.too_large(length)):
                raise DataError(f"{storage.shown(self.file.path)}: record {row:,} {why}. Write smaller examples.")
            record, footer = (stream.read(length), stream.read(_CHECKSUM.size)) if is_sound else (b"", b"")
            if footer != _CHECKSUM.pack(masked_crc(record)):
                state = (
                    "is not a TFRecord file"
                    if row == 1 and not is_sound
                    else f"is damaged or cut short at record {row:,}"
                )
                raise DataError(
                    f"{storage.shown(self.file.path)} {state}. Check `path` and `format`, or write it again."
                )
            records.append(record)
            row, held = row + 1, held + length + _HEADER.size + _CHECKSUM.size
            if held >= size:
                yield records
                records, held = [], 0
        if records:
            yield records


def _decoded(records: list[bytes]) -> Iterator[tuple[int, dict[str, pa.Array] | None]]:
    """Runs of records in which each key has one type, with their columns; None for a record that is no Example."""
    from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

    # On the wire, an Example is a SequenceExample with a context alone.
    with contextlib.suppress(RuntimeError, UnicodeDecodeError):
        batch = SequenceExamplesToRecordBatchDecoder(_SEQUENCES).DecodeBatch(records)
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if (sequences := columns.pop(_SEQUENCES, None)) is not None:
            columns = dict(zip(sequences.type.names, sequences.flatten(), strict=True)) | columns
        yield len(records), columns
        return
    if len(records) == 1:
        yield 1, None
    else:
        yield from _decoded(records[: len(records) // 2])
        yield from _decoded(records[len(records) // 2 :])


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
