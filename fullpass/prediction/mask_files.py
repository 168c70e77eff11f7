"""Predicted masks go into a folder beside the output, whose rows name them."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from etl.predict.elements import ElementCells
from fullpass.prediction.outputs import working_folder
from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.files.local_copies import draft_folder
from fullpass_common.terminal.interruptions import exhaustion_explained, uninterrupted
from transforms.artifacts.exports import Export
from transforms.artifacts.signature_names import signature_names

_NUMBERED = re.compile(r"[\w.-]+-\d{6,}\.(?:png|npy)")
_MARK = ".predicted"
"""In a folder that `predict` has made. Anybody's masks may have such names."""


@dataclasses.dataclass(frozen=True)
class MaskFiles:
    folder: str
    extensions: dict[str, str]
    """By column."""

    @classmethod
    def of(cls, export: Export, output: str, with_labels: bool = False) -> "MaskFiles":
        masks, suffixes = ElementCells(export).masks, ["", "_label"][: 1 + with_labels]
        extensions = {name + suffix: mask.extension for name, mask in masks.items() for suffix in suffixes}
        return cls(f"{os.path.splitext(output)[0]}_masks", extensions)

    def earlier(self) -> list[str]:
        """Those that another run has written for the same output."""
        names = storage.names_in(self.folder) if self.extensions else ()
        if names and _MARK not in names:
            cause = f"its masks would go into {storage.shown(self.folder)}, which `predict` has not made"
            raise JobError(f"--output: {cause}. Choose another name, or move that folder.")
        return [f"{self.folder}/{name}" for name in filter(_NUMBERED.fullmatch, names)]

    def named(self, batches: Iterable[pa.RecordBatch], draft: str, part: str = "") -> Iterator[pa.RecordBatch]:
        """With paths in place of the masks, which wait below the `draft` folder. Their numbers are their rows'."""
        done, plain = 0, signature_names(self.extensions)
        for batch in batches:
            for column, extension in self.extensions.items():
                paths: list[str | None] = []
                for row, content in zip(itertools.count(done + 1), batch[column].to_pylist()):
                    name = f"{plain[column]}-{part}{row:06}{extension}"
                    paths.append(content and f"{os.path.basename(self.folder)}/{name}")
                    if content:
                        storage.write_bytes(f"{storage.make_folder(f'{draft}/masks')}/{name}", content)
                batch = batch.set_column(batch.column_names.index(column), column, pa.array(paths, pa.string()))
            done += len(batch)
            yield batch

    @contextlib.contextmanager
    def drafted_with(self, output: str) -> Iterator[tuple[str, str]]:
        """A local folder, and a path in it for the output. That and the masks are put in place at the end."""
        with exhaustion_explained(output), working_folder(output) as folder, draft_folder(folder) as local:
            yield local, (draft := f"{local}/{os.path.basename(output)}")
            with uninterrupted():
                self.put_in_place(local)
                storage.move(draft, output)

    def put_in_place(self, draft: str) -> None:
        storage.for_each(storage.remove_file, self.earlier())
        if names := list(filter(_NUMBERED.fullmatch, storage.names_in(f"{draft}/masks"))):
            storage.write_bytes(f"{storage.make_folder(self.folder)}/{_MARK}", b"")
            storage.for_each(lambda name: storage.move(f"{draft}/masks/{name}", f"{self.folder}/{name}"), names)
