"""A category: one value, a cross of several fields, or a list in a cell."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic
from pydantic import PositiveInt

from transforms.features.base import Feature
from transforms.fields import Form
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import Tokens
from transforms.ops.tables import packed_table
from transforms.options import Name, VocabularySize, refuse
from transforms.statistics.counting import Counts
from transforms.statistics.look_alikes import look_alike_notes
from transforms.statistics.measures import Measures, flat_lists
from transforms.statistics.stats import Stats

DEFAULT_MAX_SIZE = 1_000_000
LIST_SEPARATOR = "\x1f"
"""Between the items of a `list` from `history`, unless the feature states another."""
_CROSS = "\x1f"  # the unit separator, so that ("a b", "c") and ("a", "b c") differ


class CategoryFeature(Feature):
    """Ids count from 0 through the vocabulary. Then comes the id of a missing value, and then those of the rest."""

    takes_several_fields: ClassVar[bool] = True

    type: Literal["category"]
    max_size: VocabularySize | None = None
    min_count: PositiveInt | None = None
    hash_buckets: VocabularySize | None = None
    separator: Name | None = None

    @pydantic.model_validator(mode="after")
    def _cross_or_list(self) -> Self:
        if self.separator and len(self.from_ or ()) > 1:
            refuse("lists cannot be crossed. Remove `separator`, or name one field in `from`.", "separator")
        return self

    def take_lists(self, name: str) -> None:
        if len(self.from_ or ()) > 1:
            refuse("lists cannot be crossed. Name one field.", self.section, name, "from")
        self.separator, self._is_history = self.separator or LIST_SEPARATOR, True

    def form(self) -> Form:
        return "text"

    def field_options(self) -> dict[str, Any]:
        return {"separator": self.separator}

    def varies_in_length(self) -> bool:
        return bool(self.separator)

    @property
    def takes_tokens(self) -> bool:
        return True

    @property
    def keys_by_text(self) -> list[str]:
        return [] if self.separator or len(self.sources) > 1 else [self.name]

    def shared_steps(self) -> Hashable:
        is_plain = self.keys_by_text and not self.hash_buckets
        return tuple(self.rules().rewrites().items()) if is_plain else self.name

    @classmethod
    def clean_together(cls, features: Sequence[Self], fields: Sequence[list[Tensor]]) -> list[Tokens]:
        pairs = zip(features, fields, strict=True)
        given = [Tokens.of(cleaning.one_per_row(field, feature.job_key)) for feature, (field,) in pairs]
        texts, sizes = cleaning.end_to_end(given)
        cleaned = tf.split(features[0].clean([Tokens(texts, None)]).distinct, sizes, num=len(given))
        return [Tokens(distinct, own.index) for distinct, own in zip(cleaned, given, strict=True)]

    def clean(self, fields: list[Tensor]) -> Tokens:
        cleaned = [cleaning.text(field, self.rules()) for field in fields]
        parts = [Tokens(cleaning.truths_in_lower_case(part.distinct), part.index) for part in cleaned]
        if len(parts) == 1:
            return parts[0]
        crossed = Tokens.of(tf.strings.join([part.spread(part.distinct) for part in parts], _CROSS))
        all_missing = tf.equal(crossed.distinct, _CROSS * (len(parts) - 1))
        return Tokens(tf.where(all_missing, "", crossed.distinct), crossed.index)

    def observe(self, values: Tokens) -> list[Tensor]:
        if not self.separator:
            return [values.distinct, values.counts()]
        items = self._items(values, self.separator)
        return [items.values, tf.gather(values.counts(), items.value_rowids())]

    def summarize(self, *observed: np.ndarray) -> Counts:
        return Counts.of(*observed)

    def finalize(self, summary: Counts) -> Stats:
        only_hashed = self.hash_buckets and not (self.max_size or self.min_count)
        ranking = summary.ranked(0 if only_hashed else self.max_size or DEFAULT_MAX_SIZE, self.min_count or 1)
        self.require_values(ranking.present)
        kept = len(ranking.counts)
        notes = look_alike_notes(ranking.counts)
        if not self.max_size and kept == DEFAULT_MAX_SIZE < ranking.distinct:
            notes.append(f"only the {kept:,} most frequent of {ranking.distinct:,} values have ids; see `max_size`")
        if not kept and not self.hash_buckets:
            notes.append(f"no value occurs {self.min_count} times, so all share one id; lower `min_count`")
        return {
            "distinct": ranking.distinct,
            "missing": ranking.missing,
            "size": kept + 1 + (self.hash_buckets or 1),
            "missing_id": kept,
            "unseen_id": kept + 1,
            "vocabulary": ranking.counts,
            "notes": notes,
        }

    def transform(self, values: Tokens, stats: Stats) -> dict[str, Tensor]:
        if not self.separator:
            return {self.name: values.spread(self._ids(values.distinct, stats))}
        items = self._items(values, self.separator)
        return {self.name: values.spread(items.with_values(self._ids(items.values, stats)))}

    @classmethod
    def transform_together(
        cls, features: Sequence[Self], values: Sequence[Tokens], stats: Sequence[Stats]
    ) -> dict[str, Tensor]:
        """Through one table, in which each text stands after the number of its feature."""
        prefixes = [f"{number}{_CROSS}" for number in range(len(features))]
        pairs = zip(prefixes, stats, strict=True)
        keys = ([(prefix + text).encode() for text in (*own["vocabulary"], "")] for prefix, own in pairs)
        ids = np.concatenate([np.arange(own["unseen_id"]) for own in stats])
        texts, sizes = cleaning.end_to_end(values)
        owners = tf.searchsorted(tf.cumsum(sizes), tf.range(tf.size(texts)), side="right")
        found = packed_table(keys, ids, -1).lookup(tf.gather(prefixes, owners) + texts)
        unseen = tf.gather(tf.constant([own["unseen_id"] for own in stats], tf.int64), owners)
        of_each = tf.split(tf.where(found < 0, unseen, found), sizes, num=len(features))
        return {feature.name: own.spread(ids) for feature, own, ids in zip(features, values, of_each, strict=True)}

    def as_columns(self, inputs: dict[str, Tensor], stats: Stats) -> Tensor:
        one_hot = tf.one_hot(inputs[self.name], stats["size"])
        return tf.reduce_max(one_hot * inputs[self.mask_key][..., None], axis=-2) if self.separator else one_hot

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        given = stored[self.name]
        ids, lengths = flat_lists(given) if self.separator else (np.asarray(given), np.ones(len(given), np.int64))
        is_missing = ids == stats["missing_id"]
        missing = is_missing
        if self.separator:
            missing = np.bincount(np.repeat(np.arange(len(lengths)), lengths), is_missing, len(lengths)) > 0
        if stats["missing_id"] or not self.hash_buckets:
            ids = np.where(ids < stats["missing_id"], ids, -1)
        else:
            ids = ids - stats["unseen_id"]
        if not is_missing.any():
            return Measures(missing, ids=ids, lengths=lengths)
        return Measures(missing, ids=ids[~is_missing], lengths=lengths - missing)

    def id_names(self, stats: Stats, vocabulary: Sequence[str]) -> Sequence[str]:
        """With no vocabulary, the ids of its measures are those of the hash buckets."""
        names = list(map(shown_crossed, vocabulary))
        return names or [f"(bucket {number})" for number in range(self.hash_buckets or 0)]

    def _items(self, values: Tokens, separator: str) -> Tensor:
        """The items of each distinct cell. A missing cell has one, the missing value."""
        blank = tf.equal(values.distinct, "")
        stand_ins = tf.RaggedTensor.from_row_lengths(tf.boolean_mask(values.distinct, blank), tf.cast(blank, tf.int64))
        items = values.split(separator, self.rules())
        return tf.concat([items.with_values(cleaning.truths_in_lower_case(items.values)), stand_ins], axis=1)

    def _ids(self, texts: Tensor, stats: Stats) -> Tensor:
        ids = {text: index for index, text in enumerate([*stats["vocabulary"], ""])}
        found = cleaning.lookup(list(ids), list(ids.values()), texts, stats["unseen_id"])
        if not self.hash_buckets:
            return found
        bucket = tf.strings.to_hash_bucket_fast(texts, self.hash_buckets)
        return tf.where(tf.equal(found, stats["unseen_id"]), found + bucket, found)


def shown_crossed(value: str) -> str:
    return value.replace(_CROSS, " x ")
