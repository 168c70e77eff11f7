"""Ends the reading early, once more rows are rejected than the whole source could allow."""

import dataclasses
import math
import uuid

from etl.files.listing import InputFile
from etl.read.ledger import Rejections
from etl.read.reading import Reading

_SAMPLED_FILES = 6
_MARGIN = 2
"""The rows are only estimated, and a source that would pass at its end must not be stopped."""
_FEWEST_ROWS = 1000

_rejected: dict[str, dict[str, int]] = {}


@dataclasses.dataclass(frozen=True)
class RejectionWatch:
    """Adds up what the tasks of this process have rejected. On a cluster, each worker counts its own."""

    allowed: float
    most: float
    """The rejected rows past which the run ends."""
    run: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def of(cls, files: list[InputFile], reading: Reading) -> "RejectionWatch | None":
        """None for a source that is read in a moment anyway, and then has exact counts."""
        allowed, size = reading.request.source.max_rejected, sum(file.size for file in files)
        if size <= reading.request.batch_bytes or allowed * _MARGIN >= 1:
            return None
        if not allowed:
            return cls(0, 0)
        by_kind: dict[str, list[InputFile]] = {}
        for file in filter(lambda file: file.size, files):
            by_kind.setdefault(file.path.rpartition("/")[2].rpartition(".")[2][-8:], []).append(file)
        kinds = by_kind.values() if len(by_kind) <= _SAMPLED_FILES else [[file for file in files if file.size]]
        rows = sum(_estimated_rows(of_kind, reading) for of_kind in kinds)
        return cls(allowed, max(_MARGIN * allowed * rows, _FEWEST_ROWS))

    def check(self, task: str, rejections: Rejections, rows_read: int) -> None:
        """With all that the task has read and rejected so far."""
        if rejections.unreadable <= self.allowed * rows_read:
            return
        (by_task := _rejected.setdefault(self.run, {}))[task] = rejections.unreadable
        if (total := sum(list(by_task.values()))) > self.most:
            rejections.refuse(
                f"{total:,} rows cannot be read so far, more than source.max_rejected ({self.allowed * 100:g}%) allows "
                f"for all of the source, so the rest was not read. In one stretch of {rows_read:,} rows:"
            )


def _estimated_rows(files: list[InputFile], reading: Reading) -> float:
    """As if all were as dense as the densest of a few."""
    sampled = dict.fromkeys([*files[:: math.ceil(len(files) / _SAMPLED_FILES)], max(files, key=lambda f: f.size)])
    density = max(reading.open(file).reader.estimated_rows() / file.size for file in sampled)
    return density * sum(file.size for file in files)
