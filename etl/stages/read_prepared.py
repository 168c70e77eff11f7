"""`etl.ReadPrepared`: the stored records of a split."""

import math
import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from etl.files.listing import InputFile
from etl.formats.base import Request
from etl.formats.tfrecord import TfrecordReader
from fullpass_common.errors import DataError
from fullpass_common.files import storage
from runners.steps import flat_step
from transforms.artifacts.prepared import Prepared
from transforms.fields import Field
from transforms.job.sections import Source


class ReadPrepared(beam.PTransform):
    """Gives Arrow record batches with a column for each stored key, as the manifest lists them under `records`.

    A single value is a plain column. An array is one flat list for each record.
    """

    def __init__(self, out: str | os.PathLike[str], split: str = "train") -> None:
        super().__init__()
        prepared = Prepared(out)
        self._shards, self._layout = prepared.shards(split), prepared.manifest["records"]

    def expand(self, pipeline: Any) -> beam.PCollection:
        return pipeline | "ListShards" >> beam.Create(self._shards) | "Read" >> flat_step(_records, self._layout)


def _records(shard: str, layout: dict[str, Any]) -> Iterator[pa.RecordBatch]:
    request = Request(Source(path=shard), {key: Field(key, "raw", ("the manifest",)) for key in layout})
    for rows in TfrecordReader(InputFile(shard, 0, "train"), request).read(None):
        if rows.faults:
            raise DataError(f"{storage.shown(shard)} is damaged. Run `fullpass prepare` with --force.")
        yield pa.record_batch({key: _in_shape(rows.columns[key], **entry) for key, entry in layout.items()})


def _in_shape(lists: pa.Array, dtype: str, shape: list[int | None]) -> pa.Array:
    kind = pa.type_for_alias(dtype)
    if None in shape:
        return lists.cast(pa.list_(kind)).fill_null([])
    values = lists.flatten().cast(kind)
    return pa.FixedSizeListArray.from_arrays(values, math.prod(size or 1 for size in shape)) if shape else values
