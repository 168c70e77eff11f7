"""TFRecord's masked CRC-32C, for many records at once."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import google_crc32c
import numpy as np

_POLYNOMIAL = 0x82F63B78


def checksums(contents: Iterable[tuple[bytes]]) -> np.ndarray:
    """Four bytes for each. This is a call of Python for each record, which keeps all other workers waiting."""
    return _masked(np.fromiter(itertools.starmap(google_crc32c.value, contents), "<u4"))


def checksums_by_column(template: bytes, columns: Sequence[tuple[int, np.ndarray]]) -> np.ndarray:
    """Of records that differ from the template only in these bytes, each at an offset where the template has a zero.

    A CRC is linear: a byte changes it by a term that depends only on its value and its distance from the end.
    """
    crc = np.full(len(columns[0][1]), google_crc32c.value(template), "<u4")
    terms = _terms(2 ** len(template).bit_length())
    for offset, column in columns:
        crc ^= terms[len(template) - 1 - offset].take(column, mode="wrap")
    return _masked(crc)


@functools.cache
def _terms(distances: int) -> np.ndarray:
    """By distance and value."""
    terms = np.empty((distances, 256), "<u4")
    terms[0] = np.arange(256)
    for _ in range(8):
        terms[0] = (terms[0] >> 1) ^ (terms[0] & 1) * _POLYNOMIAL
    for nearer, farther in itertools.pairwise(terms):
        farther[:] = (nearer >> 8) ^ terms[0].take(nearer & 255)
    return terms


def _masked(crc: np.ndarray) -> np.ndarray:
    return (((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8))[:, None].view(np.uint8)
