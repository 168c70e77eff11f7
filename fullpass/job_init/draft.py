"""A job in the making, with the reasons that go into its comments."""

import dataclasses
from typing import Any

from fullpass_common.terminal.text import counted
from transforms.heads.registry import HEAD_KINDS
from transforms.job.lineage import SOURCE


@dataclasses.dataclass
class Entry:
    """A feature, a head, a join or a history."""

    field: str
    options: dict[str, Any]
    """Empty where no feature can be made from it."""
    remark: str = ""
    """What a reader should check."""
    left_out: str = ""
    """Why it is only a comment."""
    is_late: bool = False
    """Whether it seems to be filled in only after the row's time."""

    @property
    def type(self) -> str | None:
        return self.options.get("type")

    @property
    def is_media(self) -> bool:
        return self.type in ("image", "audio")

    @property
    def has_classes(self) -> bool:
        return self.type in HEAD_KINDS and HEAD_KINDS[self.type].has_classes


@dataclasses.dataclass
class Draft:
    parts: list[dict[str, Any]]
    """The keys of the source, with absolute paths. Several parts are zipped."""
    remarks: dict[str, str] = dataclasses.field(default_factory=dict)
    """On keys of the source, on `derive`, `where`, `split` and `window`."""
    features: list[Entry] = dataclasses.field(default_factory=list)
    heads: list[Entry] = dataclasses.field(default_factory=list)
    split: dict[str, Any] = dataclasses.field(default_factory=dict)
    window: dict[str, Any] = dataclasses.field(default_factory=dict)
    time: Entry | None = None
    derive: dict[str, str] = dataclasses.field(default_factory=dict)
    where: str = ""
    joins: list[Entry] = dataclasses.field(default_factory=list)
    history: list[Entry] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    """For the terminal."""

    @property
    def used(self) -> list[Entry]:
        return [entry for entry in self.features if not entry.left_out]

    @property
    def row_heads(self) -> list[Entry]:
        """Those with one label for a row, and not for each of its pixels or words."""
        return [head for head in self.heads if "each" not in head.options]

    def state(self, key: str, value: Any, remark: str = "") -> None:
        """Add a key to the source. A remark on it is a warning too."""
        self.parts[0][key] = value
        if remark:
            self.remarks[key] = remark
            self.notes.append(f"source.{key}: {remark}")

    def free_name(self, wanted: str) -> str:
        """For a field or a table that the job adds."""
        taken = {entry.field for entry in [*self.features, *self.heads, *self.joins]} | {*self.derive, SOURCE}
        while wanted in taken:
            wanted += "_"
        return wanted

    def add_history(self, history: Entry, feature: dict[str, Any]) -> None:
        history.field = self.free_name(history.field)
        self.history.append(history)
        self.features.append(Entry(history.field, feature, left_out="see `history`" * bool(history.left_out)))

    def summary(self) -> str:
        left_out = len(self.features) - len(self.used)
        summary = f"{counted(len(self.used), 'feature')} and {counted(len(self.heads), 'head')}"
        if joins := [join for join in self.joins if not join.left_out]:
            summary += f", with {counted(len(joins), 'join')}"
        return summary + f"; comments say why it leaves out {counted(left_out, 'column')}" * bool(left_out)
