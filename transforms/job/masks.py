"""A mask is checked against its image, so the two must be read with the same row."""

from transforms.heads.base import Head
from transforms.job.lineage import Lineage
from transforms.options import refuse


def refuse_joined_masks(head: Head, lineage: Lineage) -> None:
    """A table's files are read, and resized, before any row asks for them."""
    if head.feature is None or head.unit != "pixel" or head.original:
        return
    for column in (head, head.feature):
        if lineage.lookup_of(field := column.sources[0]):
            cure = f"Derive its path, as `derive: {{{column.name}_path: {field}}}` does, and name that in `from`."
            refuse(f"a mask and its image cannot be joined as they are. {cure}", column.section, column.name)
