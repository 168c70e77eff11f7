"""The job: a source, the features and heads made from it, and how to split, store and train."""

import collections
import dataclasses
import functools
import itertools
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pydantic
from pydantic_core import ErrorDetails

from fullpass_common.errors import JobKeyError, KeyPath, quoted, suggestion
from transforms.column import Column
from transforms.features.base import AHEAD_FLAGS, KEPT_KEY, MISSING_FLAGS, Feature
from transforms.features.image import ImageFeature
from transforms.features.registry import FEATURE_KINDS
from transforms.features.text import TextFeature
from transforms.fields import Field
from transforms.heads.base import Head
from transforms.heads.registry import HEAD_KINDS
from transforms.job.every import ANY, Every
from transforms.job.leaks import refuse_leaks
from transforms.job.lineage import Lineage, tables_of
from transforms.job.masks import refuse_joined_masks
from transforms.job.search_space import Tune
from transforms.job.sections import Model, Output, PathsBySplit, Source, Train
from transforms.job.split import Split
from transforms.job.tables import History, Join, Sql
from transforms.job.windows import Window, check_known_ahead, check_window
from transforms.ops.calendar import PER_SECOND
from transforms.options import Name, Options, as_list, refuse
from transforms.sql.expression import parse
from transforms.statistics.stats import Stats
from transforms.user_code.functions import UserCode

