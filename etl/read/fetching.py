"""`format: beam`: a pass before the others, which runs the user's own read and puts its rows into files."""

import dataclasses
import os
import uuid
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from etl.columns.structs import paths_in
from etl.files.listing import InputFile
from etl.read.in_memory import column_of_cells
from fullpass_common.errors import DataError, FullpassError, JobError
from fullpass_common.files import storage
from transforms.job.sections import Source

if TYPE_CHECKING:
    from runners.base import Engine

_PASS = "fetch"
_FILE_BYTES = 8 * 2**20
_FIRST_ROWS = 64


@dataclasses.dataclass(frozen=True)
class _Fetched:
    path: str
    size: int
    columns: list[str]


def fetch_rows(source: Source, engine: "Engine") -> tuple[list[InputFile], Source]:
    """The files, and the source with the names of all columns in them."""
    import apache_beam as beam

    scratch = engine.scratch
    folder = storage.make_folder(f"{scratch.folder}/source.read")

    class WriteFiles(beam.DoFn):
        def start_bundle(self) -> None:
            self.filer = _Filer(folder)

        def process(self, element: Any) -> Iterator[_Fetched]:
            yield from scratch.guarded(self.filer.add, element) if self.filer.must_look_at(element) else ()

        def finish_bundle(self) -> Iterator[Any]:
            yield from map(beam.window.GlobalWindows.windowed_value, scratch.guarded(self.filer.flush))

    def build(pipeline: beam.Pipeline) -> None:
        if not isinstance(read := source.read and source.read(), beam.PTransform):
            raise JobError(f"source.read ({source.read}) returned a {type(read).__name__}. Return a Beam PTransform.")
        rows = pipeline | "Read" >> read | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())
        # A failed attempt leaves files too. The runner passes on the names from only one attempt at each row.
        files = rows | "WriteFiles" >> beam.ParDo(WriteFiles()) | "ListFiles" >> beam.combiners.ToList()
        files | "NoteFiles" >> beam.Map(lambda listed: scratch.save("fetched", listed))

    try:
        engine.run(_PASS, build, None)
    except FullpassError:
        raise
    except Exception as error:
        from runners.following import cause_in

        raise DataError(
            f"source.read ({source.read}) failed: {type(error).__name__}: {cause_in(str(error))}"
        ) from error
    # The first file settles the shapes of tensors, so it should have every key, and many rows.
    fetched = sorted(scratch.load("fetched"), key=lambda file: (-len(file.columns), -file.size))
    if not fetched:
        raise DataError(f"source.read ({source.read}) gave no rows. Check its query or its pattern.")
    columns = list(dict.fromkeys(name for file in fetched for name in file.columns))
    files = [InputFile(file.path, file.size, "train", working_directory=os.getcwd()) for file in fetched]
    return files, source.model_copy(update={"format": "beam", "columns": columns})


class _Filer:
    """Gathers a bundle's rows and record batches into files."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._rows: list[Mapping[str, Any]] = []
        self._rows_at_a_time = _FIRST_ROWS
        self._batches: list[pa.RecordBatch] = []
        self._held = 0

    def must_look_at(self, element: Any) -> bool:
        """Takes a plain row at once, unless it is time to make a batch."""
        if type(element) is not dict or len(self._rows) >= self._rows_at_a_time:
            return True
        self._rows.append(dict(element))
        return False

    def add(self, element: Any) -> list[_Fetched]:
        if isinstance(element, pa.RecordBatch | pa.Table):
            return [file for batch in pa.table(element).to_batches() for file in self._add_batch(batch)]
        if not isinstance(element, Mapping) and not hasattr(element, "_asdict"):
            cure = "Give a dict for each row, or Arrow record batches"
            raise JobError(f"source.read: its PTransform gave a {type(element).__name__}. {cure}.")
        self._rows.append(dict(element) if isinstance(element, Mapping) else element._asdict())
        return self._add_rows() if len(self._rows) > self._rows_at_a_time else []

    def flush(self) -> list[_Fetched]:
        return self._add_rows() + self._write()

    def _add_rows(self) -> list[_Fetched]:
        rows, self._rows = self._rows, []
        if not rows:
            return []
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {str(name): column_of_cells([row.get(name) for row in rows]) for name in names}
        batch = pa.record_batch(columns or {"": pa.nulls(len(rows))})  # a batch with no column has no rows
        self._rows_at_a_time = int(np.clip(_FILE_BYTES / 8 * len(rows) / max(batch.nbytes, 1), 1, 8192))
        return self._add_batch(batch)

    def _add_batch(self, batch: pa.RecordBatch) -> list[_Fetched]:
        written = []
        step = max(_FILE_BYTES * len(batch) // max(batch.nbytes, 1), 1)
        for piece in (batch.slice(start, step) for start in range(0, len(batch), step)):
            self._batches.append(piece)
            self._held += piece.nbytes
            written += self._write() if self._held >= _FILE_BYTES else []
        return written

    def _write(self) -> list[_Fetched]:
        by_schema: dict[pa.Schema, list[pa.RecordBatch]] = {}
        for batch in self._batches:
            by_schema.setdefault(batch.schema.remove_metadata(), []).append(batch)
        self._batches, self._held = [], 0
        return [self._write_file(pa.concat_batches(batches)) for batches in by_schema.values()]

    def _write_file(self, rows: pa.RecordBatch) -> _Fetched:
        path = f"{self._folder}/{uuid.uuid4().hex}.arrow"
        with storage.create(path) as file, pa.ipc.new_file(file, rows.schema) as writer:
            writer.write_batch(rows)
        return _Fetched(path, rows.nbytes, [name for name, _ in paths_in(rows.schema) if name])
