"""`predict`: one output row for each input row, in order, from the export."""

import dataclasses
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from etl.listing import InputFile, match_files, zip_files
from etl.placing import ENTITY, KEPT, ORDER, Placer, placing_fields
from etl.reading import Reading
from etl.sources import format_by_extension, format_of
from etl.sources.base import Request
from runners.answering import RowAnswerer, WindowAnswerer
from runners.prediction_files import open_output
from transforms import storage
from transforms.errors import JobError, quoted
from transforms.exports import Export
from transforms.fields import Field
from transforms.progress import advance, progress_bar
from transforms.sections import Source

_GATHERED_BYTES = 2**20
_COPIED, _ERROR = "\0keep:", "\0error"


def predict_file(out: str, source: str, output: str, keep: list[str]) -> tuple[int, int]:
    """Returns how many rows were written, and how many of them could not be read."""
    export = Export(out)
    files, reading = _reading(export, source, keep)
    if any(os.path.realpath(file.path) == os.path.realpath(output) for file in files):
        raise JobError(f"--output {output} is the input. Choose another file.")
    reading.open(files[0])
    window, outputs = export.job.window, export.description["outputs"]
    placer = Placer(reading.request.fields, is_windowed=window is not None)
    error_name = "row_error" if "error" in outputs else "error"
    # A kept field is often the label, whose name the prediction has.
    copied = {f"{name}_input" if name in (*outputs, error_name) else name: _COPIED + name for name in keep}

    count = failed = 0
    with (
        open_output(storage.absolute(output), export.description["heads"]) as write,
        progress_bar("Predicting", None, " rows"),
    ):
        answerer = WindowAnswerer(export, window.length, placer.needs_sorting) if window else RowAnswerer(export)
        for rows, answers in answerer.answers(_batches(reading, files, placer)):
            write(
                pa.record_batch(
                    {name: rows[key] for name, key in copied.items()} | answers | {error_name: rows[_ERROR]}
                )
            )
            count, failed = count + len(rows), failed + len(rows) - rows[_ERROR].null_count
            advance(len(rows))
        if not count:
            nothing = pa.array([], pa.string())
            answers = {name: answerer.placed(name, [], 0) for name in outputs}
            write(pa.record_batch(dict.fromkeys(copied, nothing) | answers | {error_name: nothing}))
    return count, failed


def _reading(export: Export, given: str, keep: list[str]) -> tuple[list[InputFile], Reading]:
    """As the job's source is read, but only the fields that the export takes and that order its windows."""
    job, description = export.job, export.description
    needed = job.needed_fields()
    fields = {
        name: dataclasses.replace(needed[name], shape=tuple(description["fields"][name]["shape"]))
        for name in description["signature_names"]
    }
    fields |= {name: field for name, field in placing_fields(job, needed).items() if name in (ENTITY, ORDER)}
    fields |= {_COPIED + name: Field(name, "raw", ("--keep",)) for name in keep}
    files, source = _zipped_files(job.source, given, fields) if job.source.zipped else _files(job.source, given)
    labels = tuple(source.fields.get(name, name) for name in needed if name not in fields)
    return files, Reading(Request(source, fields, is_training=False, labels=labels), description["conventions"])


def _files(source: Source, given: str) -> tuple[list[InputFile], Source]:
    """A file of another format than the source's says so by its extension."""
    files = match_files(storage.absolute(given))
    trained_on = next(iter(source.paths_by_split().values()))
    own = format_of(trained_on if isinstance(trained_on, str) else next(iter(trained_on), ""), source)
    theirs = format_by_extension(files[0].path)
    is_other_format = theirs not in (None, "text") and own not in ("files", "binary", "text")
    return files, source.model_copy(update={"format": theirs if is_other_format else own or theirs})


def _zipped_files(source: Source, given: str, fields: dict[str, Field]) -> tuple[list[InputFile], Source]:
    """INPUT stands for the zipped sources that have inputs, with commas between them."""
    names = {field.name for field in fields.values()}
    parts = [part for part in source.zipped if names & part.fields.keys() or not part.fields]
    paths = [given] if os.path.exists(given) else given.split(",")
    parts = source.zipped if len(paths) == len(source.zipped) else parts[:1] if len(paths) == 1 else parts
    if len(paths) != len(parts):
        raise JobError(f"the inputs come from {len(parts)} zipped sources. Give a file for each, with commas between.")
    files, sources = zip(*map(_files, parts, paths), strict=True)
    return zip_files(list(files)), source.model_copy(update={"zipped": list(sources)}) if parts[1:] else sources[0]


def _batches(reading: Reading, files: list[InputFile], placer: Placer) -> Iterator[pa.RecordBatch]:
    """Every row, with why it cannot be used where that is so. Small files are gathered into one batch."""
    waiting: list[pa.RecordBatch] = []
    held = 0
    for file, read in reading.rows(files):
        rows = placer.reject_timeless(read, file)
        errors = np.full(len(rows), None)
        for index, fault in rows.faults.items():
            cause = f"{fault.field}: {fault.reason}: {quoted(fault.value)}" if fault.field else fault.reason
            errors[index] = (
                f"{storage.shown(file.path) + ', ' if len(files) > 1 else ''}row {rows.places[index]}: {cause}"
            )
        error = pa.array(errors, pa.string())
        keys = dict(zip((ENTITY, ORDER), placer.sequence_keys(rows, file), strict=True)) if placer.is_windowed else {}
        batch = pa.record_batch(rows.columns | keys | {_ERROR: error, KEPT: error.is_null()})
        if waiting and (batch.schema != waiting[0].schema or held > _GATHERED_BYTES):
            yield pa.concat_batches(waiting)
            waiting, held = [], 0
        waiting.append(batch)
        held += batch.nbytes
    if waiting:
        yield pa.concat_batches(waiting)
