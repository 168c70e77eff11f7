"""Lays out a whole batch as `tf.train.Example`s in TFRecord framing, with no Python call for each value.

Protocol buffers allow a varint to be padded. With each padded to the longest in its column, most bytes have the
same offset in every record, and a batch is a matrix that NumPy fills column by column.
"""

import itertools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.write.checksums import checksums, checksums_by_column
from transforms.lazy import Tensor, tf

Piece = Any
"""Bytes of each record: the same in all (`bytes`), of one length (a uint8 matrix), or of any (an Arrow array)."""

_FIRST_FIELD, _SECOND_FIELD, _THIRD_FIELD = b"\x0a", b"\x12", b"\x1a"
_HEADER, _FOOTER = 12, 4
_BYTES_AT_A_TIME = 2**21  # so that they stay in the processor's cache
_BYTES_FOR_A_PIECE = 2**13
_MANY_RECORDS, _SHORT_RECORD, _FEW_BYTES = 2048, 2048, 256


class Records:
    """One framed record for each row of these dense or ragged float32 and int64 tensors, and of vectors of texts."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        first = next(iter(tensors.values()))
        rows = int(first.nrows()) if isinstance(first, tf.RaggedTensor) else len(first)
        entries: list[Piece] = []
        for name, tensor in sorted(tensors.items()):
            kind = {"string": _FIRST_FIELD, "float32": _SECOND_FIELD}.get(tf.as_dtype(tensor.dtype).name, _THIRD_FIELD)
            feature = _field(kind, _field(_FIRST_FIELD, [_packed(tensor, rows)]))
            entries += _field(_FIRST_FIELD, _field(_FIRST_FIELD, [name.encode()]) + _field(_SECOND_FIELD, feature))
        self._pieces = _with_constants_joined(_field(_FIRST_FIELD, entries))
        # Each piece has a fixed cost for each step.
        size = max(_BYTES_AT_A_TIME, _BYTES_FOR_A_PIECE * len(self._pieces))
        self._step = max(int(size / np.mean(_length(self._pieces))), 1)
        self._checksums = _checksums_at_once(self._pieces, rows)

    def between(self, start: int, stop: int) -> Iterator[memoryview]:
        """The records of these rows, as parts of a TFRecord file."""
        for first in range(start, stop, self._step):
            rows = slice(first, min(first + self._step, stop))
            pieces = [piece if isinstance(piece, bytes) else piece[rows] for piece in self._pieces]
            yield _framed(pieces, rows.stop - first, None if self._checksums is None else self._checksums[rows])


def _with_constants_joined(pieces: list[Piece]) -> list[Piece]:
    runs = itertools.groupby(pieces, lambda piece: isinstance(piece, bytes))
    return [piece for is_constant, run in runs for piece in ([b"".join(run)] if is_constant else run)]


def _packed(tensor: Tensor, rows: int) -> Piece:
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    values = np.asarray(tensor.flat_values if is_ragged else tensor)
    if values.dtype == object:
        return pa.array(values, pa.large_binary())
    flat = values.reshape(-1)
    encoded = flat.view(np.uint8).reshape(-1, 4) if values.dtype == np.float32 else _varints(flat)
    if not is_ragged:
        return encoded.reshape(rows, -1)
    step = encoded.shape[1] * int(np.prod(values.shape[1:]))
    return _binary(np.asarray(tensor.row_splits, np.int64) * step, encoded)


def _varints(values: np.ndarray) -> np.ndarray:
    unsigned = values.astype(np.int64, copy=False).view(np.uint64)
    largest = int(unsigned.max(initial=0))
    width = max(-(-largest.bit_length() // 7), 1)
    rest = unsigned.astype(np.min_scalar_type(largest))
    encoded = np.empty((len(values), width), np.uint8)
    for position in range(width - 1):
        encoded[:, position] = rest.astype(np.uint8) | 0x80
        rest >>= 7
    encoded[:, -1] = rest
    return encoded


def _length(pieces: list[Piece]) -> Any:
    """One number, or one for each record."""
    return sum(
        len(piece)
        if isinstance(piece, bytes)
        else piece.shape[1]
        if isinstance(piece, np.ndarray)
        else pc.binary_length(piece).to_numpy()
        for piece in pieces
    )


def _field(tag: bytes, content: list[Piece]) -> list[Piece]:
    length = _length(content)
    return [tag, _varints(length) if np.ndim(length) else _varints(np.array([length])).tobytes(), *content]


def _checksums_at_once(pieces: list[Piece], rows: int) -> np.ndarray | None:
    """Where the records are many, of one length, and differ in few bytes."""
    length = _length(pieces)
    if np.ndim(length) or length > _SHORT_RECORD or rows < _MANY_RECORDS:
        return None
    starts = itertools.accumulate((_length([piece]) for piece in pieces), initial=0)
    varying = [(start, piece) for start, piece in zip(starts, pieces, strict=False) if not isinstance(piece, bytes)]
    columns = [(start + index, column) for start, piece in varying for index, column in enumerate(piece.T)]
    return checksums_by_column(_template(pieces), columns) if len(columns) <= _FEW_BYTES else None


def _framed(pieces: list[Piece], rows: int, known: np.ndarray | None) -> memoryview:
    """`known` are their checksums."""
    length = _length(pieces)
    if np.ndim(length):
        examples = _joined(pieces, rows)
        lengths, index = np.unique(length, return_inverse=True)
        framed = _joined([_headers(lengths)[index], examples, checksums(zip(examples.to_pylist()))], rows)
        return memoryview(framed.buffers()[2])[: length.sum() + rows * (_HEADER + _FOOTER)]
    matrix = _matrix([_headers(np.array([length])).tobytes(), *pieces, bytes(_FOOTER)], rows)
    if known is None:
        known = checksums(struct.iter_unpack(f"{_HEADER}x{length}s{_FOOTER}x", matrix.data))
    _cells(matrix[:, -_FOOTER:])[:] = _cells(known)
    return matrix.reshape(-1).data


def _headers(lengths: np.ndarray) -> np.ndarray:
    encoded = lengths.astype("<u8")[:, None].view(np.uint8)
    return np.hstack([encoded, checksums(struct.iter_unpack("8s", encoded.data))])


def _joined(pieces: list[Piece], rows: int) -> pa.Array:
    arrays: list[pa.Array] = []
    for varies, group in itertools.groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        run = list(group)
        arrays += run if varies else [_as_array(_matrix(run, rows))]
    return pc.binary_join_element_wise(*arrays, pa.scalar(b"", pa.large_binary()))


def _template(pieces: list[Piece]) -> bytes:
    return b"".join(piece if isinstance(piece, bytes) else bytes(piece.shape[1]) for piece in pieces)


def _matrix(pieces: list[Piece], rows: int) -> np.ndarray:
    template = _template(pieces)
    matrix = np.empty((rows, len(template)), np.uint8)
    matrix[:] = np.frombuffer(template, np.uint8)
    start = 0
    for piece in pieces:
        width = len(piece) if isinstance(piece, bytes) else piece.shape[1]
        if isinstance(piece, np.ndarray):
            _cells(matrix[:, start : start + width])[:] = _cells(piece)
        start += width
    return matrix


def _cells(matrix: np.ndarray) -> np.ndarray:
    """A view with each row of bytes as one element, which NumPy copies much faster."""
    return matrix.view(f"V{matrix.shape[1]}")[:, 0]


def _as_array(matrix: np.ndarray) -> pa.Array:
    return _binary(np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1], matrix)


def _binary(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.reshape(-1))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
