"""The pass in which tf.Transform analyzes the training rows and saves the transform graph."""

import dataclasses
import functools
import math
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

from etl.analyze.row_check import require_independent_rows
from etl.analyze.transform_bridge import working_in
from etl.staging.files import StagedFile, fields_of
from etl.staging.row_keys import POSITION
from etl.staging.splitting import Splitter
from etl.transform_library import metadata_io, tft, tft_beam
from fullpass_common.errors import DataError, RunnerError
from fullpass_common.files import storage
from fullpass_common.files.local_copies import LocalCopy, written_locally
from fullpass_common.terminal.progress import advance, progress_bar
from runners.base import Engine
from runners.scratch import Scratch
from transforms import limits
from transforms.column import Column, Stats
from transforms.fields import Field
from transforms.job.definition import Job
from transforms.lazy import Tensor
from transforms.preprocessing import preprocessing_fn
from transforms.statistics import summaries
from transforms.statistics.counting import TooMuchTextError
from transforms.statistics.summary_files import load_summary, save_summary

_PIXELS_AT_A_TIME = 2**22
_STATISTICS, _SAVED_MODEL, _ROWS_SEEN = "statistics", "saved-model", "rows-seen"
_PASS = "analyze"
_ROW_COUNT = -1
"""A key beside those of the columns."""
_TRACED_METADATA = ".tft_metadata"


@dataclasses.dataclass(frozen=True)
class SummaryFolders:
    earlier: str | None = None
    """Holds the summaries of more training rows, which count as if they were read."""
    kept: str | None = None
    """Gets the summaries of all."""


