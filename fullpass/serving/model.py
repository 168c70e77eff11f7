"""One export, ready to answer many requests at once. Each gets what it would have got alone."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np
import pyarrow as pa

from etl.earlier_transform import fields_as_prepared
from etl.formats.base import Request
from etl.parsing.media import as_bytes_column
from etl.predict.observed import observed_fields
from etl.staging.files import joined
from etl.staging.row_keys import ENTITY, ORDER, key_fields
from fullpass.serving.columns import checked, each_cell
from fullpass.serving.conversion import Conversion
from fullpass.serving.histories import AHEAD
from fullpass.serving.instances import Cells, Inputs, field_keys
from fullpass.serving.protocol import EXAMPLES, FIELDS, Query, Reply, binary_content, is_binary
from fullpass.serving.signatures import REFUSALS, Signatures
from transforms.artifacts.exports import Export
from transforms.artifacts.graph import names_ahead, steps_ahead

# A few bytes of JSON can stand for a whole tensor that is missing, or ask for a thousand probabilities.
_ROWS, _INPUT_VALUES = 100_000, 2**25
_GATHERED_BYTES = 2**24
_BYTES_IN_A_ROW = 16
_EXAMPLES_KEY = "examples"


@dataclasses.dataclass
class _Call:
    """A request on its way to its reply."""

    body: bytes
    reply: Reply | None = None
    query: Query = dataclasses.field(init=False)
    cells: Cells = dataclasses.field(init=False)
    rows: pa.RecordBatch = None

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.reply = Reply.of_error(error)


class Model:
    def __init__(self, folder: str, tables: Mapping[str, str] | None = None) -> None:
        export = Export(folder)
        self.folder, name = export.folder, os.path.basename(export.folder)
        self.version = int(name) if name.isascii() and name.isdigit() else 1
        placing = key_fields(export.job, export.job.needed_fields())
        ordering = {key: field for key, field in placing.items() if key in (ENTITY, ORDER)}
        self._conversion = Conversion(export, ordering | observed_fields(export), tables)
        self._signatures = Signatures(export, self._conversion)
        self.definitions = self._signatures.definitions()
        self._inputs = _inputs(export, self._signatures, self._conversion)
        self.bytes_in_a_batch = _BYTES_IN_A_ROW * self._signatures.most_rows
        """Of requests, whose replies are all held until the last is made."""
        job, fields = export.job, fields_as_prepared(export, inputs_only=True).values()
        is_padded = any(each.varies_in_length() for each in job.features.values())
        is_padded = is_padded or any(None in (field.shape or ()) for field in fields)
        # In an older export, the user's own model may ignore the masks.
        sees_padding = is_padded and not export.manifest["model"]["heeds_masks"]
        # The longest of serialized windows sets the length of all.
        self._shares_calls = {FIELDS: not sees_padding, EXAMPLES: not (sees_padding or job.window)}
        for decode in Request(job.source, {field.name: field for field in fields}).decoders:
            decode.load()
        self._warm_up(job.window.length if job.window else None)

    def answer(self, bodies: list[bytes]) -> list[Reply]:
        calls = [_Call(body) for body in bodies]
        for call in calls:
            with call.failing_alone():
                self._read(call)
        shared = [call for call in _open(calls) if call.rows is None and self._conversion.can_share(call.cells)]
        _attempt(self._convert_together, shared)
        for gathered in self._converted(_open(calls)):
            kinds: dict[Any, list[_Call]] = {}
            for call in _open(gathered):
                kind = (call.query.signature, call.cells.steps, call.cells.steps_ahead)
                kinds.setdefault(kind if self._shares_calls[call.query.signature] else id(call), []).append(call)
            for alike in kinds.values():
                _attempt(self._answer, alike)
            for call in gathered:
                call.rows = None
        return [cast(Reply, call.reply) for call in calls]

    def _warm_up(self, steps: int | None) -> None:
        """A signature's first call builds its graph, even one that is refused for having no image or sound."""
        with contextlib.suppress(*REFUSALS):
            self._signatures.call(self._conversion.blank((steps or 1) + steps_ahead(self._signatures.manifest)), steps)
        with contextlib.suppress(*REFUSALS):
            self._signatures.answer(EXAMPLES, _as_examples([b""]), None)

    def _read(self, call: _Call) -> None:
        call.query = Query.parse(call.body)
        call.cells = self._inputs[call.query.signature].cells(call.query)
        if call.query.signature == EXAMPLES:
            call.rows = _as_examples(each_cell(call.cells, _EXAMPLES_KEY, _serialized))
        else:
            call.cells = checked(call.cells, self._conversion.fields)

    def _convert_together(self, calls: list[_Call]) -> None:
        """A request that is left without rows is converted alone, which names its fault if it has one."""
        if len(calls) > 1:
            for call, rows in zip(calls, self._conversion.together([call.cells for call in calls]), strict=True):
                call.rows = rows

    def _converted(self, calls: list[_Call]) -> Iterator[list[_Call]]:
        """As many at a time as fit a bound on memory."""
        gathered, size = [], 0
        for call in calls:
            if call.rows is None:
                with call.failing_alone():
                    call.rows = self._conversion.alone(call.cells)
                    size += call.rows.nbytes
            gathered.append(call)
            if size > _GATHERED_BYTES:
                yield gathered
                gathered, size = [], 0
        yield gathered

    def _answer(self, calls: list[_Call]) -> None:
        signature, steps = calls[0].query.signature, calls[0].cells.steps
        rows = joined([call.rows for call in calls])
        if self._signatures.histories and steps:
            if ahead := calls[0].cells.steps_ahead:
                rows = rows.append_column(AHEAD, pa.array(np.arange(len(rows)) % steps >= steps - ahead))
            self._signatures.histories.check(rows, steps)
        try:
            outputs = self._signatures.answer(signature, rows, steps)
        except REFUSALS as error:
            if len(calls) > 1:
                raise
            raise self._signatures.refusal(signature, rows, steps, error) from None
        start = 0
        for call in calls:
            stop = start + len(call.rows) // (steps or 1)
            call.reply, start = call.query.reply({name: values[start:stop] for name, values in outputs.items()}), stop


