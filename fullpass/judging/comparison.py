"""`compare`: scores two models on the same raw rows, each through its own transform."""

import contextlib
import dataclasses

import numpy as np

from etl.planning.table_files import TableFiles, table_names
from etl.predict.inputs import NewRows
from etl.replay import Replay, Rereading, replayed
from etl.staging.row_keys import SLICE
from fullpass.judging.sources import (
    held_out_split,
    new_files,
    own_source,
    refuse_split_of_files,
    slice_by,
    title_of,
    undivided,
)
from fullpass.results import Results
from fullpass.source_keys import OF_NEW_FILES
from fullpass_common.errors import DataError, JobError, quoted
from fullpass_common.files import storage
from trainer.scoring.comparison import Comparison, Doubt, compared, on_shards
from trainer.scoring.pairs import Contender, answered_labels
from transforms.artifacts.prepared import Prepared, Transform
from transforms.job.sections import SPLITS, Output, Source


def compare(first: Results, second: Results, new: NewRows | None, split: str | None, by: str | None) -> Comparison:
    if new:
        refuse_split_of_files(split)
    a, b = Contender.of(first.export), Contender.of(second.export)
    if not (shared := [name for name in b.heads if name in a.heads]):
        raise JobError(f"{a.name} and {b.name} have no head in common. Score each with `fullpass evaluate`.")
    found = _on_files(a, b, new, by) if new else _on_prepared(a, b, _data_of(second, first), split, by)
    if not found["heads"]:
        cause = f"{a.name} and {b.name} cannot be compared: for {quoted(shared[0])}, {found['not_compared'][shared[0]]}"
        raise DataError(f"{cause}. Give labelled rows that are new to both, or score each with `fullpass evaluate`.")
    return found


def _data_of(*results: Results) -> Prepared:
    for each in results:
        with contextlib.suppress(DataError, JobError):
            return each.data_of_export
    raise JobError("neither of the two lies in a folder with prepared data. Give labelled rows as INPUT.")


def _on_files(a: Contender, b: Contender, new: NewRows, by: str | None) -> Comparison:
    # Each gets the tables that it has. A name that neither has is refused by the second.
    of_a = {name: table for name, table in new.tables.items() if name in table_names(a.transform.job)}
    of_b = {
        name: table for name, table in new.tables.items() if name in table_names(b.transform.job) or name not in of_a
    }
    first = new_files(a.transform, dataclasses.replace(new, tables=of_a))
    second = new_files(b.transform, dataclasses.replace(new, tables=of_b))
    first = first if first.job.window == second.job.window else _at_each_step(first)
    return _replayed(a, b, first, second, by, [(a, False), (b, False)]) | {"data": title_of(new)}


def _on_prepared(a: Contender, b: Contender, prepared: Prepared, split: str | None, by: str | None) -> Comparison:
    prepared.require_split(split := split or held_out_split(prepared))
    if a.suits(prepared, split) and b.suits(prepared, split) and not (by or prepared.job.has_dependent_rows):
        return on_shards(a, b, prepared, split)
    if found := on_own_source(a, b, prepared, split, by):
        return found
    cause = f"the source of {storage.shown(prepared.out)} is not at hand as it was prepared"
    raise DataError(f"{cause}, and its shards do not say enough of the rows. Give labelled rows as INPUT.")


def on_own_source(
    a: Contender, b: Contender, prepared: Prepared, split: str, by: str | None = None, given: Source | None = None
) -> Comparison | None:
    """On the raw rows of one split of this data, if they are at hand."""
    doubts = [
        (each, not _is_split_alike(each.transform, prepared))
        for each in (a, b)
        if each.exposure.data_id != prepared.manifest["id"] or each.exposure.seen_in(prepared, [split]) != 0
    ]
    with own_source(prepared, [split], given) as own:
        if own is None:
            return None
        first, second = (own if each.takes(prepared) else _for_another(each.transform, own) for each in (a, b))
        examples = None
        if second is not own:  # only the data's own fields tell which rows are in the split
            with replayed(prepared, own, None, is_marked=True) as replay:
                examples = replay.example_ids()
        return _replayed(a, b, first, second, by, doubts, examples) | {"data": split}