def analyze(
    job: Job,
    fields: dict[str, Field],
    files: Sequence[StagedFile],
    splitter: Splitter,
    engine: Engine,
    graph: str,
    folders: SummaryFolders,
) -> dict[str, Stats]:
    """Write the transform graph into the folder `graph`, and return each column's statistics by its key."""
    scratch = engine.scratch
    preprocess = functools.partial(preprocessing_fn, job, fields, functools.partial(_statistics, scratch, folders))
    pixels = sum(
        math.prod(size or 1 for size in field.shape or ()) for field in fields.values() if field.form == "image"
    )
    step = max(_PIXELS_AT_A_TIME // pixels, 1) if pixels else None

    assets: dict[str, str] = {}
    scratch.make_group(_PASS)

    def build(pipeline: beam.Pipeline) -> None:
        def read() -> beam.PCollection:
            rows = beam.FlatMap(_training_rows, splitter, step, scratch).with_output_types(_StagedBatch)
            return engine.spread(pipeline, _PASS, files) | "ReadTrain" >> rows

        with working_in(f"{scratch.folder}/transform", read):
            saved_model, metadata = (read(), _adapter(fields)) | tft_beam.AnalyzeDataset(preprocess)
            saved_model | "NoteGraph" >> beam.Map(functools.partial(scratch.save, _SAVED_MODEL))
        assets.update(metadata.asset_map)

    with progress_bar("Analyzing", sum(file.rows for file in files), " rows"):
        engine.run(_PASS, build, max(len(files), 1))
    read, seen = scratch.load_all(_PASS), scratch.load(_ROWS_SEEN)
    if len(read) != len(files) or sum(read) != seen:
        cause = f"the runner analyzed {seen:,} of {sum(read):,} rows, from {len(read):,} of {len(files):,} pieces"
        raise RunnerError(f"{cause}. Nothing was published. Run it again.")
    _write_graph(scratch.load(_SAVED_MODEL), assets, graph)
    if job.preprocess and files:
        require_independent_rows(job, fields, graph, fields_of([files[0].load(range(1))]))
    return scratch.load(_STATISTICS)


def describe_windows(graph: str, layout: dict[str, Any]) -> None:
    """The graph transforms rows, and the shards hold windows of them. The feature spec must be that of the shards."""
    spec = {key: tf.io.FixedLenFeature(entry["shape"], entry["dtype"]) for key, entry in layout.items()}
    _write_metadata(tft.DatasetMetadata.from_feature_spec(spec), graph)


def _write_graph(saved_model: str, assets: dict[str, str], graph: str) -> None:
    """As `WriteTransformFn` lays it out. That renames folders, which a store cannot do, and fails on a second try."""
    with LocalCopy(saved_model) as path:
        names = [name for name in storage.files_below(path) if not name.startswith(_TRACED_METADATA)]
        storage.copy_folder(path, f"{graph}/{tft.TFTransformOutput.TRANSFORM_FN_DIR}", names)
        folder = _write_metadata(metadata_io.read_metadata(f"{path}/{_TRACED_METADATA}"), graph)
    if assets:
        storage.write_json(f"{folder}/{tft.TFTransformOutput.ASSET_MAP}", assets)


def _write_metadata(metadata: Any, graph: str) -> str:
    folder = storage.make_folder(f"{graph}/{tft.TFTransformOutput.TRANSFORMED_METADATA_DIR}")
    with written_locally(f"{folder}/schema.pbtxt") as path:
        metadata_io.write_metadata(metadata, os.path.dirname(path))
    return folder


@dataclasses.dataclass(frozen=True)
class _Address:
    """Where a batch of training rows is staged."""

    file: StagedFile
    splitter: Splitter
    start: int
    stop: int

    def load(self) -> pa.RecordBatch:
        first, size = self.start // self.file.part_rows, self.file.part_rows
        table = self.file.load(range(first, math.ceil(self.stop / size)))
        table = table.slice(self.start - first * size, self.stop - self.start)
        splits = self.file.splits(table, self.splitter)
        rows = fields_of([table.filter(splits == 0) if splits.any() else table])
        return rows.replace_schema_metadata({"address": pickle.dumps(self)})


class _StagedBatch(pa.RecordBatch):
    """A type hint that selects `_AddressCoder`."""


class _AddressCoder(beam.coders.Coder):
    """Where a runner would keep or send rows between two steps, it keeps their addresses."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        return batch.schema.metadata[b"address"]

    def decode(self, address: bytes) -> pa.RecordBatch:
        return pickle.loads(address).load()


beam.coders.registry.register_coder(_StagedBatch, _AddressCoder)


def _training_rows(
    file: StagedFile, splitter: Splitter, step: int | None, scratch: Scratch
) -> Iterator[pa.RecordBatch]:
    splits = file.splits(scratch.guarded(file.load, None, [POSITION]), splitter)
    for start in range(0, file.rows, step or file.rows):
        stop = min(start + (step or file.rows), file.rows)
        if not splits[start:stop].all():
            yield _Address(file, splitter, start, stop).load()
        advance(stop - start)
    scratch.save(f"{_PASS}/{os.path.basename(file.path)}", int((splits == 0).sum()))


def _adapter(fields: dict[str, Field]) -> Any:
    """From which tf.Transform takes the types and shapes of the graph's inputs."""
    types, representations = {}, {}
    for name, field in fields.items():
        types[name] = pa.large_list(
            pa.type_for_alias("large_binary" if field.form in ("image", "audio") else field.dtype)
        )
        if None in field.tensor_shape:
            representation: dict[str, Any] = {"ragged_tensor": {"feature_path": {"step": [name]}}}
        else:
            shape = {"dim": [{"size": size} for size in field.tensor_shape]}
            representation = {"dense_tensor": {"column_name": name, "shape": shape}}
        representations[name] = schema_pb2.TensorRepresentation(**representation)
    return tfxio.TensorAdapterConfig(pa.schema(types), representations)


def _statistics(
    scratch: Scratch, folders: SummaryFolders, rows: Tensor, observed: list[tuple[Column, list[Tensor]]]
) -> dict[str, Stats] | None:
    """One analyzer for all columns. Its result is the name of the file that holds their statistics."""
    widths = [(column, len(tensors)) for column, tensors in observed]
    tensors = [rows[None], *(tensor for _, of_column in observed for tensor in of_column)]
    analyzer = _Summarize(widths, scratch, folders)
    (name,) = tft.experimental.ptransform_analyzer(tensors, analyzer, [tf.string], [[]], name="all")
    known = tf.get_static_value(name)
    return scratch.load(_STATISTICS) if known == _STATISTICS.encode() else None


class _Summarize(tft_beam.experimental.PTransformAnalyzer):
    def __init__(self, widths: list[tuple[Column, int]], scratch: Scratch, folders: SummaryFolders) -> None:
        super().__init__()
        self._widths, self._scratch, self._folders = widths, scratch, folders

    def expand(self, batches: beam.PCollection) -> Any:
        columns, scratch = [column for column, _ in self._widths], self._scratch
        earlier, kept = self._folders.earlier, self._folders.kept

        def recall(_: Any) -> Iterator[tuple[int, Any]]:
            yield _ROW_COUNT, 0
            yield from ((key, scratch.guarded(load_summary, earlier, str(key))) for key in range(len(columns)))

        def settle(key: int, summary: Any) -> tuple[int, Any]:
            if key == _ROW_COUNT:
                return key, summary
            if kept:
                scratch.guarded(save_summary, summary, kept, str(key))
            return key, scratch.guarded(_settled, columns[key], summary)

        def store(stats: dict[int, Any]) -> np.ndarray:
            by_key = {column.job_key: stats[index] for index, column in enumerate(columns)}
            scratch.guarded(_check_vocabularies, by_key)
            scratch.save(_ROWS_SEEN, stats[_ROW_COUNT])
            scratch.save(_STATISTICS, by_key)
            return np.array(_STATISTICS.encode(), object)

        keyed = tuple[int, Any]
        found = batches | "Summarize" >> beam.FlatMap(_summarize, self._widths, scratch).with_output_types(keyed)
        if earlier:
            recalled = batches.pipeline | beam.Impulse() | "Recall" >> beam.FlatMap(recall).with_output_types(keyed)
            found = (found, recalled) | beam.Flatten()
        return (
            found
            | "Merge" >> beam.CombinePerKey(_Merge(scratch))
            | "Settle" >> beam.MapTuple(settle)
            | "Gather" >> beam.combiners.ToDict()
            | "Store" >> beam.Map(store),
        )


def _settled(column: Column, summary: Any) -> Stats:
    try:
        return column.finalize(summary)
    except TooMuchTextError:
        raise _too_much_text(column.job_key) from None


def _check_vocabularies(stats: dict[str, Stats]) -> None:
    sizes = {
        job_key: sum(len(text.encode()) for text in found.get("vocabulary", ())) for job_key, found in stats.items()
    }
    if sum(sizes.values()) > limits.VOCABULARY_BYTES:
        raise _too_much_text(max(sizes, key=sizes.__getitem__))


def _too_much_text(job_key: str) -> DataError:
    cause = f"with its values, the vocabularies take more than {limits.in_units(limits.VOCABULARY_BYTES)}"
    return DataError(f"{job_key}: {cause}. Lower `max_size`, or use `hash_buckets`.")


def _summarize(
    arrays: Sequence[np.ndarray], widths: list[tuple[Column, int]], scratch: Scratch
) -> Iterator[tuple[int, Any]]:
    yield _ROW_COUNT, int(arrays[0][0])
    start = 1
    for key, (column, width) in enumerate(widths):
        yield key, scratch.guarded(column.summarize, *arrays[start : start + width])
        start += width


class _Merge(beam.CombineFn):
    def __init__(self, scratch: Scratch) -> None:
        super().__init__()
        self._scratch = scratch

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, held: list[Any], summary: Any) -> list[Any]:
        merged = summaries.merge([*held, summary])
        return [self._scratch.guarded(summaries.spilled, merged, f"{self._scratch.folder}/counts")]

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        return functools.reduce(self.add_input, (summary for held in accumulators for summary in held), [])

    def extract_output(self, held: list[Any]) -> Any:
        return held[0]
