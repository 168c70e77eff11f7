"""The one tf.Transform analyzer, which summarizes every column of each batch and merges the summaries."""

import dataclasses
import functools
import pickle
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf

from etl.analyze.token_counts import TokenTask, token_tasks
from etl.increments import AnalysisPlan
from etl.tft_import import tft, tft_beam
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.memory import release_freed_memory
from runners.steps import flat_step, incomplete, step
from transforms import limits
from transforms.column import Column
from transforms.lazy import Tensor
from transforms.statistics import summaries
from transforms.statistics.counting import TooMuchTextError
from transforms.statistics.stats import Stats
from transforms.statistics.summary_files import load_summary, save_summary

_READY = b"ready"
_ROWS_SEEN, _ROWS_STAGED = -1, -2
"""Keys beside the columns' numbers: the training rows that came through the graph; the staged files, and theirs."""

_Keyed = tuple[int, Any]


@dataclasses.dataclass(frozen=True)
class Analyzer:
    """What `preprocessing_fn` calls for its statistics.

    tf.Transform would put an analyzer's result into the saved graph as a constant, vocabularies and all. So, as with
    its own vocabularies, the result is a file, which the trace that saves the graph reads.
    """

    folder: str
    plan: beam.PCollection | None = None
    """One `AnalysisPlan`."""

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """Workers trace the function, and build no steps."""
        return Analyzer, (self.folder,)

    def __call__(self, rows: Tensor, observed: list[tuple[Column, list[Tensor]]]) -> dict[str, Stats] | None:
        tensors = [rows[None], *(tensor for _, of_column in observed for tensor in of_column)]
        summarize = _Summarize(self, [(column, len(of_column)) for column, of_column in observed])
        (result,) = tft.experimental.ptransform_analyzer(tensors, summarize, [tf.string], [[]], name="all")
        return self.statistics() if tf.get_static_value(result) == _READY else None

    def statistics(self) -> dict[str, Stats]:
        """By each column's key in the job, once the analysis has ended."""
        return _read_statistics(self.folder)

    def forget(self) -> None:
        """Once the graph is saved."""
        _read_statistics.cache_clear()


@functools.lru_cache(maxsize=1)
def _read_statistics(folder: str) -> dict[str, Stats]:
    """Each trace needs them, and vocabularies may take seconds to read."""
    job_keys = storage.read_json(f"{folder}/columns.json")
    paths = (f"{folder}/{key}.json" for key in range(len(job_keys)))
    return dict(zip(job_keys, storage.for_each(storage.read_json, paths), strict=True))


class _Summarize(tft_beam.experimental.PTransformAnalyzer):
    def __init__(self, analyzer: Analyzer, widths: list[tuple[Column, int]]) -> None:
        """`widths` has each column with the number of tensors that it observes: none, where it takes tokens."""
        super().__init__()
        self._analyzer, self._widths = analyzer, widths

    def expand(self, batches: beam.PCollection) -> Any:
        analyzer, columns = self._analyzer, [column for column, _ in self._widths]
        by_tokens = {key: column for key, (column, width) in enumerate(self._widths) if not width}
        plan, merge = beam.pvalue.AsSingleton(analyzer.plan), _Merge(f"{analyzer.folder}/counts")
        summarize = flat_step(_summaries, self._widths).with_output_types(_Keyed)
        finalize = functools.partial(step, _finalized, columns, analyzer.folder, plan)
        of_tensors = (
            batches | "Summarize" >> summarize | "Merge" >> beam.CombinePerKey(merge) | "Finalize" >> finalize()
        )
        of_tokens = (
            analyzer.plan
            | "GroupFiles" >> flat_step(token_tasks, by_tokens)
            | "Distribute" >> beam.Reshuffle()
            | "CountTokens" >> flat_step(_token_summaries).with_output_types(_Keyed)
            | "MergeCounts" >> beam.CombinePerKey(merge)
            | "FinalizeCounts" >> finalize()
        )
        # Finalized before they meet, since the local runner holds all that goes into a Flatten.
        return (
            (of_tensors, of_tokens)
            | "Both" >> beam.Flatten()
            | "Gather" >> beam.combiners.ToDict()
            | "Save" >> step(_save, columns, analyzer.folder, plan),
        )


