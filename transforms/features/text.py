"""Free text, as the ids of its words, or of the pieces that a pretrained encoder's tokenizer cuts it into."""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pydantic

from fullpass_common.errors import FullpassError
from transforms.column import UNSEEN
from transforms.features.base import Feature
from transforms.fields import Form
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import Tokens
from transforms.options import ModelName, VocabularySize, refuse
from transforms.statistics.counting import Counts
from transforms.statistics.measures import Axis, Measures, flat_lists
from transforms.statistics.stats import Stats
from transforms.tokenizers.loading import load_tokenizer
from transforms.tokenizers.tokenizer import Tokenizer

UNSEEN_ID = 1  # 0 is padding

# A token is a run of letters and digits, or any other single character. Scripts without spaces go letter by letter.
_LONE_CHARACTER = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\pL\pN\pM\s\pZ])"
_NAMED_PIECES = 2000
_ENDS = 2
"""The ids that a pretrained encoder needs around a text."""


@dataclasses.dataclass(frozen=True)
class _Cut:
    """The distinct texts of a batch, each with all of its tokens."""

    texts: Tokens
    tokens: Tensor
    """Words; or with an encoder, the ids of pieces."""
    starts: Tensor | None = None
    """With an encoder and labels for each word: how many pieces come before each word."""


