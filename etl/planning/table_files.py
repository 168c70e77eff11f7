"""Where the tables of a job are now."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from etl.files.listing import InputFile
from etl.parsing.conventions import Conventions
from etl.read import in_memory
from etl.read.inputs import Inputs, source_files
from etl.read.new_files import Input, files_like
from etl.read.table_reports import of_table
from fullpass_common.errors import DataError, JobError, listed, quoted, suggestion
from fullpass_common.files import storage
from transforms.artifacts.prepared import Transform
from transforms.job.definition import Job
from transforms.job.lineage import SOURCE
from transforms.job.sections import IN_MEMORY, Source


class _OfTableError(DataError):
    """It says already which table it is about."""


def table_names(job: Job) -> list[str]:
    """Those that `--table` takes."""
    return list(dict.fromkeys([*job.tables, *map(job.lineage.table_of, job.history)]))


@dataclasses.dataclass(frozen=True)
class TableFiles:
    job: Job
    folder: str | None = None
    """For the files of tables that are in memory."""
    stored: Mapping[str, Any] | None = None
    """How each was read when the data was prepared, if that is to hold."""
    replaced: Mapping[str, Input] = dataclasses.field(default_factory=dict)
    out: str | None = None
    """What an earlier run has written there is no table."""

    @classmethod
    def of(cls, transform: Transform, replaced: Mapping[str, Input] | None = None) -> "TableFiles":
        """`replaced` is by the names that `--table` takes."""
        job, lineage, names = transform.job, transform.job.lineage, table_names(transform.job)
        for name in (replaced or {}).keys() - set(names):
            choices = f"Its tables are {listed(names)}" if names else "It has none; remove the flag"
            raise JobError(f"--table {quoted(name)}: the job has no such table.{suggestion(name, names)} {choices}.")
        by_table = {name if name == SOURCE else lineage.table_of(name): each for name, each in (replaced or {}).items()}
        return cls(job, stored=transform.manifest.get("tables", {}), replaced=by_table)

    def names(self) -> list[str]:
        """Of the tables that were read for the data, with the source if history comes from it."""
        tables = map(self.job.lineage.table_of, [*self.job.join, *self.job.history])
        return [name for name in dict.fromkeys(tables) if self.stored_for(name)]

    def for_workers(self) -> "TableFiles":
        """For rows that a PTransform gives. The source's files count only as the history of new rows."""
        source = self.job.source if self.stored is not None else self.job.for_workers().source
        return dataclasses.replace(self, job=self.job.model_copy(update={"source": source}))

    def stored_for(self, table: str) -> Mapping[str, Any]:
        return (self.stored or {}).get(table, {})

    def conventions(self, table: str) -> Conventions:
        return dict(self.stored_for(table).get("conventions", {}))

    def find(self, table: str, columns: Iterable[str] = ()) -> tuple[list[InputFile], Source]:
        """Its files, and the source that reads them."""
        source = self.job.source if table == SOURCE else self.job.tables[table]
        with self.explained(table):
            if table in self.replaced:
                return files_like(source, self.stored_for(table).get("format"), self.replaced[table], columns)
            if source.is_beam or (isinstance(source.data, str) and source.data == IN_MEMORY):
                raise DataError("its rows were in no file when the data was prepared.")
            if source.data is None:
                return source_files(source, self.out), source.without_lists()
            folder = storage.make_folder(f"{self.folder}/table-{[SOURCE, *self.job.tables].index(table)}")
            return in_memory.as_files(in_memory.table_of(source), source, folder)

    def digest(self) -> str:
        """Of what the tables beside the source hold."""
        digests = []
        for name, table in self.job.tables.items():
            with self.explained(name):
                digests.append(Inputs.of(table, self.out).digest())
        return hashlib.sha256(ascii(digests).encode()).hexdigest()[:32]

    def job_key(self, table: str) -> str:
        return "history" if table == SOURCE else self.job.lineage.job_key(table)

    @contextlib.contextmanager
    def explained(self, table: str) -> Iterator[None]:
        """The readers speak of the source, and do not know what a file is read for."""
        try:
            yield
        except _OfTableError:
            raise
        except DataError as error:
            key = self.job_key(table)
            cause = f"history comes from the job's source: {error}" if table == SOURCE else of_table(str(error), key)
            is_moved = self.stored is not None and table not in self.replaced
            raise _OfTableError(cause + f"\nTo read other files, add --table {table}=PATH." * is_moved) from None
