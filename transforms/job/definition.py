"""The job: a source, the features and heads made from it, and how to split, store and train."""

import collections
import functools
import operator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic_core import ErrorDetails

from fullpass_common.errors import JobKeyError, KeyPath, quoted, suggestion
from transforms.column import Column
from transforms.features import FEATURE_KINDS, Feature
from transforms.features.base import MISSING_FLAGS, WINDOW_MASK
from transforms.features.image import ImageFeature
from transforms.fields import Field
from transforms.heads import HEAD_KINDS, Head
from transforms.job.search_space import Tune
from transforms.job.sections import Model, Output, PathsBySplit, Source, Split, Train, Window
from transforms.options import Name, Options, refuse
from transforms.user_code.functions import UserCode


def _one_of(kinds: dict[str, Any]) -> Any:
    """The type of a column that is one of these kinds, written in full or as the kind's name alone."""

    def in_full(given: Any) -> Any:
        if isinstance(given, Column):
            return given.model_copy()
        options = given if isinstance(given, dict) else {"type": given}
        if options.get("type") is None:
            refuse(f"its type is not given. Choose from: {', '.join(kinds)}.")
        if not isinstance(kind := options["type"], str) or kind not in kinds:
            hint = suggestion(str(kind), kinds)
            refuse(f"{quoted(kind)} is not a type.{hint} Choose from: {', '.join(kinds)}.", "type")
        return options

    tagged = [Annotated[kind, pydantic.Tag(f"({name})")] for name, kind in kinds.items()]
    tag = pydantic.Discriminator(lambda given: f"({given['type'] if isinstance(given, dict) else given.type})")
    return Annotated[functools.reduce(operator.or_, tagged), tag, pydantic.BeforeValidator(in_full)]


if TYPE_CHECKING:
    AnyFeature = Feature
    AnyHead = Head
else:
    AnyFeature = _one_of(FEATURE_KINDS)
    AnyHead = _one_of(HEAD_KINDS)


