"""What every kind of feature does beyond what a head does."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from fullpass_common.errors import JobError, quoted, suggestion
from transforms.column import Column
from transforms.fields import Field
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.options import as_list, refuse
from transforms.statistics.stats import Stats
from transforms.user_code.functions import NameOrCode

WINDOW_MASK = "window_mask"
KEPT_KEY = "keep/"
"""Before the name of a field that is stored as text, and is no input."""
MISSING_FLAGS = "missing/features"
"""The key of one stored vector with all features' flags. Under keys of their own they would double a record."""
AHEAD_FLAGS = "missing/ahead"
"""The same for the steps after a window, of the features that are known ahead."""


class Feature(Column):
    section: ClassVar[str] = "features"
    fills_missing: ClassVar[bool] = False
    """Whether `clean` gives one float a row, and `transform` puts a stand-in where that is not finite."""
    set_in_training: ClassVar[frozenset[str]] = frozenset({"augment"})
    augmentations: ClassVar[tuple[str, ...]] = ()
    element: ClassVar[str | None] = None
    """What a head with `each` has a label for, if one can."""
    element_rank: ClassVar[int] = 1

    known_ahead: bool = False
    augment: Annotated[list[NameOrCode], pydantic.BeforeValidator(as_list)] = []

    _is_history: bool = False
    _is_always_flagged: bool = False
    _is_labelled: bool = False
    _is_reconstructed: bool = False

    @pydantic.model_validator(mode="after")
    def _known_augmentations(self) -> Self:
        for name in (each for each in self.augment if isinstance(each, str) and each not in self.augmentations):
            choices = f"Choose from {', '.join(self.augmentations)}, or name" if self.augmentations else "Name"
            cause = f"{quoted(name)} is not a change of this type.{suggestion(name, self.augmentations)}"
            refuse(f"{cause} {choices} a function of your own as file.py:name.", "augment")
        return self

    @property
    def is_labelled(self) -> bool:
        """Whether a head has a label for each of its elements."""
        return self._is_labelled

    @property
    def is_reconstructed(self) -> bool:
        return self._is_reconstructed

    def be_reconstructed(self) -> Self:
        self._is_reconstructed = True
        return self

    def take_labels(self, head: str) -> None:
        """From the head with this key in the job."""
        self._is_labelled = True

    def needs(self) -> list[Field]:
        first, *others = super().needs()
        return [dataclasses.replace(first, is_labelled=self.is_labelled), *others]

    def shared_steps(self) -> Hashable:
        """Two or more features of a kind that agree in this go to `clean_together` and `transform_together`.

        Each step of the graph costs time to trace, save, load and call, whatever the size of its tensors.
        """
        return self.name

    @classmethod
    def clean_together(cls, features: Sequence[Self], fields: Sequence[list[Tensor]]) -> list[Any]:
        return [feature.clean(own) for feature, own in zip(features, fields, strict=True)]

    @classmethod
    def transform_together(
        cls, features: Sequence[Self], values: Sequence[Any], stats: Sequence[Stats]
    ) -> dict[str, Tensor]:
        """Needed by a kind that has `shared_steps` of its own."""
        raise NotImplementedError

    def elements(self, values: Any) -> Tensor:
        """From what `clean` has given: a tensor whose axes after the batch begin with those of its elements."""
        return values

    def element_mask(self, inputs: dict[str, Tensor]) -> Tensor | None:
        """Where their number varies: 1 for each element that is no padding."""
        return inputs.get(self.mask_key)

    @property
    def is_history(self) -> bool:
        """Whether it is a `list` from `history`, whose order means something."""
        return self._is_history

    @property
    def missing_key(self) -> str:
        return f"{self.name}_missing"

    @property
    def mask_key(self) -> str:
        return f"{self.name}_mask"

    @property
    def input_keys(self) -> list[str]:
        """Those that it may have among a model's inputs."""
        return [self.name, self.missing_key, self.mask_key, *self.ahead_keys]

    @property
    def ahead_key(self) -> str:
        return f"{self.name}_ahead"

    @property
    def ahead_keys(self) -> dict[str, str]:
        """Its inputs for the steps after a window, each with the one that it continues."""
        keys = {self.ahead_key: self.name, f"{self.ahead_key}_missing": self.missing_key}
        return keys if self.known_ahead else {}

    def flag_always(self) -> None:
        """It is a series that is forecast, in which a gap must never pass for the mean."""
        self._is_always_flagged = True

    def is_flagged(self, stats: Stats) -> bool:
        """Whether the model is told where a value was missing, which it can learn only if training has such rows."""
        return self.fills_missing and (stats["missing"] > 0 or self._is_always_flagged)

    def plain(self, cleaned: Any) -> Tensor:
        """That one float a row, of what `clean` has given."""
        return cleaned

    def flags(self, stored: dict[str, Tensor]) -> np.ndarray:
        """Where stored values were missing, as far as `with_flags` tells."""
        return np.asarray(stored.get(self.missing_key, np.zeros(len(stored[self.name]))), bool)

    def picture(self, stored: dict[str, Tensor], row: int, stats: Stats) -> np.ndarray | None:
        """One stored row as something to look at: pixels of 8 bits, or floats to draw in a colour map."""
        return None

    def varies_in_length(self) -> bool:
        """Whether the job says that it is padded per batch."""
        return False

    def model_inputs(self, stored: dict[str, Tensor], stats: Stats) -> dict[str, Tensor]:
        """A batch of stored values as the model takes them, in training and in the export alike."""
        value = stored[self.name]
        if not isinstance(value, tf.RaggedTensor):
            return {self.name: value}
        return dict(zip((self.name, self.mask_key), cleaning.padded(value, stats.get("shape", [])[1:]), strict=True))

    def as_columns(self, inputs: dict[str, Tensor], stats: Stats) -> Tensor:
        """Its float32 values for a stacked matrix, which flattens them."""
        if self.mask_key in inputs:
            raise JobError(f"stack=True cannot take {self.job_key}, whose length varies. Leave it out with inputs=.")
        return inputs[self.name]


def stored_ahead(rows: dict[str, Tensor], known: Sequence[Feature], flagged: Sequence[Feature]) -> dict[str, Tensor]:
    """What is stored of the rows after a window. Of the other features, not even a flag gets through."""
    stored = {feature.ahead_key: rows[feature.name] for feature in known}
    columns = [index for index, feature in enumerate(flagged) if feature.known_ahead]
    return stored | ({AHEAD_FLAGS: tf.gather(rows[MISSING_FLAGS], columns, axis=-1)} if columns else {})


def inputs_ahead(stored: dict[str, Tensor], known: Sequence[Feature], flagged: Sequence[Feature]) -> dict[str, Tensor]:
    inputs = {feature.ahead_key: stored[feature.ahead_key] for feature in known}
    for column, feature in enumerate(each for each in flagged if each.known_ahead):
        inputs[f"{feature.ahead_key}_missing"] = tf.cast(stored[AHEAD_FLAGS][..., column], tf.float32)
    return inputs


def with_flags(stored: dict[str, Tensor], flagged: Sequence[Feature]) -> dict[str, Tensor]:
    """With each of these features' flags under a key of its own."""
    flags = tf.unstack(stored[MISSING_FLAGS], len(flagged), axis=-1) if flagged else []
    return stored | {feature.missing_key: flag for feature, flag in zip(flagged, flags, strict=True)}
