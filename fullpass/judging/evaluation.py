"""`evaluate`: scores the newest export on a prepared split or on labelled files, as a whole and by slice."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from etl.planning.table_files import TableFiles
from etl.predict.inputs import NewRows, find_input
from etl.read.inputs import Inputs
from etl.read.ledger import Rejections
from etl.replay import replayed
from etl.slices import MISSING, MOST_SLICES, OTHERS
from etl.staging.row_keys import SLICE
from fullpass.results import Results
from fullpass.source_keys import refuse_without_files
from fullpass_common.errors import DataError, JobError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.terminal.progress import advance, log, progress_bar
from fullpass_common.terminal.text import plain
from trainer.feeding.dataset import large_batches
from trainer.feeding.inputs import model_inputs
from trainer.feeding.samples import at_last_step
from trainer.scoring.evaluation import Scorecard, warn_of_losses
from transforms.artifacts.exports import Export, examples_to_answer
from transforms.artifacts.exposure import Exposure, Seen
from transforms.artifacts.prepared import Prepared, Transform, manifest_path
from transforms.column import Column
from transforms.heads import Head
from transforms.job.sections import IN_MEMORY
from transforms.job.split import Split
from transforms.lazy import Tensor

_BATCH_ROWS = 16_384


@dataclasses.dataclass(frozen=True)
class _Examples:
    title: str
    batches: Iterable[dict[str, Tensor]]
    """Stored values, and with slices `SLICE`."""
    seen: Seen
    slices: list[str] = dataclasses.field(default_factory=list)
    rejections: Rejections = dataclasses.field(default_factory=Rejections)
    unlabelled: list[str] = dataclasses.field(default_factory=list)
    are_files: bool = False


def evaluate(
    results: Results,
    new: NewRows | None = None,
    split: str | None = None,
    by: str | None = None,
) -> dict[str, Any]:
    """`new` is files, or a folder that was prepared with the same transform."""
    given = new and new.input
    is_prepared = given is None or (isinstance(given, str) and storage.exists(manifest_path(storage.absolute(given))))
    if split and not is_prepared:
        raise JobError("--split chooses among prepared data, and all rows of INPUT are scored. Remove one of them.")
    if new and is_prepared:
        refuse_without_files(new.stated, new.tables)
    if not (export := results.export).manifest["model"]["heads"]:
        raise JobError(f"{storage.shown(export.folder)} has no heads, and so nothing to score. Use `fullpass predict`.")
    if new and not is_prepared:
        source = _of_files(export, new, by)
    else:
        prepared = results.data_for_export(Prepared(given) if isinstance(given, str) else None)
        exposure = Exposure.of(export)
        source = _of_splits(prepared, [split] if split else _usual_splits(prepared, exposure), by, exposure)
    with source as examples:
        return _scored(results, examples, by)


def _usual_splits(prepared: Prepared, exposure: Exposure) -> list[str]:
    """A test file may have no labels."""
    splits = exposure.splits_to_score(prepared)
    if splits == ["test"] and prepared.validates:
        labels = prepared.manifest["splits"]["test"]["labels"].values()
        return splits if any(counts["present"] for counts in labels) else ["validation"]
    return splits


@contextlib.contextmanager
def _of_files(export: Export, new: NewRows, by: str | None) -> Iterator[_Examples]:
    (files, source), given = find_input(export, new, export.manifest["fields"]), new.input
    source = source.model_copy(update={"max_rejected": 1, "data": None, "path": files[0].path})
    # All rows are in one split, however the source was divided.
    job = export.job.model_copy(update={"source": source, "split": Split(train=1), "time": None})
    with replayed(
        export, job, TableFiles.of(export, new.tables), files, _field_of(export, by), None, is_new=True
    ) as replay:
        title = storage.shown(storage.absolute(given)) if isinstance(given, str) else "the data"
        seen = Exposure.of(export).seen_of(replay.rows)
        yield _Examples(
            title, replay.batches(["train"]), seen, replay.slice_names, replay.rejections, replay.unlabelled, True
        )


@contextlib.contextmanager
def _of_splits(prepared: Prepared, splits: list[str], by: str | None, exposure: Exposure) -> Iterator[_Examples]:
    title = splits[0] if len(splits) == 1 else "all"
    for split in splits:
        prepared.require_split(split)
    seen = exposure.seen_in(prepared, splits)
    stored = (batch for split in splits for batch in large_batches(prepared, split, _BATCH_ROWS))
    if by is None:
        yield _Examples(title, stored, seen)
    elif inputs := _unchanged_source(prepared):
        limit = prepared.manifest["origin"]["limit"]
        limit = int(limit) if limit.isdigit() else None
        tables, field = dataclasses.replace(TableFiles.of(prepared), out=prepared.out), _field_of(prepared, by)
        with replayed(prepared, prepared.job, tables, inputs.files, field, limit, is_new=False) as replay:
            yield _Examples(title, replay.batches(splits), seen, replay.slice_names)
    else:
        column = _stored_column(prepared, by)
        names = [*prepared.id_names(column)[:MOST_SLICES], OTHERS, MISSING]
        sliced = (batch | _stored_slices(prepared, column, batch, len(names)) for batch in stored)
        yield _Examples(title, sliced, seen, names)


def _field_of(transform: Transform, by: str | None) -> str | None:
    """A feature or a head that is made from one field stands for it."""
    column = (transform.job.features | transform.job.heads).get(by or "")
    return column.sources[0] if column and len(column.sources) == 1 and by not in transform.manifest["fields"] else by


def _unchanged_source(prepared: Prepared) -> Inputs | None:
    """The shards hold only what the model needs, so the field for the slices is read from the source again."""
    origin, source = prepared.manifest["origin"], prepared.job.source
    if not origin or any(each.data == IN_MEMORY for each in (source, *prepared.job.tables.values())):
        return None
    with contextlib.suppress(DataError, OSError):
        tables = TableFiles.of(prepared)
        is_same = not prepared.job.tables or tables.digest() == origin["tables"]
        if is_same and (inputs := Inputs.of(source, prepared.out)).digest() == origin["inputs"]:
            return inputs
    return None


def _stored_column(prepared: Prepared, by: str) -> Column:
    usable = {
        column.name: column
        for column in prepared.job.columns
        if column.type in ("category", "binary", "multiclass") and not getattr(column, "separator", None)
        if not getattr(column, "each", None)
    }
    if by not in usable:
        cause = f"--by {quoted(by)}: the source is not at hand as it was prepared, and the shards have no such category"
        raise DataError(f"{cause}. Give a file as INPUT" + (f", or choose from {listed(usable)}." if usable else "."))
    return usable[by]


def _stored_slices(prepared: Prepared, column: Column, stored: dict[str, Tensor], count: int) -> dict[str, Tensor]:
    keys = [column.label_key, column.status_key] if isinstance(column, Head) else [column.name]
    leading = stored[keys[-1]].shape
    rows = {key: tf.reshape(stored[key], [-1, *stored[key].shape[len(leading) :]]) for key in keys}
    ids = column.measure(rows, prepared.stats(column), {}).one_per_row()
    assert ids is not None
    indices = np.where(np.isnan(ids), count - 1, np.where((ids < 0) | (ids >= count - 2), count - 2, ids))
    return {SLICE: tf.constant(indices.reshape(leading), tf.int64)}


def _scored(results: Results, examples: _Examples, by: str | None) -> dict[str, Any]:
    model, export = results.model, results.export
    heads = {name: results.heads[name] for name in model.heads}

    def new_cards() -> dict[str, Scorecard]:
        return {name: Scorecard(head, export) for name, head in heads.items()}

    whole = new_cards()
    sliced: dict[int, dict[str, Scorecard]] = {}
    count, sizes = 0, np.zeros(len(examples.slices), np.int64)
    with progress_bar("Scoring", None, " rows"):
        parts_of = _in_parts(examples.batches, examples_to_answer(export.manifest, _BATCH_ROWS))
        for stored in map(export.in_a_batch, parts_of):
            predictions = model(model_inputs(export, stored))
            of_steps = stored.get(SLICE)
            of_examples = at_last_step(of_steps, stored) if of_steps is not None and of_steps.ndim > 1 else of_steps
            for name, head in heads.items():
                parts = whole[name].beside(stored, predictions[name])
                whole[name].add(parts)
                if of_steps is None:
                    continue
                indices = np.asarray(of_steps if head.is_per_step else of_examples)
                for index in np.unique(indices).tolist():
                    sliced[index] = sliced.get(index) or new_cards()
                    sliced[index][name].add(parts.only(indices == index))
            sizes += 0 if of_examples is None else np.bincount(of_examples, minlength=len(sizes))
            count += len(parts.status)
            advance(len(parts.status))

    labelled = _labelled(whole, examples, count, [name for head in heads.values() for name in head.helpers])
    # A training row is known by all of its fields, so it is not recognized without some of its labels.
    lacks_labels = examples.are_files and (examples.unlabelled or len(labelled) < len(heads))
    found = {
        "data": examples.title,
        "examples": count,
        "seen": (examples.seen or None) if lacks_labels else examples.seen,
    }
    found |= {"rejected": examples.rejections.counts.total()}
    found |= {"rejected_reasons": examples.rejections.commonest(), "metrics": _metrics(whole, labelled)}
    if export.pasts:
        warn_of_losses(heads, _metrics(whole, labelled), examples.title)
    slices = [
        {"value": examples.slices[index], "examples": int(sizes[index]), "metrics": _metrics(cards, labelled)}
        for index, cards in sorted(sliced.items())
    ]
    return found | ({"by": by, "slices": slices} if by else {})


def _in_parts(batches: Iterable[dict[str, Tensor]], most: int) -> Iterator[dict[str, Tensor]]:
    for stored in batches:
        count = next(values.shape[0] for key, values in stored.items() if key.startswith("status/"))
        for start in range(0, count, most):
            yield stored if count <= most else {key: values[start : start + most] for key, values in stored.items()}


def _labelled(cards: dict[str, Scorecard], examples: _Examples, count: int, weighing: list[str]) -> list[str]:
    title = examples.title
    if not count:
        raise DataError(f"{title} has too few rows in sequence for a window. Give longer sequences.")
    if not (names := [name for name, card in cards.items() if card.labelled and name not in examples.unlabelled]):
        weights = f", or no {listed(weighing)} to weigh them by" if weighing else ""
        raise DataError(
            f"{title} has no labels for {listed(cards)}{weights}. Give labelled rows, or use `fullpass predict`."
        )
    if others := [name for name in cards if name not in names]:
        log.warning(plain(f"{title} has no labels for {listed(others)}, so only the other heads are scored"))
    return names


def _metrics(cards: dict[str, Scorecard], names: list[str]) -> dict[str, Any]:
    return {name: cards[name].result() | {"labelled": cards[name].labelled} for name in names}