def _inputs(export: Export, signatures: Signatures, conversion: Conversion) -> dict[str, Inputs]:
    source, window = export.job.source, export.job.window
    rows = min(_ROWS, _INPUT_VALUES // signatures.input_width, signatures.most_rows)
    length = window.length if window else 1
    usual, aliases = conversion.needed(frozenset()), export.manifest["signature_names"]

    def needed(given: frozenset[str]) -> list[str]:
        return [field.name for key, field in conversion.needed(given).items() if key not in (ENTITY, ORDER)]

    keys = field_keys({name: aliases.get(name, name) for name in needed(frozenset())}, source.fields)
    ordering = [field.name for field in usual.values() if field.name not in keys]
    others = {name: [source.fields.get(name, name), name] for name in ordering}
    known, lineage = names_ahead(export.manifest), export.job.lineage
    ahead = {name: [f"{name}_ahead", known.get(name, "")] for name in sorted(lineage.behind(known) & keys.keys())}
    most, given = max(rows, length + export.job.reach), conversion.may_be_given
    return {
        FIELDS: Inputs(keys, most, bool(window), source.decode, others, given, needed, ahead),
        EXAMPLES: Inputs({_EXAMPLES_KEY: [_EXAMPLES_KEY]}, max(rows // length, 1)),
    }


def _attempt(step: Callable[[list[_Call]], None], calls: list[_Call]) -> None:
    """Where a step fails for several, it is taken for each half, until those at fault are alone with their errors."""
    if len(calls) == 1:
        with calls[0].failing_alone():
            step(calls)
    elif calls:
        try:
            step(calls)
        except Exception:
            _attempt(step, calls[: len(calls) // 2])
            _attempt(step, calls[len(calls) // 2 :])


def _open(calls: list[_Call]) -> list[_Call]:
    return [call for call in calls if call.reply is None]


def _serialized(value: Any) -> bytes:
    if not is_binary(value):
        raise ValueError('send a serialized tf.train.Example as {"b64": "..."}')
    return binary_content(value)


def _as_examples(serialized: list[Any]) -> pa.RecordBatch:
    return pa.record_batch({_EXAMPLES_KEY: as_bytes_column(serialized)})
