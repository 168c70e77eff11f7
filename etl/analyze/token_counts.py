"""Summarizes categories and classes from the distinct texts of many staged files, each of which is cleaned once."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from etl.analyze.training_rows import TrainingRows
from etl.increments import AnalysisPlan
from runners.stopping import stop_if_asked
from transforms.artifacts.graph import to_tensor
from transforms.column import Column
from transforms.ops.cleaning import Tokens

_STAGED_BYTES = 96 * 2**20


@dataclasses.dataclass(frozen=True)
class TokenTask:
    files: list[TrainingRows]
    columns: dict[int, Column]
    """By the key of their summaries."""

    def load(self) -> pa.Table:
        return pa.Table.from_batches(rows.load() for rows in self.files)

    def summaries(self, rows: pa.Table) -> Iterator[tuple[int, Any]]:
        for key, column in self.columns.items() if len(rows) else ():
            stop_if_asked()
            cleaned = column.clean([_tokens(rows[name]) for name in column.cleaned_fields])
            yield key, column.summarize(*(observed.numpy() for observed in column.observe(cleaned)))


def token_tasks(plan: AnalysisPlan, columns: dict[int, Column]) -> list[TokenTask]:
    names = list(dict.fromkeys(name for column in columns.values() for name in column.cleaned_fields))
    numbers = np.cumsum([file.size for file in plan.files]) // _STAGED_BYTES
    groups = itertools.groupby(zip(numbers, plan.files, strict=True), lambda numbered: numbered[0])
    return [TokenTask([TrainingRows(file, plan.splitter, names) for _, file in group], columns) for _, group in groups]


def _tokens(texts: pa.ChunkedArray) -> Tokens:
    coded = texts.dictionary_encode().chunks  # which share one dictionary
    index = np.concatenate([chunk.indices.to_numpy() for chunk in coded])
    return Tokens(to_tensor(coded[-1].dictionary), tf.constant(index))
