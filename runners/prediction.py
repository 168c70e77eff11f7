"""`predict`: one output row for each input row, in order, from the export."""

import dataclasses
import os
from typing import Any

import numpy as np
import pyarrow as pa

from etl.listing import InputFile, match_files
from etl.reading import Reading
from etl.sources import format_by_extension
from etl.sources.base import Request, Rows
from runners.prediction_files import open_output
from transforms import storage
from transforms.errors import JobError, quoted
from transforms.exports import Export
from transforms.fields import Field
from transforms.graph import to_tensor
from transforms.lazy import tf
from transforms.progress import advance, progress_bar

_BATCH_ROWS = 8192
_KEPT = "\0keep:"


def predict_file(out: str, source: str, output: str, keep: list[str]) -> tuple[int, int]:
    """Returns how many rows were written, and how many of them could not be read."""
    export = Export(out)
    files = match_files(storage.absolute(source))
    if any(os.path.realpath(file.path) == os.path.realpath(output) for file in files):
        raise JobError(f"--output {output} is the input. Choose another file.")
    reading = _reading(export, files[0], keep)
    for file in files:
        reading.open(file)
    count = failed = 0
    with (
        open_output(storage.absolute(output), export.description["heads"]) as write,
        progress_bar("Predicting", None, " rows"),
    ):
        server = _Server(export, keep)
        for _, rows in reading.rows(files):
            for start in range(0, len(rows), _BATCH_ROWS):
                write(batch := server.answer(rows, start))
                advance(len(batch))
            count, failed = count + len(rows), failed + len(rows.faults)
        if not count:
            write(server.answer_nothing(reading.request.fields))
    return count, failed


def _reading(export: Export, file: InputFile, keep: list[str]) -> Reading:
    """As the job's source is read, but only the input fields; a file of another format says so by its extension."""
    job, description = export.job, export.description
    needed = job.needed_fields()
    fields = {
        name: dataclasses.replace(needed[name], shape=tuple(description["fields"][name]["shape"]))
        for name in description["signature_names"]
    }
    fields |= {_KEPT + name: Field(name, "raw", ("--keep",)) for name in keep}
    first = next(iter(job.source.paths_by_split().values()))
    own = job.source.format or format_by_extension(first if isinstance(first, str) else first[0])
    source = job.source.model_copy(update={"format": format_by_extension(file.path) or own})
    labels = tuple(job.source.fields.get(name, name) for name, field in needed.items() if not field.is_input)
    return Reading(Request(source, fields, is_training=False, labels=labels), description["conventions"])


class _Server:
    def __init__(self, export: Export, keep: list[str]) -> None:
        self._outputs: list[str] = export.description["outputs"]
        self._names: dict[str, str] = export.description["signature_names"]
        # A kept field is often the label, whose name the prediction has.
        taken = {*self._outputs, "error"}
        self._kept = {_KEPT + name: f"{name}_input" if name in taken else name for name in keep}
        self._error = "row_error" if "error" in self._outputs else "error"
        self._loaded = tf.saved_model.load(export.folder)

    def answer(self, rows: Rows, start: int) -> pa.RecordBatch:
        columns = {name: column[start : start + _BATCH_ROWS] for name, column in rows.columns.items()}
        places = rows.places[start : start + _BATCH_ROWS]
        errors: list[str | None] = [None] * len(places)
        for index, fault in rows.faults.items():
            if 0 <= index - start < len(places):
                cause = f"{fault.field}: {fault.reason}: {quoted(fault.value)}" if fault.field else fault.reason
                errors[index - start] = f"row {places[index - start]}: {cause}"
        error = pa.array(errors, pa.string())
        usable = error.is_null().to_numpy(zero_copy_only=False)

        fields = {alias: to_tensor(columns[name].filter(usable)) for name, alias in self._names.items()}
        served = self._loaded.signatures["serving_default"](**fields)
        back_in_place = pa.array(np.cumsum(usable) - 1, mask=~usable)
        answers = {name: _as_arrow(served[name].numpy()).take(back_in_place) for name in self._outputs}
        return pa.record_batch(
            {name: columns[key] for key, name in self._kept.items()} | answers | {self._error: error}
        )

    def answer_nothing(self, fields: dict[str, Field]) -> pa.RecordBatch:
        columns = {name: pa.array([], pa.type_for_alias(field.dtype)) for name, field in fields.items()}
        return self.answer(Rows(columns, np.empty(0, int)), 0)


def _as_arrow(values: Any) -> pa.Array:
    if values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.array(values, pa.string() if values.dtype == object else None)
