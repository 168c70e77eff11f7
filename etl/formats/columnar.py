"""What Parquet and Arrow share: taking the wanted columns from a record batch."""

import contextlib
import dataclasses
import json

import pyarrow as pa
import pyarrow.compute as pc

from etl.columns.nested import in_usual_types
from etl.columns.structs import Path, column_at, paths_in
from etl.formats.base import Reader


@dataclasses.dataclass(frozen=True)
class Selection:
    paths: dict[str, Path]
    """Of each wanted column that the file has."""
    class_labels: frozenset[Path]
    """Those that Hugging Face has marked so, in which -1 stands for no label."""

    @classmethod
    def of(cls, reader: Reader, schema: pa.Schema) -> "Selection":
        present = paths_in(schema)
        indices = reader.locate([name for name, _ in present])
        return cls({name: present[index][1] for name, index in indices.items()}, _class_labels(schema))

    def columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        return {name: self._column(batch, path) for name, path in self.paths.items()}

    def _column(self, batch: pa.RecordBatch, path: Path) -> pa.Array:
        column = in_usual_types(column_at(batch, path))
        is_label = path in self.class_labels and pa.types.is_signed_integer(column.type)
        return pc.if_else(pc.equal(column, -1), None, column) if is_label else column


def _class_labels(schema: pa.Schema) -> frozenset[Path]:
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"].items()
        return frozenset(
            (name,) for name, kind in features if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
        )
    return frozenset()
