"""Finds the raw rows to score: new files, or the source of prepared data."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence

from etl.periods import PERIODS
from etl.planning.table_files import TableFiles
from etl.predict.inputs import NewRows, find_input
from etl.read import in_memory
from etl.read.inputs import Inputs
from etl.replay import Rereading, SliceBy
from fullpass_common.errors import DataError, JobError, StoreError
from fullpass_common.files import storage
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.prepared import Prepared, Transform
from transforms.job.definition import Job
from transforms.job.sections import IN_MEMORY, Source
from transforms.job.split import Split


def new_files(transform: Transform, new: NewRows) -> Rereading:
    files, source = find_input(transform, new, transform.manifest["fields"])
    job = undivided(transform.job, source.model_copy(update={"path": files[0].path}))
    return Rereading(job, TableFiles.of(transform, new.tables), files, is_new=True)


def title_of(new: NewRows) -> str:
    return storage.shown(storage.absolute(new.input)) if isinstance(new.input, str) else "the data"


def undivided(job: Job, source: Source) -> Job:
    """With all of this source's rows in one split, and no limit on those that cannot be read."""
    source = source.model_copy(update={"max_rejected": 1, "data": None})
    return job.model_copy(update={"source": source, "split": Split(train=1), "time": None})


@contextlib.contextmanager
def own_source(prepared: Prepared, splits: Sequence[str], given: Source | None = None) -> Iterator[Rereading | None]:
    """None unless it is as it was prepared. A source that was in memory has to be `given`."""
    job, origin = prepared.job, prepared.manifest["origin"]
    source = given if given and job.source.data is not None else job.source
    if not (inputs := _unchanged(prepared, source)):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="fullpass-") as folder:
        files = inputs.files
        if inputs.table is not None:
            files, source = in_memory.as_files(inputs.table, source, folder)
            job = job.model_copy(update={"source": source.model_copy(update={"path": files[0].path})})
        tables = dataclasses.replace(TableFiles.of(prepared), job=job, out=prepared.out)
        yield Rereading(job, tables, files, False, splits, int(origin["limit"]) if origin["limit"].isdigit() else None)


def _unchanged(prepared: Prepared, source: Source) -> Inputs | None:
    origin, parts = prepared.manifest["origin"], (source, *prepared.job.tables.values())
    if not origin or any(isinstance(each.data, str) and each.data == IN_MEMORY for each in parts):
        return None
    with contextlib.suppress(DataError, StoreError, OSError):
        is_same = not prepared.job.tables or TableFiles.of(prepared).digest() == origin["tables"]
        if is_same and (inputs := Inputs.of(source, prepared.out)).digest() == origin["inputs"]:
            return inputs
    return None


def refuse_split_of_files(split: str | None) -> None:
    if split:
        raise JobError("--split chooses among prepared data, and all rows of INPUT are scored. Remove one of them.")


def held_out_split(prepared: Prepared) -> str:
    """The last, but a test file may have no labels."""
    last = prepared.splits[-1]
    has_labels = any(counts["present"] for counts in prepared.manifest["splits"][last]["labels"].values())
    return "validation" if prepared.validates and not has_labels else last


def usual_splits(prepared: Prepared, exposure: Exposure) -> list[str]:
    """All, if the data is new to the model."""
    return [held_out_split(prepared)] if exposure.may_know(prepared) else prepared.splits


def slice_by(transform: Transform, by: str | None) -> SliceBy | None:
    """A feature or a head that is made from one field stands for it."""
    if by is None:
        return None
    fields, columns = transform.manifest["fields"], transform.job.features | transform.job.heads
    name, _, period = by.rpartition(":")
    if not name or period not in PERIODS or by in fields:
        name, period = by, ""
    is_column = name in columns and len(columns[name].sources) == 1 and name not in fields
    return SliceBy(columns[name].sources[0] if is_column else name, period or None)
