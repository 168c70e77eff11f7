"""What features and heads have in common: each makes stored values out of fields, by statistics."""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pydantic

from fullpass_common.errors import DataError, quoted
from transforms.fields import Field, Form
from transforms.lazy import Tensor
from transforms.ops import cleaning
from transforms.ops.spelling import as_number, is_word
from transforms.options import Names, Options, Text, refuse
from transforms.statistics.measures import Axis, Measures
from transforms.statistics.stats import Stats

UNSEEN = "(unseen)"


class Column(Options, abc.ABC):
    """A feature or a head.

    A value passes through `clean`, and then through `observe`, `summarize` and `finalize` in the pass that
    analyzes, or through `transform` once the statistics are known.
    """

    section: ClassVar[str]
    takes_several_fields: ClassVar[bool] = False
    set_in_training: ClassVar[frozenset[str]] = frozenset()
    """The options that leave the stored values as they are."""

    type: str
    from_: Names | None = pydantic.Field(None, alias="from")
    replace: dict[Text, Text | None] = {}
    default: Text | None = None

    _name: str = ""
    _source_missing: tuple[str, ...] = ()
    _helpers_missing: dict[str, list[str]] = {}

    def take_lists(self, name: str) -> None:
        """Its field is a `list` from `history`."""
        refuse(f"its field is a list, which a {self.type} cannot take. Use a category or a tensor.", self.section, name)

    def bind(self, name: str, source_missing: list[str], helpers_missing: dict[str, list[str]]) -> None:
        """Give the column its name and the source's `missing`, and check what depends on them."""
        self._name, self._source_missing, self._helpers_missing = name, tuple(source_missing), helpers_missing
        if len(self.from_ or ()) > 1 and not self.takes_several_fields:
            refuse(f"a {self.type} is made from one field. Name one.", self.section, name, "from")
        if self.form() in ("image", "audio") and (self.replace or self.default):
            refuse(f"`replace` and `default` mean nothing for an {self.type}. Remove them.", self.section, name)
        if self.form() in ("number", "tensor"):
            for key, values in (("replace", self.replace.values()), ("default", [self.default])):
                for value in values:
                    if value is not None and as_number(value) is None:
                        refuse(f"{quoted(value)} is not a number, and this needs one.", self.section, name, key)

    @property
    def name(self) -> str:
        return self._name

    @property
    def job_key(self) -> str:
        """Where the job file has it."""
        return f"{self.section}.{self.name}"

    @property
    def sources(self) -> list[str]:
        return self.from_ or [self.name]

    @property
    def helpers(self) -> list[str]:
        """The fields that say how its values are scaled or weighted."""
        return []

    @property
    def fields(self) -> list[str]:
        return [*self.sources, *self.helpers]

    @property
    def cleaned_fields(self) -> list[str]:
        """Those that `clean` is given."""
        return self.sources

    @property
    def takes_tokens(self) -> bool:
        """Whether `clean` takes each field as `Tokens` too, so that equal texts need not be handed to it one by one."""
        return False

    @property
    def keys_by_text(self) -> list[str]:
        """All of its stored keys, if each has one number for a row, which follows from that row's one text alone."""
        return []

    def helper_rules(self, option: str) -> cleaning.Rules:
        """For the field that this option names, to which the column's own `replace` and `default` do not apply."""
        missing = self._helpers_missing[getattr(self, option)]
        return cleaning.Rules(f"{self.job_key}.{option}", {}, tuple(missing), None)

    def helper_field(self, option: str, form: Form, **settings: Any) -> Field:
        missing, is_input = self.helper_rules(option).missing, self.section == "features"
        words = dict.fromkeys(filter(is_word, missing), "") if form == "number" else {}
        markers = tuple(float(text) for text in missing if not is_word(text))
        named: dict[str, Any] = {"markers": markers, "rewritten": frozenset(missing if form == "text" else ())}
        return Field(
            getattr(self, option), form, (f"{self.job_key}.{option}",), is_input, words=words, **named, **settings
        )

    def stored_options(self) -> dict[str, Any]:
        """The options that shape its stored values."""
        return {key: value for key, value in self if key not in self.set_in_training}

    def rules(self) -> cleaning.Rules:
        replace = {old: new or "" for old, new in self.replace.items()}
        return cleaning.Rules(self.job_key, replace, self._source_missing, self.default)

    def needs(self) -> list[Field]:
        """The fields that it is made from."""
        rules = self.rules()
        words = dict.fromkeys(rules.missing, "") | rules.replace
        markers = tuple(float(old) for old in words if not is_word(old))
        named: dict[str, Any] = {"markers": markers, "rewritten": frozenset(words if self.form() == "text" else ())}
        if self.form() in ("number", "tensor"):
            words = {old: new for old, new in words.items() if is_word(old)}
        elif self.form() != "time":
            words = {}
        is_input = self.section == "features"
        # A file cannot do without a column whose gaps are filled in, or its labels would be made up.
        fills_gaps = self.default is not None or rules.replace.get("")
        users = (self.job_key, f"{self.job_key}.default") if fills_gaps else (self.job_key,)
        return [
            Field(name, self.form(), users, is_input, words=words, **named, **self.field_options())
            for name in self.sources
        ]

    def field_options(self) -> dict[str, Any]:
        return {}

    def adapt_to(self, fields: dict[str, Field]) -> Self:
        """Itself, with any option that was left to the data filled in from the source's fields."""
        return self

    def unusable(self, cause: str, cure: str) -> DataError:
        return DataError(f"{self.job_key}: {cause}. {cure}.")

    def require_values(self, count: int) -> None:
        if not count:
            fields = " and ".join(map(quoted, self.sources))
            cure = "Check the column and what `missing` and `replace` say, or remove it from the job"
            raise self.unusable(f"{fields} has no value in any training row", cure)

    @abc.abstractmethod
    def form(self) -> Form:
        """The form in which it takes its fields."""

    @abc.abstractmethod
    def clean(self, fields: list[Tensor]) -> Any:
        """Its values after `replace`, `missing` and `default`."""

    @abc.abstractmethod
    def observe(self, values: Any) -> list[Tensor]:
        """The tensors that `summarize` gets for each batch of training rows."""

    @abc.abstractmethod
    def summarize(self, *observed: Any) -> Any:
        """A summary of one batch, which `summaries.merge` can join with the others."""

    @abc.abstractmethod
    def finalize(self, summary: Any) -> Stats:
        """The statistics, from the summary of all training rows. Warnings go under `notes`."""

    @abc.abstractmethod
    def transform(self, values: Any, stats: Stats) -> dict[str, Tensor]:
        """What is stored, by key."""

    @abc.abstractmethod
    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        """What reports count and `drift` compares, for a batch of stored rows and whichever fields are at hand."""

    def value_axis(self, stats: Stats) -> Axis | None:
        """Where the values of its measures are counted, if it has any."""
        return None

    def id_names(self, stats: Stats, vocabulary: Sequence[str]) -> Sequence[str]:
        """What the ids of its measures stand for."""
        return stats.get("classes", vocabulary)

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        """A row that is not missing, as JSON for a person to read."""
        if measures.ids is not None:
            items = [names[index] if index >= 0 else UNSEEN for index in measures.ids_of(row)]
            return items if getattr(self, "separator", None) else items[0]
        assert measures.values is not None
        # What was stored as a float32 has about six digits, counted from the column's spread.
        noise = float(np.max(stats["std"])) * 1e-6
        value = float(measures.values[row])
        value = round(value, -math.ceil(math.log10(max(noise, abs(value) * 1e-12)))) + 0 if noise else value
        return {"shape": stats["shape"], "mean": value} if stats.get("shape") else value