def _is_split_alike(transform: Transform, prepared: Prepared) -> bool:
    """Whether a row that both have is in the same split of both."""
    has_same_fields = transform.manifest["fields"].keys() == prepared.manifest["fields"].keys()
    return has_same_fields and transform.job.split.model_dump() == prepared.job.split.model_dump()


def _for_another(transform: Transform, own: Rereading) -> Rereading:
    """The same files, for a job that may take other fields of them."""
    job = undivided(transform.job, _written_as(own.job.source, transform.job.source))
    with_source = transform.job.model_copy(update={"source": job.source})
    tables = dataclasses.replace(TableFiles.of(transform), job=with_source, out=own.tables.out)
    return _at_each_step(dataclasses.replace(own, job=job, tables=tables, splits=SPLITS))


def _written_as(given: Source, source: Source) -> Source:
    """With the files of the one, and the fields of the other."""
    if len(given.zipped) != len(source.zipped):
        raise DataError("the two jobs zip their sources otherwise. Give labelled rows as INPUT.")
    written = {key: getattr(given, key) for key in (*OF_NEW_FILES, "path", "read")}
    return source.model_copy(update=written | {"zipped": list(map(_written_as, given.zipped, source.zipped))})


def _at_each_step(source: Rereading) -> Rereading:
    """With a window that ends at each row, so that one ends wherever another job's does."""
    window = source.job.window and source.job.window.model_copy(update={"stride": 1})
    return dataclasses.replace(source, job=source.job.model_copy(update={"window": window, "output": Output(shards=1)}))


def _replayed(
    a: Contender,
    b: Contender,
    first: Rereading,
    second: Rereading,
    by: str | None,
    doubts: list[Doubt],
    examples: np.ndarray | None = None,
) -> Comparison:
    with contextlib.ExitStack() as staged:
        of_a = of_b = staged.enter_context(replayed(b.transform, second, slice_by(b.transform, by), is_marked=True))
        labels = answered_labels(b, of_b.marked_batches(examples), slice_key=SLICE)
        labels = {name: own for name, own in labels.items() if name not in of_b.unlabelled}
        examples = np.concatenate([np.empty(0, np.uint64), *(own.marks.example for own in labels.values())])
        if a.exposure.data_id != b.exposure.data_id:  # models of the same prepared data read rows alike
            staged.close()
            of_a = staged.enter_context(replayed(a.transform, first, None, is_marked=True))
        others = answered_labels(a, of_a.marked_batches(examples), labels)
    unknown = [each for each, _ in doubts if not _knows_its_rows(each, of_a if each is a else of_b, second.is_new)]
    known = [(each, is_likely) for each, is_likely in doubts if each not in unknown]
    found = compared(a, b, others, labels, known, of_b.slice_names)
    found |= {
        "may_have_seen": [each.name for each in unknown],
        "rejected": of_b.rejections.counts.total() * second.is_new,
    }
    return found | ({"by": by, "period": of_b.period} if by else {})


def _knows_its_rows(contender: Contender, replay: Replay, is_new: bool) -> bool:
    """A training row is known by all of its fields, so not without some of its labels, nor once a table has changed.

    Where the split is drawn from the fields, such a row may then be in another.
    """
    job, trained = contender.transform.job, contender.exposure.trained
    if not trained or replay.unlabelled:
        return False
    may_move = job.tables and not (is_new or job.has_dependent_rows or job.split.from_)
    checked = trained.hashes[trained.hashes <= np.uint64(replay.rows.limit)]
    return not may_move or bool(np.isin(checked, replay.rows.hashes).all())