def _summaries(arrays: Sequence[np.ndarray], widths: list[tuple[Column, int]]) -> Iterator[_Keyed]:
    yield _ROWS_SEEN, int(arrays[0][0])
    start = 1
    for key, (column, width) in enumerate(widths):
        if width:
            yield key, column.summarize(*arrays[start : start + width])
        start += width


def _token_summaries(task: TokenTask) -> Iterator[_Keyed]:
    rows = task.load()
    yield _ROWS_STAGED, (len(task.files), len(rows))
    yield from task.summaries(rows)


class _Merge(beam.CombineFn):
    """Counts that grow large go to files in the folder. An accumulator holds a summary, or the path of one."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, held: list[Any], summary: Any) -> list[Any]:
        return [summaries.spilled(summaries.merge([*map(_loaded, [*held, summary])]), self._folder)]

    def compact(self, held: list[Any]) -> list[Any]:
        """The local runner keeps all that it has shuffled until the pipeline ends."""
        if storage.is_url(self._folder) or not held:
            return held
        path = f"{storage.make_folder(self._folder)}/{uuid.uuid4().hex}"
        storage.write_bytes(path, pickle.dumps(_loaded(held[0])))
        return [path]

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        return functools.reduce(self.add_input, (summary for held in accumulators for summary in held), [])

    def extract_output(self, held: list[Any]) -> Any:
        return _loaded(held[0])


def _loaded(summary: Any) -> Any:
    return pickle.loads(storage.read_bytes(summary)) if isinstance(summary, str) else summary


def _finalized(keyed: _Keyed, columns: list[Column], folder: str, plan: AnalysisPlan) -> _Keyed:
    key, summary = keyed
    if key in (_ROWS_SEEN, _ROWS_STAGED):
        return keyed
    return key, _save_statistics(key, summary, columns[key], folder, plan)


def _save_statistics(key: int, summary: Any, column: Column, folder: str, plan: AnalysisPlan) -> int:
    """Of the new rows' summary, if any, and the earlier one. Returns the bytes that the vocabulary's texts take."""
    if plan.earlier:
        earlier = load_summary(plan.earlier.folder, str(key))
        summary = earlier if summary is None else summaries.merge([summary, earlier])
    if plan.kept_in:
        save_summary(summary, plan.kept_in, str(key))
    try:
        stats = column.finalize(summary)
    except TooMuchTextError:
        raise _too_much_text(column.job_key) from None
    storage.write_json(f"{folder}/{key}.json", stats, None, synced=False)
    return len("".join(stats.get("vocabulary", ())).encode())


def _save(found: dict[int, Any], columns: list[Column], folder: str, plan: AnalysisPlan) -> np.ndarray:
    (files, rows), seen = found.get(_ROWS_STAGED, (0, 0)), found.get(_ROWS_SEEN, 0)
    if files != len(plan.files):
        raise incomplete(files, len(plan.files), "staged files")
    if seen != rows:
        raise incomplete(seen, rows, "training rows")
    # Where no training row is new, no summary has come.
    sizes = {
        column.job_key: found[key] if rows else _save_statistics(key, None, column, folder, plan)
        for key, column in enumerate(columns)
    }
    if sum(sizes.values()) > limits.VOCABULARY_BYTES:
        raise _too_much_text(max(sizes, key=sizes.__getitem__))
    storage.write_json(f"{folder}/columns.json", list(sizes), synced=False)
    release_freed_memory()
    return np.array(_READY, object)


def _too_much_text(job_key: str) -> DataError:
    cause = f"with its values, the vocabularies take more than {limits.in_units(limits.VOCABULARY_BYTES)}"
    return DataError(f"{job_key}: {cause}. Lower `max_size`, or use `hash_buckets`.")
