"""An array that is decoded while it is read, a range of rows at a time."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Index = slice | tuple[()]
"""A range of rows, or `()` for all of an array."""

FAULTS = (RuntimeError, SystemError, LookupError, OverflowError, TypeError, ValueError, AttributeError)
"""What h5py and SciPy raise for a damaged file, besides OSError, and what attributes of an unexpected form lead to."""


@dataclasses.dataclass(frozen=True)
class View:
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], Any]
    """A masked value in its result is a missing one."""
    nbytes: int = 0
    """Before it is decoded, and without compression."""
    zone: str | None = None
    """Of its times, if they have one."""
    column: str | None = None
    """Its name in the data frame that it is part of."""
    is_read_whole: bool = False
    """Whether reading any row takes reading all."""
    obstacle: str | None = None
    """Why it cannot be read."""

    @classmethod
    def of(cls, array: Any) -> "View":
        return cls(array.shape, array.dtype, array.__getitem__, array.nbytes)

    @classmethod
    def unreadable(cls, obstacle: str, shape: tuple[int, ...] = ()) -> "View":
        return cls(shape, np.dtype(object), lambda _: None, obstacle=obstacle)

    def __getitem__(self, rows: Index) -> np.ndarray:
        with damage_as_os_error():
            return np.asanyarray(self.read(rows))

    def then(self, step: Callable[[np.ndarray], Any], dtype: Any, **changes: Any) -> "View":
        """With one more step of decoding, which gives values of this type."""
        return dataclasses.replace(self, dtype=np.dtype(dtype), read=lambda rows: step(self[rows]), **changes)

    def shared(self) -> "View":
        """For columns that are stored together: the same rows are read only once."""
        last = functools.lru_cache(1)(lambda *ends: self[slice(*ends) if ends else ()])
        return dataclasses.replace(self, read=lambda rows: last(rows.start, rows.stop) if rows else last())

    def looked_up(self, codes: np.ndarray, values: np.ndarray, **changes: Any) -> "View":
        """With each of the sorted `codes` replaced by its value. Any other number is missing."""
        padded = np.ma.concatenate([values, np.ma.masked_all(1, values.dtype)])

        def look_up(stored: np.ndarray) -> np.ndarray:
            is_known = np.isin(np.asarray(stored), codes) & ~np.ma.getmaskarray(stored)
            indices = np.where(is_known, np.searchsorted(codes, np.asarray(stored)), -1)
            return padded[indices.ravel()].reshape(indices.shape)

        return self.then(look_up, values.dtype, **changes)


def text_of(attribute: Any) -> str:
    """An attribute's text, whichever of HDF5's types holds it. Empty for anything else."""
    value = attribute.item() if isinstance(attribute, np.ndarray) and attribute.size == 1 else attribute
    return value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""


@contextlib.contextmanager
def damage_as_os_error() -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise OSError(f"it is damaged: {error.__cause__ or error}") from error
