"""`tune/trials.json`: what a search has tried. It is all that is needed to go on, and what the report shows."""

import dataclasses
import math
from typing import Literal

from fullpass_common.errors import DataError
from fullpass_common.files import storage
from transforms.artifacts.prepared import FORMAT_VERSION, read_versioned

Settings = dict[str, str | float | int]
"""By the job's keys, each as `--set` takes it."""


@dataclasses.dataclass
class Trial:
    number: int
    settings: Settings
    state: Literal["finished", "cut short", "out of time", "failed"] = "finished"
    losses: list[float] = dataclasses.field(default_factory=list)
    """The best on validation so far, after each epoch."""
    seconds: float = 0.0

    @property
    def loss(self) -> float | None:
        return self.losses[-1] if self.losses else None


@dataclasses.dataclass
class Trials:
    data_id: str
    search: str | None
    """A digest of all that a trial's loss depends on, its own settings aside."""
    trials: list[Trial] = dataclasses.field(default_factory=list)

    @classmethod
    def read(cls, out: str, data_id: str | None = None) -> "Trials | None":
        """None where there are none, or none of this data."""
        if not storage.exists(path := trials_path(out)):
            return None
        try:
            stored = read_versioned(path)
            found = cls(stored["data_id"], stored["search"], [Trial(**each) for each in stored["trials"]])
        except (KeyError, TypeError):
            raise DataError(f"{storage.shown(path)} is damaged. Remove it, and run `fullpass tune` again.") from None
        return found if data_id in (None, found.data_id) else None

    def write(self, out: str) -> None:
        storage.write_json(trials_path(out), {"format_version": FORMAT_VERSION} | dataclasses.asdict(self))

    def ranked(self) -> list[Trial]:
        return sorted(self.trials, key=lambda trial: math.inf if trial.loss is None else trial.loss)

    def best(self) -> Trial:
        return self.ranked()[0]


def trials_path(out: str) -> str:
    return f"{out}/tune/trials.json"
