"""Free text, as the ids of its words."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from transforms.column import UNSEEN
from transforms.features.base import Feature
from transforms.fields import Form
from transforms.lazy import Tensor, tf
from transforms.ops import cleaning
from transforms.ops.cleaning import Tokens
from transforms.options import VocabularySize
from transforms.statistics.counting import Counts
from transforms.statistics.measures import Axis, Measures, flat_lists
from transforms.statistics.stats import Stats

UNSEEN_ID = 1  # 0 is padding

# A token is a run of letters and digits, or any other single character. Scripts without spaces go letter by letter.
_LONE_CHARACTER = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[^\pL\pN\pM\s\pZ])"


class TextFeature(Feature):
    """Ids count from 2, most frequent first. A missing text has no tokens."""

    type: Literal["text"]
    max_size: VocabularySize = 30_000
    max_length: PositiveInt = 512
    lowercase: bool = True

    def form(self) -> Form:
        return "text"

    def varies_in_length(self) -> bool:
        return True

    def clean(self, fields: list[Tensor]) -> tuple[Tokens, Tensor]:
        """The distinct texts, and all tokens of each."""
        texts = cleaning.text(fields[0], self.rules())
        spaced = tf.strings.lower(texts.distinct, "utf-8") if self.lowercase else texts.distinct
        spaced = tf.strings.regex_replace(tf.strings.regex_replace(spaced, r"\pZ", " "), _LONE_CHARACTER, r" \1 ")
        return texts, tf.strings.split(spaced)

    def observe(self, values: tuple[Tokens, Tensor]) -> list[Tensor]:
        texts, tokens = values
        words, rows = Tokens.of(tokens[:, : self.max_length].values), texts.counts()
        rows_of_word = tf.gather(rows, tokens[:, : self.max_length].value_rowids())
        counts = tf.math.unsorted_segment_sum(rows_of_word, words.index, tf.size(words.distinct))
        return [words.distinct, counts, tokens.row_lengths(), rows]

    def summarize(self, *observed: np.ndarray) -> tuple[Counts, int, int]:
        words, counts, lengths, rows = observed
        return Counts.of(words, counts), int(rows[lengths == 0].sum()), int(rows[lengths > self.max_length].sum())

    def finalize(self, summary: tuple[Counts, int, int]) -> Stats:
        counts, missing, cut = summary
        ranking = counts.ranked(self.max_size)
        self.require_values(ranking.present)
        was_cut = [f"{cut:,} training texts are cut to {self.max_length} tokens; see `max_length`"]
        return {
            "distinct": ranking.distinct,
            "missing": missing,
            "size": len(ranking.counts) + 2,
            "vocabulary": ranking.counts,
            "notes": was_cut if cut and not self.states("max_length") else [],
        }

    def transform(self, values: tuple[Tokens, Tensor], stats: Stats) -> dict[str, Tensor]:
        texts, tokens = values[0], values[1][:, : self.max_length]
        ids = cleaning.lookup(list(stats["vocabulary"]), range(2, stats["size"]), tokens.values, UNSEEN_ID)
        return {self.name: texts.spread(tokens.with_values(ids))}

    def measure(self, stored: dict[str, Tensor], stats: Stats, fields: dict[str, Tensor]) -> Measures:
        ids, lengths = flat_lists(stored[self.name])
        return Measures(lengths == 0, lengths.astype(np.float64), ids - (UNSEEN_ID + 1), lengths)

    def value_axis(self, stats: Stats) -> Axis:
        lengths = np.unique(np.geomspace(1, self.max_length + 1, 200).round())
        return Axis("tokens in a text", np.empty(0), lengths - 0.5)

    def decoded(self, measures: Measures, row: int, stats: Stats, names: Sequence[str]) -> Any:
        return " ".join(names[index] if index >= 0 else UNSEEN for index in measures.ids_of(row))
