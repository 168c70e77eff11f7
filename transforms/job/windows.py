"""The job's `window`, and what it asks of the features and the heads."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import PositiveInt

from fullpass_common.errors import quoted
from transforms.features.base import WINDOW_MASK, Feature
from transforms.heads.base import Head
from transforms.job.every import ANY, Every
from transforms.job.lineage import Lineage
from transforms.options import Name, Options, as_spelled, refuse


def _step(given: Any) -> str:
    try:
        return str(Every.of(str(as_spelled(given))))
    except ValueError:
        cure = "Give a number with s, m, h, d, w, mo or y, such as 1h; a number alone; or any"
        refuse(f"{quoted(given)} is not a step. {cure}.")


class Window(Options):
    length: PositiveInt
    stride: PositiveInt | None = None
    by: Name | None = None
    order_by: Name | None = None
    every: Annotated[str, pydantic.BeforeValidator(_step, json_schema_input_type=str | float)] | None = None
    remainder: Literal["drop", "pad"] = "drop"

    @pydantic.model_validator(mode="after")
    def _steps_of_something(self) -> Self:
        if self.every not in (None, ANY) and not self.order_by:
            refuse("this is a step of `order_by`. Name that field too.", "every")
        return self

    @property
    def placing_fields(self) -> list[str]:
        """Those that say which sequence a row is in, and where in it."""
        return [name for name in (self.by, self.order_by) if name]


def check_window(window: Window | None, features: Mapping[str, Feature], heads: Collection[Head]) -> None:
    if window is None:
        for head in (head for head in heads if not head.is_per_step):
            refuse("`at`, `ahead` and `horizon` place a label in a window. Add a `window`.", "heads", head.name)
    for head in heads if window else ():
        for key in ["each"] * bool(head.each) + ["shape"] * getattr(head, "is_array", False):
            refuse("a label in a window has the axis of its steps, and no more. Remove this.", "heads", head.name, key)
    for name, feature in features.items() if window else ():
        if feature.varies_in_length():
            refuse("its length varies, which a window's steps cannot. Fix its length or remove it.", "features", name)
        if name in (WINDOW_MASK, "window"):
            refuse(f"this name is kept for windows. Rename it, with `from: {name}`.", "features", name)


def check_known_ahead(
    features: Collection[Feature], heads: Collection[Head], lineage: Lineage, renamed: Mapping[str, str]
) -> None:
    """`renamed` is the source's `fields`."""

    def columns(fields: Collection[str]) -> set[str]:
        return {renamed.get(name, name) for name in fields}

    known = [feature for feature in features if feature.known_ahead]
    together = columns(lineage.behind(name for feature in known for name in feature.fields))
    for feature in known:
        keys, behind = ("features", feature.name, "known_ahead"), lineage.behind(feature.fields)
        if not (heads and all(head.looks_ahead for head in heads)):
            refuse("this is for jobs in which every head has `horizon` or `ahead`. Add that, or remove it.", *keys)
        for name in behind & lineage.history.keys():
            refuse(f"the history {quoted(name)} of a later step has events that are yet to come. Remove this.", *keys)
        for head in heads:
            parts = [columns(lineage.ingredients([label])) for label in head.sources]
            gives_all_parts = any(own <= together and own & columns(behind) for own in parts)
            if columns(head.sources) & columns(behind) or gives_all_parts:
                refuse(f"this would give the model the label of {head.job_key}. Remove it.", *keys)
