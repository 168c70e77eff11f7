"""The second pass: tf.Transform analyzes the training rows and saves the transform graph."""

import functools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from etl.engine import Engine, Scratch
from etl.splitting import Splitter
from etl.staged import StagedFile
from transforms import summaries
from transforms.column import Column, Stats
from transforms.fields import Field
from transforms.job import Job
from transforms.lazy import Tensor
from transforms.preprocessing import preprocessing_fn
from transforms.progress import advance, progress_bar

# tf.Transform warns that it needs Keras 2, which only its Keras layer does.
logging.getLogger("absl").addFilter(lambda record: "TF_USE_LEGACY_KERAS" not in str(record.msg))

import tensorflow_transform as tft  # noqa: E402
import tensorflow_transform.beam as tft_beam  # noqa: E402
from tfx_bsl.public import tfxio  # noqa: E402

_STATISTICS = "statistics"


def analyze(
    job: Job, fields: dict[str, Field], staged: Sequence[StagedFile], splitter: Splitter, engine: Engine, graph: str
) -> dict[str, Stats]:
    """Write the transform graph into the folder `graph`, and return each column's statistics by its key."""
    files = [file for file in staged if file.split == "train"]
    scratch = engine.scratch
    preprocess = functools.partial(preprocessing_fn, job, functools.partial(_statistics, job, scratch))

    def build(pipeline: beam.Pipeline) -> None:
        with tft_beam.Context(temp_dir=f"{scratch.folder}/transform"):
            batches = engine.spread(pipeline, "analyze", files) | "ReadTrain" >> beam.FlatMap(_training_rows, splitter)
            transform_fn = (batches, _adapter(fields)) | tft_beam.AnalyzeDataset(preprocess)
            transform_fn | tft_beam.WriteTransformFn(graph)

    with progress_bar("Analyzing", sum(file.rows for file in files), " rows"):
        engine.run(build, len(files))
    return scratch.load(_STATISTICS)


def _training_rows(file: StagedFile, splitter: Splitter) -> Iterator[pa.RecordBatch]:
    """In the form that tf.Transform takes: each value in a list of its own."""
    table, splits = file.load(splitter)
    if not splits.all():
        columns = {name: _in_lists(table[name].filter(splits == 0).combine_chunks()) for name in table.column_names}
        del table
        yield pa.record_batch(columns)
    advance(file.rows)


def _in_lists(column: pa.Array) -> pa.Array:
    size = getattr(column.type, "list_size", None)
    offsets = np.arange(len(column) + 1, dtype=np.int64) * (size or 1)
    return pa.LargeListArray.from_arrays(offsets, column.flatten() if size else column)


def _adapter(fields: dict[str, Field]) -> Any:
    types, representations = {}, {}
    for name, field in fields.items():
        types[name] = pa.large_list(pa.type_for_alias(field.dtype))
        shape = {"dim": [{"size": size} for size in field.shape or ()]}
        representations[name] = schema_pb2.TensorRepresentation(dense_tensor={"column_name": name, "shape": shape})
    return tfxio.TensorAdapterConfig(pa.schema(types), representations)


def _statistics(job: Job, scratch: Scratch, observed: dict[str, list[Tensor]]) -> dict[str, Stats] | None:
    """One analyzer for all columns. Its result is the name of the file that holds their statistics."""
    widths = [(column, len(observed[column.key])) for column in job.columns]
    tensors = [tensor for column in job.columns for tensor in observed[column.key]]
    (name,) = tft.experimental.ptransform_analyzer(tensors, _Summarize(widths, scratch), [tf.string], [[]], name="all")
    known = tf.get_static_value(name)
    return scratch.load(_STATISTICS) if known == _STATISTICS.encode() else None


class _Summarize(tft_beam.experimental.PTransformAnalyzer):
    def __init__(self, widths: list[tuple[Column, int]], scratch: Scratch) -> None:
        super().__init__()
        self._widths, self._scratch = widths, scratch

    def expand(self, batches: beam.PCollection) -> Any:
        columns, scratch = [column for column, _ in self._widths], self._scratch

        def settle(key: int, summary: Any) -> tuple[int, Stats]:
            return key, scratch.guarded(columns[key].settle, summary)

        def store(stats: dict[int, Stats]) -> np.ndarray:
            scratch.save(_STATISTICS, {column.key: stats[index] for index, column in enumerate(columns)})
            return np.array(_STATISTICS.encode(), object)

        return (
            batches
            | "Summarize" >> beam.FlatMap(_summarize, self._widths).with_output_types(tuple[int, Any])
            | "Merge" >> beam.CombinePerKey(_Merge())
            | "Settle" >> beam.MapTuple(settle)
            | "Gather" >> beam.combiners.ToDict()
            | "Store" >> beam.Map(store),
        )


def _summarize(arrays: Sequence[np.ndarray], widths: list[tuple[Column, int]]) -> Iterator[tuple[int, Any]]:
    start = 0
    for key, (column, width) in enumerate(widths):
        yield key, column.summarize(*arrays[start : start + width])
        start += width


class _Merge(beam.CombineFn):
    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, held: list[Any], summary: Any) -> list[Any]:
        return [summaries.merge([*held, summary])]

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        return functools.reduce(self.add_input, (summary for held in accumulators for summary in held), [])

    def extract_output(self, held: list[Any]) -> Any:
        return held[0]
