"""The training rows as tf.Transform takes them. Between two steps, a runner holds only where they are staged."""

import dataclasses
import math
import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

from etl.staging.files import StagedFile, joined
from etl.staging.splitting import Splitter
from fullpass_common.terminal.progress import advance
from transforms.fields import FILE_FORMS, Field

_PIXELS_AT_A_TIME = 2**22


@dataclasses.dataclass(frozen=True)
class TrainingRows:
    """Those of a staged file, in some of its columns."""

    file: StagedFile
    splitter: Splitter
    columns: Sequence[str]
    at_a_time: int | None = None

    def load(self) -> pa.RecordBatch:
        rows = joined(self.file.batches(columns=[*self.columns, *self.splitter.columns]))
        is_training = self.file.splits(rows, self.splitter) == 0
        rows = rows.select(self.columns)
        return rows if is_training.all() else rows.filter(is_training)

    def batches(self) -> Iterator[pa.RecordBatch]:
        rows = self.load()
        for start in range(0, len(rows), step := self.at_a_time or self.file.rows):
            yield rows.slice(start, step)
        advance(self.file.rows)

    def reference(self) -> pa.RecordBatch:
        """A batch of no rows that stands for these, until the graph is ready for them."""
        return pa.record_batch({}, metadata={"reference": pickle.dumps(self)})

    @staticmethod
    def of(reference: pa.RecordBatch) -> "TrainingRows":
        return pickle.loads(reference.schema.metadata[b"reference"])


def rows_at_a_time(fields: dict[str, Field]) -> int | None:
    """None for a whole staged file. Images grow as they are decoded."""
    shapes = (field.shape or () for field in fields.values() if field.form == "image")
    pixels = sum(math.prod(size or 1 for size in shape) for shape in shapes)
    return max(_PIXELS_AT_A_TIME // pixels, 1) if pixels else None


def adapter_config(fields: dict[str, Field]) -> tfxio.TensorAdapterConfig:
    """From which tf.Transform takes the types and shapes of the graph's inputs."""
    types, representations = {}, {}
    for name, field in fields.items():
        is_file = field.form in FILE_FORMS
        types[name] = pa.large_list(pa.type_for_alias("large_binary" if is_file else field.dtype))
        representation: dict[str, object] = {"ragged_tensor": {"feature_path": {"step": [name]}}}
        if None not in field.tensor_shape:
            shape = {"dim": [{"size": size} for size in field.tensor_shape]}
            representation = {"dense_tensor": {"column_name": name, "shape": shape}}
        representations[name] = schema_pb2.TensorRepresentation(**representation)
    return tfxio.TensorAdapterConfig(pa.schema(types), representations)