VALIDATION_SHARE = 0.1
"""Of the training rows, where others are given for the test and none for validation."""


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
    time: Name | None = None
    where: Sql | None = None
    derive: dict[Name, Sql] = {}
    join: dict[Name, Join] = {}
    history: dict[Name, History] = {}
    features: Annotated[dict[Name, AnyFeature], pydantic.Field(min_length=1)]
    heads: dict[Name, AnyHead] = {}
    keep: Annotated[list[Name], pydantic.BeforeValidator(as_list)] = []
    preprocess: UserCode | None = None
    window: Window | None = None
    split: Split = pydantic.Field(default_factory=Split)
    output: Output = pydantic.Field(default_factory=Output)
    model: Model = pydantic.Field(default_factory=Model)
    train: Train = pydantic.Field(default_factory=Train)
    tune: Tune = pydantic.Field(default_factory=Tune)

    _tables_of_history: dict[str, str] = {}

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
        own_files = self.source.all_paths(), self.source.fields
        for history in self.history.values():
            if history.source and (history.source.all_paths() or None, history.source.fields) == own_files:
                history.source = None  # so that a row is known among its own events
        self._tables_of_history = tables_of(self.history)
        (lineage := self.lineage).check()
        for name, column in [*self.features.items(), *self.heads.items()]:
            said = self.missing_in(fields := column.from_ or [name])
            if said[1:]:
                cause = "the zipped sources differ in `missing`, and its fields are not listed under just one of them"
                refuse(f"{cause}. Name them in that one's `fields`, or give all the same.", column.section, name)
            if any(self.history[field].list for field in fields if field in self.history):
                column.take_lists(name)
            column.bind(name, said[0], {field: self.missing_in([field])[0] for field in column.helpers})
        forecast = {field for head in self.heads.values() if head.horizon for field in head.sources}
        for feature in (each for each in self.features.values() if forecast.intersection(each.sources)):
            feature.flag_always()
        for head in self.heads.values():
            head.bind_features(self.features)
            refuse_joined_masks(head, lineage)
        self._check_names()
        refuse_leaks(self.features.values(), self.answers().values(), lineage, self.source.fields)
        self._check_split()
        self._check_window()
        self._check_encoders()
        self.needed_fields()
        return self

    @property
    def columns(self) -> list[Column]:
        return [*self.features.values(), *self.heads.values()]

    @property
    def lineage(self) -> Lineage:
        derive = {name: parse(text) for name, text in self.derive.items()}
        return Lineage(derive, self.join, self.history, self.time, self._tables_of_history)

    @property
    def tables(self) -> dict[str, Source]:
        """Beside the source, by the name of a join or a history."""
        return dict(self.join) | {name: history.source for name, history in self.history.items() if history.source}

    @property
    def computes(self) -> bool:
        """Whether there is more to reading its rows than parsing them."""
        return bool(self.where or self.derive or self.join or self.history)

    def paths(self) -> list[tuple[str, str]]:
        """All that it reads, each after its key."""
        tables = {self.lineage.job_key(name): table for name, table in self.tables.items()}
        sources = {"source.path": self.source} | tables
        return [(key, path) for key, source in sources.items() for path in source.all_paths()]

    def missing_in(self, fields: list[str]) -> list[list[str]]:
        """Each different `missing` that these fields may have. A derived field and a history have none."""
        lineage = self.lineage
        if own := list(itertools.filterfalse(lineage.is_computed, fields)):
            return self.source.missing_in(own)
        join = self.join.get(lineage.lookup_of(fields[0]) or "")
        return [join.missing if join else []]

    @property
    def pretrained_images(self) -> list[ImageFeature]:
        return [feature for feature in self.features.values() if isinstance(feature, ImageFeature) and feature.encoder]

    @property
    def pretrained_texts(self) -> list[TextFeature]:
        return [feature for feature in self.features.values() if isinstance(feature, TextFeature) and feature.encoder]

    @property
    def pretrained(self) -> list[ImageFeature | TextFeature]:
        """The features whose `encoder` is part of the model. A model of the user's only gets a text's ids from it."""
        return [] if self.model.build else [*self.pretrained_images, *self.pretrained_texts]

    def flagged(self, stats: Mapping[str, Stats]) -> list[Feature]:
        """The features with a flag for missing values, in the order of their flags. `stats` is by `job_key`."""
        return [feature for feature in self.features.values() if feature.is_flagged(stats[feature.job_key])]

    def feature_along(self, output: str) -> Feature | None:
        """For an output whose length varies: its head's feature, or else the first one whose length does."""
        varying = (each for each in self.features.values() if each.varies_in_length())
        return self.heads[output].feature if output in self.heads else next(varying, None)

    def require_source(self) -> None:
        if self.source.is_beam and not self.source.read:
            cure = "Add `source` with a `path`, or with `format: beam` a `read`"
            raise JobKeyError([(("source",), f"the job does not say where its rows are. {cure}.")])

    def for_workers(self) -> "Job":
        """Without its data and its lists of paths, which could be too large for a pipeline's graph."""

        def light(source: Any) -> Any:
            return source and source.without_lists().model_copy(update={"data": None})

        joins = {name: light(join) for name, join in self.join.items()}
        history = {name: own.model_copy(update={"source": light(own.source)}) for name, own in self.history.items()}
        return self.model_copy(update={"source": light(self.source), "join": joins, "history": history})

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
        if self.computes and not self.preprocess:
            for name in self.lineage.named().union(parse(self.where).names if self.where else ()):
                typed.pop(name, None)
        # What is derived has no currency sign, and its times may have a zone.
        made = {name for name in typed | fields if name in self.derive or name in self.history}
        return {
            name: dataclasses.replace(field, sign="", is_local=False) if name in made else field
            for name, field in (typed | fields).items()
        }

    @property
    def order_by(self) -> str | None:
        """The field by which the rows are split in time, if any."""
        if self.split.is_random or self.split.from_:
            return None
        return self.split.order_by or self.time or (self.window.order_by if self.window else None)

    @property
    def has_dependent_rows(self) -> bool:
        """Whether they come in groups or in time, so that a model may err on many of them at once."""
        return bool(self.split.by or self.window or self.order_by)

    @property
    def reach(self) -> int:
        """How many steps after a window its last label lies."""
        return max((head.offsets[-1] for head in self.heads.values() if head.looks_ahead), default=0)

    @property
    def has_horizon(self) -> bool:
        return any(head.horizon for head in self.heads.values())

    @property
    def known_ahead(self) -> list[Feature]:
        return [feature for feature in self.features.values() if feature.known_ahead]

    @property
    def splits_by_labels(self) -> bool:
        """Whether a window is in the split of its labels. Its inputs may then lie in an earlier one."""
        if not (self.window and self.heads) or self.split.is_random or self.split.from_:
            return False
        return self.order_by in (None, self.window.order_by) and all(head.looks_ahead for head in self.heads.values())

    def every(self, text: str | None = None) -> Every:
        """This step or the stated one, for the values that order the rows."""
        if not (self.window and self.window.order_by):
            return Every()
        unit = getattr(self.needed_fields().get(self.window.order_by), "time_unit", None)
        return Every.of(text or self.window.every or ANY, PER_SECOND[unit or "s"])

    def with_every(self, every: Every) -> "Job":
        """Unless it states a step itself."""
        window = self.window and self.window.model_copy(update={"every": self.window.every or str(every)})
        return self.model_copy(update={"window": window})

    def answers(self) -> dict[str, Head]:
        """The heads whose fields no feature may depend on."""
        return {name: head for name, head in self.heads.items() if not (head.reconstruct or head.looks_ahead)}

    def answer_fields(self, heads: dict[str, Head] | None = None) -> dict[str, str]:
        """The fields of those heads or of these, and any that one is derived from alone; with their `job_key`s."""
        labels = {name: head.job_key for head in (heads or self.answers()).values() for name in head.sources}
        paths = {name for head in self.heads.values() if head.unit == "pixel" for name in head.sources}
        parts = {name: self.lineage.ingredients([name]) for name in labels.keys() & self.derive.keys() - paths}
        return {part: labels[name] for name, own in parts.items() if len(own) == 1 for part in own} | labels

    def shares(self) -> dict[str, float]:
        """How the rows of the training files are divided, unless borders or a column say so."""
        if self.split.borders() or self.split.from_:
            return {}
        if self.split.fold:
            parts = self.split.fold_shares()
            return {split: sum(each for own, each in parts if own == split) for split, share in parts if share}
        if stated := self.split.stated_shares():
            return {split: share for split, share in stated.items() if share}
        if not isinstance(self.source.path, PathsBySplit):
            return {"train": 0.8, "validation": 0.1, "test": 0.1}
        return (
            {"train": 1.0}
            if self.source.path.validation
            else {"train": 1 - VALIDATION_SHARE, "validation": VALIDATION_SHARE}
        )

    def _check_names(self) -> None:
        for key in {MISSING_FLAGS, AHEAD_FLAGS} & self.features.keys():
            refuse("this name is kept for the flags of missing values. Rename it.", "features", key)
        for key in {KEPT_KEY + name for name in self.keep} & self.features.keys():
            refuse("this name is kept for a field of `keep`. Rename it.", "features", key)
        for feature in self.features.values():
            for key in {*feature.input_keys[1:]} & self.features.keys():
                cure = f"Rename it, with `from: {key}`."
                refuse(f"this name is kept for an input of the feature {quoted(feature.name)}. {cure}", "features", key)
        for head in self.heads.values():
            for key in {*head.stored_keys, *head.other_keys} & self.features.keys():
                refuse(f"this name is kept for the head {quoted(head.name)}. Rename it.", "features", key)
            for key in set(head.output_names()[1:]) & self.heads.keys():
                cure = f"Rename it, with `from: {key}`."
                refuse(f"this name is kept for an output of the head {quoted(head.name)}. {cure}", "heads", key)

    def _check_window(self) -> None:
        check_window(self.window, self.features, self.heads.values())
        check_known_ahead(self.features.values(), self.heads.values(), self.lineage, self.source.fields)
        if self.window and self.source.is_beam and not self.window.order_by:
            refuse("the rows of a Beam source come in no order. Name a field in `order_by`.", "window")

    def _check_encoders(self) -> None:
        if self.model.build and (images := self.pretrained_images):
            cause = "this is part of the default model, which model.build replaces"
            refuse(
                f"{cause}. Remove it, and load the encoder in your own function.", "features", images[0].name, "encoder"
            )

    def _check_split(self) -> None:
        given, split = self.source.paths_by_split().keys() - {"train"}, self.split
        for name in self.shares().keys() & given:
            key = "fold" if split.fold and name == "validation" else name
            refuse(f"source.path already gives the {name} files. Remove them or this share.", "split", key)
        for name in split.borders():
            if name in given:
                refuse(f"source.path already gives the {name} files. Remove them or this.", "split", f"{name}_from")
            if not self.order_by:
                refuse("this is a border in time. Add `time: FIELD`, or `order_by` here.", "split", f"{name}_from")
        if (head := self.heads.get(split.stratify or "")) and not head.has_classes:
            refuse("a regression has no classes. Name a field that has, or derive a few ranges.", "split", "stratify")
        if head and head.each:
            refuse(f"a row has a class for each {head.unit}. Name a field that has one value.", "split", "stratify")
        if split.from_ and given:
            refuse("source.path already gives files by split. Remove one of the two.", "split", "from")
        if self.window and split.is_random and not split.by:
            cause = "windows overlap, so a random split would put the same rows into two splits"
            refuse(f"{cause}. Name a group in `by`, or split by time.", "split")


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
