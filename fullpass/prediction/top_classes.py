"""`predict --top K`: the likeliest classes, in place of a probability for each."""

import numpy as np
import pyarrow as pa

from fullpass_common.errors import JobError
from fullpass_common.files import storage
from transforms.artifacts.exports import Export


def require_classes(export: Export, top: int | None) -> None:
    if top is not None and top < 1:
        raise JobError(f"top is {top}. Give a whole number above 0.")
    if top and not any(head.has_classes and head.unit != "pixel" for head in export.heads):
        raise JobError(f"--top: {storage.shown(export.folder)} gives no probabilities of classes. Remove it.")


def with_top_classes(answers: dict[str, pa.Array], export: Export, top: int | None) -> dict[str, pa.Array]:
    found = {}
    for name, column in answers.items():
        head = name.removesuffix("_probabilities")
        if not (top and head != name and (classes := export.manifest["heads"].get(head, {}).get("classes"))):
            found[name] = column
            continue
        for rank, (names, chances) in enumerate(_ranked(column, pa.array(classes), top), 1):
            found |= {f"{head}_top{rank}": names, f"{head}_top{rank}_probability": chances}
    return found


def _ranked(column: pa.Array, classes: pa.Array, top: int) -> list[list[pa.Array]]:
    """For each rank, the names and the probabilities. They keep any axes before that of the classes."""
    is_null = column.is_null()
    if pa.types.is_list(column.type):
        offsets = np.append(0, np.cumsum(column.value_lengths().fill_null(0))).astype(np.int32)
        inner = _ranked(column.flatten(), classes, top)
        return [[pa.ListArray.from_arrays(offsets, each, mask=is_null) for each in pair] for pair in inner]
    size = column.type.list_size
    values = column.values.slice(column.offset * size, len(column) * size)
    if pa.types.is_nested(values.type):
        inner = _ranked(values, classes, top)
        return [[pa.FixedSizeListArray.from_arrays(each, size, mask=is_null) for each in pair] for pair in inner]
    chances, mask = values.to_numpy(zero_copy_only=False).reshape(-1, size), np.asarray(is_null)
    return [
        [classes.take(pa.array(ids, mask=mask)), pa.array(chances[np.arange(len(ids)), ids], mask=mask)]
        for ids in np.argsort(-chances, axis=1, kind="stable")[:, :top].T
    ]
