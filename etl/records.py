"""Lays out a whole batch as `tf.train.Example`s in TFRecord framing, with no Python call for each value.

Protocol buffers allow a varint to be padded. With each padded to the longest in its column, most bytes have the
same place in every record, and a batch is a matrix that NumPy fills column by column.
"""

import itertools
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transforms.lazy import Tensor, tf

Piece = Any
"""Bytes of each record: the same in all (`bytes`), of one length (a uint8 matrix), or of any (an Arrow array)."""

_FIRST_FIELD, _SECOND_FIELD, _THIRD_FIELD = b"\x0a", b"\x12", b"\x1a"
_HEADER, _FOOTER = 12, 4


def encode(tensors: dict[str, Tensor]) -> pa.Array:
    """One framed record for each row of these dense or ragged float32 and int64 tensors."""
    first = next(iter(tensors.values()))
    rows = int(first.nrows()) if isinstance(first, tf.RaggedTensor) else len(first)
    entries: list[Piece] = []
    for name, tensor in sorted(tensors.items()):
        kind = _SECOND_FIELD if tf.as_dtype(tensor.dtype) == tf.float32 else _THIRD_FIELD
        feature = _field(kind, _field(_FIRST_FIELD, [_packed(tensor, rows)]))
        entries += _field(_FIRST_FIELD, _field(_FIRST_FIELD, [name.encode()]) + _field(_SECOND_FIELD, feature))
    return _framed(_field(_FIRST_FIELD, entries), rows)


def as_bytes(records: pa.Array) -> pa.Buffer:
    """Consecutive framed records as a part of a TFRecord file."""
    _, offset_buffer, data = records.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)
    return data[offsets[records.offset] : offsets[records.offset + len(records)]]


def _packed(tensor: Tensor, rows: int) -> Piece:
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    values = np.asarray(tensor.flat_values if is_ragged else tensor)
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
    for place in range(width - 1):
        encoded[:, place] = rest.astype(np.uint8) | 0x80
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


def _framed(pieces: list[Piece], rows: int) -> pa.Array:
    length = _length(pieces)
    if np.ndim(length):
        examples = _joined(pieces, rows)
        lengths, index = np.unique(length, return_inverse=True)
        return _joined([_headers(lengths)[index], examples, _checksums(examples.to_pylist())], rows)
    matrix = _matrix([_headers(np.array([length])).tobytes(), *pieces, bytes(_FOOTER)], rows)
    _cells(matrix[:, -_FOOTER:])[:] = _cells(_checksums(_cells(matrix[:, _HEADER:-_FOOTER]).tolist()))
    return _as_array(matrix)


def _headers(lengths: np.ndarray) -> np.ndarray:
    encoded = lengths.astype("<u8")[:, None].view(np.uint8)
    return np.hstack([encoded, _checksums(_cells(encoded).tolist())])


def _checksums(contents: list[bytes]) -> np.ndarray:
    """TFRecord's masked CRC-32C of each."""
    crc = np.fromiter(map(google_crc32c.value, contents), "<u4", len(contents))
    return (((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8))[:, None].view(np.uint8)


def _joined(pieces: list[Piece], rows: int) -> pa.Array:
    arrays: list[pa.Array] = []
    for varies, group in itertools.groupby(pieces, lambda piece: isinstance(piece, pa.Array)):
        run = list(group)
        arrays += run if varies else [_as_array(_matrix(run, rows))]
    return pc.binary_join_element_wise(*arrays, pa.scalar(b"", pa.large_binary()))


def _matrix(pieces: list[Piece], rows: int) -> np.ndarray:
    template = b"".join(piece if isinstance(piece, bytes) else bytes(piece.shape[1]) for piece in pieces)
    matrix = np.empty((rows, len(template)), np.uint8)
    matrix[:] = np.frombuffer(template, np.uint8)
    start = 0
    for piece in pieces:
        end = start + _length([piece])
        if isinstance(piece, np.ndarray):
            _cells(matrix[:, start:end])[:] = _cells(piece)
        start = end
    return matrix


def _cells(matrix: np.ndarray) -> np.ndarray:
    """A view with each row of bytes as one element, which NumPy copies much faster."""
    return matrix.view(f"V{matrix.shape[1]}")[:, 0]


def _as_array(matrix: np.ndarray) -> pa.Array:
    return _binary(np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1], matrix)


def _binary(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.reshape(-1))]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