class TextFeature(Feature):
    """Without an encoder, ids count from 2, most frequent first, and a missing text has none."""

    element: ClassVar[str | None] = "word"

    type: Literal["text"]
    max_size: VocabularySize = 30_000
    max_length: pydantic.PositiveInt = 512
    lowercase: bool = True
    encoder: ModelName | None = None

    @pydantic.model_validator(mode="after")
    def _suits_its_encoder(self) -> Self:
        for key in ("max_size", "lowercase") if self.encoder else ():
            if getattr(self, key) != TextFeature.model_fields[key].default:
                refuse("the encoder's own tokenizer decides this. Remove it.", key)
        if self.encoder and self.max_length <= _ENDS:
            refuse(f"an encoder takes {_ENDS} ids beside a text's own. Allow more.", "max_length")
        return self

    @property
    def starts_key(self) -> str:
        return f"{self.name}_starts"

    @property
    def input_keys(self) -> list[str]:
        return [*super().input_keys, *[self.starts_key] * bool(self.encoder)]

    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(str(self.encoder), f"{self.job_key}.encoder")

    def take_labels(self, head: str) -> None:
        for key in filter(self.__getattribute__, ("replace", "default")):
            refuse(f"this would change the words that {head} has labels for. Remove it.", self.section, self.name, key)
        super().take_labels(head)

    def form(self) -> Form:
        return "text"

    def field_options(self) -> dict[str, Any]:
        return {"takes_words": True}

    def varies_in_length(self) -> bool:
        return True

    def clean(self, fields: list[Tensor]) -> _Cut:
        if self.is_labelled:
            texts = Tokens.of(cleaning.one_per_row(fields[0], self.job_key))
        else:
            texts = cleaning.text(fields[0], self.rules(), as_typed=bool(self.encoder))
        if self.encoder:
            return self._pieces(texts)
        spaced = tf.strings.lower(texts.distinct, "utf-8") if self.lowercase else texts.distinct
        if not self.is_labelled:
            apart = tf.strings.regex_replace(tf.strings.regex_replace(spaced, r"\pZ", " "), _LONE_CHARACTER, r" \1 ")
            spaced = tf.where(cleaning.are_lists(spaced), spaced, apart)
        return _Cut(texts, cleaning.items(spaced))

    def _pieces(self, texts: Tokens) -> _Cut:
        tokenizer, is_listed = self.tokenizer(), cleaning.are_lists(texts.distinct) | self.is_labelled
        words = cleaning.items(tf.where(is_listed, texts.distinct, ""))
        of_words = words.with_values(tokenizer.of_words(words.values))
        if not self.is_labelled:
            whole = tokenizer.of_texts(tf.where(is_listed, "", texts.distinct))
            return _Cut(texts, tf.concat([of_words.merge_dims(1, 2), whole], axis=1))
        pieces = of_words.merge_dims(1, 2)
        starts = of_words.values.row_starts() - tf.gather(pieces.row_starts(), words.value_rowids())
        return _Cut(texts, pieces, words.with_values(starts))

    def elements(self, values: _Cut) -> Tensor:
        return values.texts.spread(values.tokens if values.starts is None else values.starts)

    def element_mask(self, inputs: dict[str, Tensor]) -> Tensor:
        return (
            tf.cast(inputs[self.starts_key] > 0, tf.float32)
            if self.starts_key in inputs and self.encoder
            else inputs[self.mask_key]
        )

    def _kept(self, tokens: Tensor) -> Tensor:
        """Each word that has a label is answered, so such a text is never cut."""
        return tokens if self.is_labelled else tokens[:, : self.max_length - _ENDS * bool(self.encoder)]

    def observe(self, values: _Cut) -> list[Tensor]:
        kept, rows = self._kept(values.tokens), values.texts.counts()
        words = Tokens.of(kept.values)
        counts = tf.math.unsorted_segment_sum(
            tf.gather(rows, kept.value_rowids()), words.index, tf.size(words.distinct)
        )
        names = tf.strings.as_string(words.distinct) if self.encoder else words.distinct
        return [names, counts, values.tokens.row_lengths(), kept.row_lengths(), rows]

    def summarize(self, *observed: np.ndarray) -> tuple[Counts, int, int]:
        words, counts, lengths, kept, rows = observed
        return Counts.of(words, counts), int(rows[lengths == 0].sum()), int(rows[lengths > kept].sum())

    def finalize(self, summary: tuple[Counts, int, int]) -> Stats:
        counts, missing, cut = summary
        ranking = counts.ranked(_NAMED_PIECES if self.encoder else self.max_size)
        self.require_values(ranking.present)
        was_cut = [f"{cut:,} training texts are cut to {self.max_length} tokens; see `max_length`"]
        stats: Stats = {
            "distinct": ranking.distinct,
            "missing": missing,
            "size": len(ranking.counts) + 2,
            "vocabulary": ranking.counts,
            "notes": was_cut if cut and not self.states("max_length") else [],
        }
        if not self.encoder:
            return stats
        pieces, ids = self.tokenizer().pieces, list(map(int, ranking.counts))
        named = dict(zip((pieces[each] for each in ids), ranking.counts.values(), strict=True))
        return stats | {"size": len(pieces), "vocabulary": named, "ids": ids}

    def transform(self, values: _Cut, stats: Stats) -> dict[str, Tensor]:
        tokens, spread = self._kept(values.tokens), values.texts.spread
        if not self.encoder:
            ids = cleaning.lookup(list(stats["vocabulary"]), range(2, stats["size"]), tokens.values, UNSEEN_ID)
            return {self.name: spread(tokens.with_values(ids))}
        tokenizer, one_each = self.tokenizer(), tf.ones([tokens.nrows(), 1], tf.int64)
        stored = {self.name: tf.concat([one_each * tokenizer.start_id, tokens, one_each * tokenizer.end_id], axis=1)}
        stored |= {} if values.starts is None else {self.starts_key: values.starts + 1}
        return {key: spread(each) for key, each in stored.items()}

    def model_inputs(self, stored: dict[str, Tensor], stats: Stats) -> dict[str, Tensor]:
        starts = {self.starts_key: cleaning.padded(stored[self.starts_key])[0]} if self.starts_key in stored else {}
        return super().model_inputs(stored, stats) | (starts if self.encoder else {})

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        ids, lengths = flat_lists(stored[self.name][:, 1:-1] if self.encoder else stored[self.name])
        if self.encoder:
            ranks = np.full(stats["size"], -1)
            ranks[stats["ids"]] = np.arange(len(stats["ids"]))
        return Measures(lengths == 0, lengths.astype(np.float64), ranks[ids] if self.encoder else ids - 2, lengths)

    def words(self, stored: dict[str, Tensor], stats: Stats, names: Sequence[str]) -> list[list[str]]:
        """Those of stored rows with labels, as far as their ids tell."""
        if not self.encoder:
            return [
                [names[each - 2] if each > UNSEEN_ID else UNSEEN for each in row] for row in stored[self.name].to_list()
            ]
        known = dict(zip(stats["ids"], names, strict=True))
        with contextlib.suppress(FullpassError):  # it need not be at hand
            known = dict(enumerate(self.tokenizer().pieces))
        rows = zip(stored[self.name].to_list(), stored[self.starts_key].to_list(), strict=True)
        return [
            [
                "".join(known.get(each, "\u2026").removeprefix("##").lstrip("\u0120\u2581") for each in ids[start:stop])
                for start, stop in itertools.pairwise([*starts, -1])
            ]
            for ids, starts in rows
        ]

    def value_axis(self, stats: Stats) -> Axis:
        lengths = np.unique(np.geomspace(1, self.max_length + 1, 200).round())
        return Axis("tokens in a text", np.empty(0), lengths - 0.5)

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        other = "(rare)" if self.encoder else UNSEEN
        return " ".join(names[index] if index >= 0 else other for index in measures.ids_of(row))
