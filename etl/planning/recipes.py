"""Settles how a job's computed fields get their values: reads a little of each table, and tries all on that."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from etl.computing.events import VALUE, events_in
from etl.computing.frame import Frame
from etl.computing.recipe import INPUT, Kind, Lookup, Recipe, Use, as_text_key
from etl.computing.sql import type_name
from etl.files.listing import InputFile
from etl.formats.base import Request, Rows
from etl.formats.registry import open_reader
from etl.index.index import Index, Window
from etl.parsing.converter import Converter
from etl.planning import trial
from etl.planning.column_types import found_types, typed_fields
from etl.planning.table_files import TableFiles
from etl.planning.uses import Need, Uses
from etl.read.reading import Reading, Table, looked_at, probe_source
from fullpass_common.errors import JobError, quoted
from fullpass_common.files import storage
from transforms.fields import Field
from transforms.job.lineage import SOURCE, Lineage
from transforms.job.sections import Source
from transforms.job.tables import seconds_in
from transforms.sql.expression import parse

Probe = Callable[[Request], Reading]


def with_tables(
    tables: TableFiles, files: list[InputFile], request: Request, probe: Probe, filters: bool = True
) -> Reading:
    """How to read these files for the request's fields, some of which may be computed.

    `probe` settles the reading of the columns that the files have. `filters` says whether `where` applies. New files
    take their history from the job's source. With no files, the rows are those of requests, and are no events.
    """
    text_keys: set[tuple[str, str]] = set()
    while tables.job.computes:
        try:
            return _Planner(tables, files, request, filters, text_keys).reading(probe)
        except trial.TextKeyError as found:
            text_keys.add(found.args)
    return probe(request)


def for_given(reading: Reading, names: Iterable[str]) -> Reading:
    """For requests that bring these joined or history fields along."""
    assert reading.recipe
    lineage = reading.recipe.lineage.with_given(names)
    uses = Uses(INPUT, lambda table: lineage if table == INPUT else Lineage(), ())
    for key, field in reading.request.fields.items():
        if lineage.is_computed(field.name):
            uses.add_field(key, field)
    # The one derived field that an expression may be given is the time of a step ahead.
    types: dict[str, Kind] = dict.fromkeys(lineage.given & lineage.derive.keys(), "time")
    types |= reading.recipe.types
    columns: dict[str, Field] = {}
    for use, needs in uses.columns[INPUT].items():
        table = lineage.join.get(use.name.partition(".")[0]) if use.name in lineage.given else None
        columns |= typed_fields(table or Source.model_construct(), {use: needs}, types, {})
    columns = {key: reading.recipe.columns.get(key, field) for key, field in columns.items()}
    recipe = dataclasses.replace(reading.recipe, lineage=lineage, columns=columns, types=types)
    return dataclasses.replace(reading, recipe=recipe)


class _Planner:
    def __init__(
        self,
        tables: TableFiles,
        files: list[InputFile],
        request: Request,
        filters: bool,
        text_keys: set[tuple[str, str]],
    ) -> None:
        self._text_keys, self._first_events = text_keys, dict[str, pa.Array]()
        self._tables, self._files, self._request, job = tables, files, request, tables.job
        self._rows = INPUT if request.is_new else SOURCE
        self._lineage, self._where = job.for_workers().lineage, parse(job.where) if job.where and filters else None
        self._lineage_of = functools.cache(self._find_lineage)
        self._files_of = functools.cache(self._find_files)
        self._first_rows = functools.cache(self._read_first_rows)
        self._readings: dict[str, Reading] = {}
        self._lookups: dict[str, Lookup] = {}

        own_events = (SOURCE, INPUT) if request.is_new and files else (SOURCE,)
        texts = {name for name, field in job.needed_fields().items() if field.form == "text" and not field.also_number}
        texts -= self._lineage.named().union(parse(job.where).names if job.where else ())
        self._uses = Uses(self._rows, self._lineage_of, own_events, texts)
        for key, field in request.fields.items():
            if self._uses.lineage.is_computed(field.name):
                self._uses.add_field(key, field)
        for name in self._where.names if self._where else ():
            self._uses.add(self._rows, Use(name), Need("where", is_optional=True))

    def reading(self, probe: Probe) -> Reading:
        for table in self._uses.columns.keys() - {self._rows}:
            with self._tables.explained(table):
                self._readings[table] = self._of_other_table(table)
        self._readings[self._rows] = self._of_table(self._rows, self._request, probe)
        self._group_lookups()
        is_fresh = self._tables.stored is None
        for lookup in sorted(self._lookups.values(), key=lambda lookup: self._lineage.levels[lookup.name]):
            self._lookups[lookup.name] = self._tried(lookup, is_fresh)
        reading = self._with_lookups(self._rows)
        others = {
            table: Table(self._files_of(table)[0], self._with_lookups(table), self._tables.job_key(table))
            for table in sorted(self._readings.keys() - {self._rows})
        }
        return dataclasses.replace(self._with_shapes(reading) if is_fresh else reading, tables=others)

    def _find_files(self, table: str) -> tuple[list[InputFile], Source]:
        if table == self._rows:
            return self._files, self._request.source
        return self._tables.find(table, [use.name for use in self._uses.columns.get(table, ())])

    def _find_lineage(self, table: str) -> Lineage:
        """The events of another `source` have the derived fields too, unless they have a column of that name."""
        if table in self._lineage.join:
            return Lineage()
        if table not in (SOURCE, INPUT):
            with self._tables.explained(table):
                present = _columns_of(*self._tables.find(table)) if self._lineage.derive else []
            return Lineage(self._lineage.derive, time=self._lineage.time).with_given(present)
        source = self._request.source
        if table == INPUT and source.is_beam:
            return self._lineage.with_given(source.columns or ())
        if table == self._rows and self._tables.stored is None and not (source.is_beam and not source.read):
            self._refuse_shadows()
        return self._lineage

    def _refuse_shadows(self) -> None:
        for name in filter(self._lineage.is_computed, _columns_of(self._files, self._request.source)):
            key = self._lineage.job_key(self._lineage.lookup_of(name) or name)
            cause = f"{storage.shown(self._files[0].path)} has a column {quoted(name)} too"
            raise JobError(f"{key}: {cause}, so it is not clear which is meant. Give this another name.")

    def _of_other_table(self, table: str) -> Reading:
        files, source = self._files_of(table)
        is_new, trained = table in self._tables.replaced, self._tables.conventions(table)
        if is_new:
            for needs in self._uses.columns[table].values():
                needs[:] = [dataclasses.replace(need, is_optional=False) for need in needs]
        labels = self._labels_of_source(source) if table == SOURCE else ()
        request = Request(source, {}, is_new=is_new, compact=self._request.compact, labels=labels)
        return self._of_table(table, request, lambda request: probe_source(files, request, trained))

    def _labels_of_source(self, source: Source) -> tuple[str, ...]:
        """Which its test files may lack, even where they have no header."""
        return tuple(source.fields.get(name, name) for name in self._tables.job.answer_fields())

    def _of_table(self, table: str, request: Request, probe: Probe) -> Reading:
        uses, stored = self._uses.columns[table], self._tables.stored_for(SOURCE if table == INPUT else table)
        recipe = Recipe(table, self._lineage_of(table), {}, {}, where=self._where if table == self._rows else None)
        written = self._written_times(uses) if table in (SOURCE, INPUT) else {}
        known: dict[str, Kind] = dict.fromkeys(written, "time")
        known |= {**request.source.types, **stored.get("types", {})}
        known |= {as_text_key(column): "text" for own, column in self._text_keys if own == table}
        types = found_types(self._files_of(table)[0], recipe.of_file(request), uses, known)
        columns = typed_fields(request.source, uses, types, stored.get("columns", {}))
        columns |= {
            key: dataclasses.replace(field, **written[field.name])
            for key, field in columns.items()
            if field.as_moments and field.name in written
        }
        reading = probe(dataclasses.replace(recipe, columns=columns).of_file(request))
        probed = reading.request.fields
        recipe = dataclasses.replace(
            recipe, types=types, columns={key: probed.get(key, columns[key]) for key in columns}
        )
        # In their first order, and without those that the probe has found the files to lack.
        fields = {
            key: probed.get(key, field)
            for key, field in request.fields.items()
            if key in probed or recipe.lineage.is_computed(field.name)
        }
        width = Index(tuple(map(self._window, self._uses.asks[table])), pa.nulls(0)).width
        batch_bytes = max(reading.request.batch_bytes // width, min(reading.request.batch_bytes, 2**12))
        request = dataclasses.replace(reading.request, fields=fields, batch_bytes=batch_bytes)
        return dataclasses.replace(reading, request=request, recipe=recipe)

    def _written_times(self, uses: Iterable[Use]) -> dict[str, dict[str, Any]]:
        """A column that orders the rows is read by its feature's `format`, as it is for the split."""
        fields, ordering = self._tables.job.needed_fields(), {use.name for use in uses if use.kind == "order"}
        options = {
            name: {"time_format": field.time_format, "earliest_year": field.earliest_year}
            for name, field in fields.items()
        }
        return {name: own for name, own in options.items() if name in ordering and any(own.values())}

    def _window(self, name: str) -> Window:
        if join := self._lineage.join.get(name):
            span = {"span": _microseconds(join.within)} if join.within else {}
            return Window(name, "last", most=1, includes_now=True, **span)
        history = self._lineage.history[name]
        window = Window(name, history.aggregate)
        if isinstance(history.over, str):
            window = dataclasses.replace(window, span=_microseconds(history.over))
        most = 1 if history.last else history.over
        return dataclasses.replace(window, most=most) if isinstance(most, int) else window

    def _group_lookups(self) -> None:
        groups: dict[object, list[str]] = {}
        asked = {name for names in self._uses.asks.values() for name in names}
        for name, own in (self._lineage.join | self._lineage.history).items():
            if name in asked:
                groups.setdefault((self._uses.events_of(name), tuple(own.by)), []).append(name)
        for first, *others in groups.values():
            by = tuple((self._lineage.join.get(first) or self._lineage.history[first]).by)
            index = Index(tuple(map(self._window, [first, *others])), pa.nulls(0))
            key, is_join = self._lineage.job_key(first), first in self._lineage.join
            self._lookups[first] = Lookup(first, key, self._uses.events_of(first), by, index, is_join)

    def _with_lookups(self, table: str) -> Reading:
        reading = self._readings[table]
        assert reading.recipe

        def among(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(name for name, own in self._lookups.items() if own.names & set(names))

        asks, gives = among(self._uses.asks[table]), among(self._uses.gives[table])
        recipe = dataclasses.replace(reading.recipe, lookups=dict(self._lookups), asks=asks, gives=gives)
        if table == INPUT:
            recipe = dataclasses.replace(recipe, types=recipe.types | self._types_of_answers())
        return dataclasses.replace(reading, recipe=recipe)

    def _types_of_answers(self) -> dict[str, Kind]:
        """For requests that bring them along."""
        arrays: dict[str, pa.DataType] = {}
        for lookup in self._lookups.values():
            if lookup.is_join:
                pairs = sorted(
                    zip(lookup.events.values, lookup.index.blank.type, strict=True),
                    key=lambda pair: pair[0].kind != "key",
                )
                arrays |= {f"{lookup.name}.{use.name}": child.type for use, child in pairs if use.needs_type}
            else:
                arrays |= {each.name: each.type for each in lookup.index.answer_types()}
        kinds: dict[str, Kind] = {"number": "number", "time": "time", "text": "text"}
        return {name: kinds.get(type_name(kind), "raw") for name, kind in arrays.items()}

    def _first_frame(self, table: str) -> Frame:
        """Of its first rows, for which each lookup that has been tried answers with some of its first events."""
        reading = self._with_lookups(table)
        assert reading.recipe
        converter, rows = self._first_rows(table)
        samples = ((name, events) for name, events in self._first_events.items() if len(events))
        answers = {name: self._lookups[name].index.sample_answers(events, len(rows)) for name, events in samples}
        return Frame(converter, rows, reading.recipe, answers)

    def _read_first_rows(self, table: str) -> tuple[Converter, Rows]:
        converter, rows = next(looked_at(self._files_of(table)[0], self._readings[table]))
        converter.learn(rows)
        return converter, rows

    def _tried(self, lookup: Lookup, is_fresh: bool) -> Lookup:
        """With the type of its values."""
        with (
            self._tables.explained(lookup.events.table)
            if lookup.events.table != self._rows
            else contextlib.nullcontext()
        ):
            theirs = self._first_frame(lookup.events.table)
            found = events_in(theirs, lookup, lookup.events.table)
        assert found
        blank = pa.concat_arrays([found.events[VALUE][:0]])
        lookup = dataclasses.replace(lookup, index=dataclasses.replace(lookup.index, blank=blank))
        if not is_fresh:
            return lookup
        self._lookups[lookup.name], self._first_events[lookup.name] = lookup, found.events[VALUE]
        return trial.tried(lookup, self._first_frame(self._rows), theirs)

    def _with_shapes(self, reading: Reading) -> Reading:
        joined = {}
        for key, field in reading.request.fields.items():
            join, _, column = key.partition(".")
            if key == field.name and self._uses.lineage.lookup_of(key) in self._lineage.join:
                recipe = self._readings[join].recipe
                assert recipe
                joined[key] = dataclasses.replace(recipe.columns[Use(column, "field").key], name=key)
        return dataclasses.replace(
            reading, request=trial.with_shapes(reading.request, self._first_frame(self._rows), joined)
        )


def _columns_of(files: list[InputFile], source: Source) -> list[str]:
    if source.zipped:
        return [name for part in source.zipped for name in part.fields]
    listed = open_reader(files[0], Request(source, {})).list_columns()
    return [*(column.name for column in listed), *source.fields]


def _microseconds(duration: str) -> float:
    return round((seconds_in(duration) or 0) * 1e6)