class Job(Options):
    """A checked job. `Job(**mapping)` takes what a job file holds; relative paths start at the current folder."""

    version: Annotated[Literal[1], pydantic.BeforeValidator(lambda given: 1 if given == "1" else given)]
    source: Source = pydantic.Field(default_factory=lambda: Source(format="beam"))
    features: Annotated[dict[Name, AnyFeature], pydantic.Field(min_length=1)]
    heads: dict[Name, AnyHead] = {}
    preprocess: UserCode | None = None
    window: Window | None = None
    split: Split = pydantic.Field(default_factory=Split)
    output: Output = pydantic.Field(default_factory=Output)
    model: Model = pydantic.Field(default_factory=Model)
    train: Train = pydantic.Field(default_factory=Train)
    tune: Tune = pydantic.Field(default_factory=Tune)

    def __init__(self, /, **mapping: Any) -> None:
        given = {key: value for key, value in mapping.items() if value is not None or key not in Job.model_fields}
        try:
            super().__init__(**{"version": 1} | given)
        except pydantic.ValidationError as error:
            raise JobKeyError([_explain(fault) for fault in error.errors()]) from None

    @pydantic.field_validator("source", mode="before")
    @classmethod
    def _zip_a_list(cls, given: Any) -> Any:
        """A list of sources is one source: its parts, and what they say of types and rejected rows."""
        if not isinstance(given, list) or not given or not all(isinstance(part, dict) for part in given):
            return given
        if len(given) == 1:
            return given[0]
        types = [part["types"] for part in given if isinstance(part.get("types"), dict)]
        whole = {"zipped": given, "path": given[0].get("path"), "types": dict(collections.ChainMap(*types))}
        return whole | {key: value for part in given for key, value in part.items() if key == "max_rejected"}

    @pydantic.model_validator(mode="after")
    def _fit_together(self) -> Self:
        for name, column in [*self.features.items(), *self.heads.items()]:
            said = self.source.missing_in(column.from_ or [name])
            if said[1:]:
                cause = "the zipped sources differ in `missing`, and its fields are not listed under just one of them"
                refuse(f"{cause}. Name them in that one's `fields`, or give all the same.", column.section, name)
            column.bind(name, said[0])
        self._check_names()
        self._check_leaks()
        self._check_shares()
        self._check_window()
        self._check_encoders()
        self.needed_fields()
        return self

    @property
    def columns(self) -> list[Column]:
        return [*self.features.values(), *self.heads.values()]

    @property
    def pretrained_images(self) -> list[ImageFeature]:
        """The features that name an `encoder`."""
        return [feature for feature in self.features.values() if isinstance(feature, ImageFeature) and feature.encoder]

    def require_source(self) -> None:
        if self.source.is_beam and not self.source.read:
            cure = "Add `source` with a `path`, or with `format: beam` a `read`"
            raise JobKeyError([(("source",), f"the job does not say where its rows are. {cure}.")])

    def for_workers(self) -> "Job":
        """Without its data and its lists of paths, which could be too large for a pipeline's graph."""
        return self.model_copy(update={"source": self.source.without_lists().model_copy(update={"data": None})})

    def needed_fields(self) -> dict[str, Field]:
        """The fields that features and heads are made from."""
        fields: dict[str, Field] = {}
        for column in self.columns:
            for field in column.needs():
                earlier = fields.get(field.name)
                try:
                    fields[field.name] = earlier.shared_with(field) if earlier else field
                except ValueError as clash:
                    users = f"this and {fields[field.name].used_by[0]} use the field {quoted(field.name)} {clash}"
                    refuse(f"{users}. Give the column a second name in source.fields.", column.section, column.name)
        typed = {name: Field(name, form, (f"source.types.{name}",)) for name, form in self.source.types.items()}
        return typed | fields

    @property
    def order_by(self) -> str | None:
        """The field by which the rows are split in time, if any."""
        return self.split.order_by or (self.window.order_by if self.window and not self.split.by else None)

    def answers(self) -> dict[str, Head]:
        """The heads whose fields no feature may depend on."""
        return {name: head for name, head in self.heads.items() if not (head.reconstruct or head.ahead)}

    def answer_fields(self) -> dict[str, str]:
        """Their fields, each with its head's `job_key`."""
        return {name: head.job_key for head in self.answers().values() for name in head.sources}

    def shares(self) -> dict[str, float]:
        """How the rows of the training files are divided."""
        if stated := self.split.stated_shares():
            return {split: share for split, share in stated.items() if share}
        if not isinstance(self.source.path, PathsBySplit):
            return {"train": 0.8, "validation": 0.1, "test": 0.1}
        return {"train": 1.0} if self.source.path.validation else {"train": 0.9, "validation": 0.1}

    def _check_names(self) -> None:
        if MISSING_FLAGS in self.features:
            refuse("this name is kept for the flags of missing values. Rename it.", "features", MISSING_FLAGS)
        for feature in self.features.values():
            for key in {feature.missing_key, feature.mask_key} & self.features.keys():
                cure = f"Rename it, with `from: {key}`."
                refuse(f"this name is kept for a flag of the feature {quoted(feature.name)}. {cure}", "features", key)
        for head in self.heads.values():
            for key in {head.label_key, head.status_key} & self.features.keys():
                refuse(f"this name is kept for the head {quoted(head.name)}. Rename it.", "features", key)
            for key in set(head.output_names()[1:]) & self.heads.keys():
                cure = f"Rename it, with `from: {key}`."
                refuse(f"this name is kept for an output of the head {quoted(head.name)}. {cure}", "heads", key)

    def _check_leaks(self) -> None:
        def source_columns(column: Column) -> set[str]:
            return {self.source.fields.get(name, name) for name in column.sources}

        for head in self.answers().values():
            for feature in self.features.values():
                for source_column in source_columns(head) & source_columns(feature):
                    cause = f"it is made from {quoted(source_column)}, which is the label of {head.job_key}"
                    cure = "Remove the feature, or say `reconstruct: true` on the head."
                    refuse(f"{cause}, so the model would be given the answer. {cure}", "features", feature.name)

    def _check_window(self) -> None:
        if self.window is None:
            for head in self.heads.values():
                if not head.is_per_step:
                    refuse("`at` and `ahead` place a label in a window. Add a `window`.", "heads", head.name)
            return
        if self.source.is_beam and not self.window.order_by:
            refuse("the rows of a Beam source come in no order. Name a field in `order_by`.", "window")
        for name, feature in self.features.items():
            if feature.varies_in_length():
                refuse(
                    "its length varies, which a window's steps cannot. Fix its length or remove it.", "features", name
                )
            if name in (WINDOW_MASK, "window"):
                refuse(f"this name is kept for windows. Rename it, with `from: {name}`.", "features", name)

    def _check_encoders(self) -> None:
        if self.model.build and (images := self.pretrained_images):
            cause = "this is part of the default model, which model.build replaces"
            refuse(
                f"{cause}. Remove it, and load the encoder in your own function.", "features", images[0].name, "encoder"
            )

    def _check_shares(self) -> None:
        for split in self.shares().keys() & self.source.paths_by_split().keys() - {"train"}:
            refuse(f"source.path already gives the {split} files. Remove them or this share.", "split", split)


def _explain(fault: ErrorDetails) -> tuple[KeyPath, str]:
    """One of pydantic's findings in the words of a job file."""
    tags = {f"({name})" for name in [*FEATURE_KINDS, *HEAD_KINDS, "files", "splits", "range", "choices"]} | {"[key]"}
    path = tuple(step for step in fault["loc"] if step not in tags)
    path = path[:1] + path[2:] if path[:2] == ("source", "zipped") else path
    if fault["type"] == "refused":
        return path + fault["ctx"]["keys"], fault["ctx"]["message"]
    if fault["type"] == "missing":
        return path, "this key is required. Add it."
    if fault["type"] in ("model_type", "dict_type"):
        return path, f"{quoted(fault['input'])} should be keys with values, such as {{key: value}}."
    if fault["type"] in ("too_short", "string_too_short"):
        return path, "this is empty. Fill it in."
    return path, f"{quoted(fault['input'])} {fault['msg'].removeprefix('Input ').split(', unable')[0]}."
