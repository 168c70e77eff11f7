"""The prepared folder, where `etl` and `trainer` meet."""

import abc
import contextlib
import copy
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fullpass_common.errors import DataError, JobError, StoreError, listed, quoted
from fullpass_common.files import storage
from fullpass_common.files.checksums import Checksum, damage_to
from transforms.artifacts.packing import Layout, unpacked, unpacked_bytes, unpacked_layout
from transforms.artifacts.series import SERIES_FILE, Series
from transforms.artifacts.wrong_folders import advice
from transforms.column import Column
from transforms.features.base import Feature
from transforms.heads.base import Head
from transforms.heads.element_batches import padded_labels
from transforms.heads.elements import blanked
from transforms.heads.past import Past
from transforms.job.definition import Job
from transforms.job.every import ANY, Every
from transforms.job.job_file import load_job, overridden
from transforms.job.sections import SPLITS
from transforms.lazy import Tensor
from transforms.statistics.profiles import Distribution
from transforms.statistics.row_samples import RowSample, load_samples
from transforms.statistics.stats import Stats

FORMAT_VERSION = 2
_DIMMEST_PICTURE = 63
_COMPARED_BYTES = 2**30  # takes about a second

Manifest = dict[str, Any]


def manifest_path(out: str) -> str:
    return f"{out}/data/manifest.json"


def current_id(out: str) -> str | None:
    """That of the data in a folder, if it has any that can be opened."""
    with contextlib.suppress(DataError, StoreError, JobError, KeyError):
        return Prepared(out).manifest["id"]
    return None


class Transform(abc.ABC):
    """A saved graph, with what is needed to use it. Prepared data has one, and so does each export."""

    manifest: Manifest

    @property
    @abc.abstractmethod
    def job(self) -> Job: ...

    @property
    @abc.abstractmethod
    def graph(self) -> str:
        """The folder that `TransformGraph` opens."""

    @property
    def transform_id(self) -> str:
        """The id of the run that analyzed the data. Data with the same one suits the same models."""
        return self.manifest["transform_id"]

    def stats(self, column: Column) -> Stats:
        return self.manifest[column.section][column.name]

    @property
    def thresholds(self) -> dict[str, float]:
        return {name: stats["threshold"] for name, stats in self.manifest["heads"].items() if "threshold" in stats}

    @functools.cached_property
    def layout(self) -> Layout:
        """The type and shape of each stored value, once it is unpacked."""
        return unpacked_layout(self.manifest["records"])

    def unpacked(self, parsed: dict[str, Tensor]) -> dict[str, Tensor]:
        """A batch of parsed records, with each value as the transform graph gave it."""
        return unpacked(self.job, self.stats, self.manifest["records"], parsed)

    def in_a_batch(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """With the labels of each word or step padded, as the model's inputs are."""
        for head in self.job.heads.values():
            stored = stored | padded_labels(head, stored, self.stats(head)) if head.each else stored
        return stored

    def answers(self, predictions: dict[str, Tensor], inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """What the export returns. Beyond a row's words or steps, that is NaN or the empty text."""
        found: dict[str, Tensor] = {}
        for name, values in predictions.items():
            head = self.job.heads.get(name)
            own = head.answers(values, self.stats(head)) if head else {name: values}
            feature = self.job.feature_along(name) if head or values.shape[1:2].as_list() == [None] else None
            real = feature.element_mask(inputs) if feature else None
            found |= own if real is None else {key: blanked(each, real) for key, each in own.items()}
        return found

    def is_picture(self, head: Head) -> bool:
        """Whether a regression's labels are the levels of an 8-bit image."""
        stats, packed = self.stats(head), self.manifest["records"][head.label_key].get("packed", {})
        return "unscaled" in packed and stats["size"] in (1, 3, 4) and np.max(stats["max"]) > _DIMMEST_PICTURE

    def axes(self, head: Head) -> list[int | None]:
        """Those of its predictions between the batch and the values."""
        if head.each:
            return self.layout[head.status_key]["shape"]
        if head.horizon:
            return [head.horizon]
        return [*[None] * bool(self.job.window and head.is_per_step), *self.stats(head).get("shape", ())[:-1]]

    @property
    def flagged(self) -> list[Feature]:
        return [self.job.features[name] for name in self.manifest["missing_flags"]]

    @functools.cached_property
    def every(self) -> Every:
        return self.job.every(self.manifest.get("window", {}).get("every", ANY))

    @functools.cached_property
    def pasts(self) -> dict[str, Past]:
        """By head. Empty for data that was stored without them."""
        window, job = self.manifest.get("window", {}), self.job
        return {
            name: Past(
                job.heads[name],
                self.stats(job.heads[name]),
                window["seasons"],
                [job.features[twin] for twin in entry.get("features", ())],
                self.flagged,
                entry.get("lags"),
                entry["input"],
            )
            for name, entry in window.get("past", {}).items()
        }

    @functools.cached_property
    def series(self) -> Series | None:
        has_spreads = any(head.spread_key in self.manifest["records"] for head in self.job.heads.values())
        return Series.load(self._file_beside(SERIES_FILE)) if has_spreads else None

    @abc.abstractmethod
    def _file_beside(self, name: str) -> str:
        """The path of a file that goes with the transform."""


class Prepared(Transform):
    """What `prepare` left in a folder."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = storage.absolute(out)
        path = manifest_path(self.out)
        if not storage.exists(path):
            cure = advice(self.out)
            raise DataError(f"{storage.shown(self.out)} holds no prepared data: data/manifest.json is missing. {cure}.")
        self.manifest = read_versioned(path)
        self._verified: set[str] = set()

    def path(self, relative: str) -> str:
        return f"{self.out}/data/{relative}"

    @functools.cached_property
    def job(self) -> Job:
        if not storage.exists(path := self.path(self.manifest["job"])):
            raise DataError(f"{storage.shown(path)} is missing. Run `fullpass prepare` again.")
        return load_job(path)

    def job_with(self, overrides: Iterable[str]) -> Job:
        return overridden(self.job, overrides)

    def with_thresholds(self, thresholds: Mapping[str, float | None]) -> "Prepared":
        """The same data, for a model whose heads decide by these. Its export stores them with their statistics."""
        heads = {
            name: stats | ({} if (own := thresholds.get(name)) is None else {"threshold": own})
            for name, stats in self.manifest["heads"].items()
        }
        (same := copy.copy(self)).manifest = self.manifest | {"heads": heads}
        return same

    @property
    def splits(self) -> list[str]:
        """Those that have examples."""
        return [split for split in SPLITS if self.examples(split)]

    def examples(self, split: str) -> int:
        return self.manifest["splits"].get(split, {}).get("examples", 0)

    def example_bytes(self, split: str) -> float:
        """About what an example would take as lists of numbers. Batches are sized by this, however it is packed."""
        self.require_split(split)
        stored = self.manifest["splits"][split]["bytes"] / self.examples(split)
        return unpacked_bytes(self.manifest["records"], stored)

    @property
    def validates(self) -> bool:
        """Whether there are validation rows with a label to judge a model by."""
        labels = self.manifest["splits"].get("validation", {}).get("labels", {})
        return any(counts["present"] for counts in labels.values())

    @property
    def compression_type(self) -> str:
        """Of the shards, as TensorFlow names it."""
        return "GZIP" if self.manifest["compression"] == "gzip" else ""

    def require_split(self, split: str) -> None:
        if not self.examples(split):
            present = listed(self.splits)
            raise DataError(f"{storage.shown(self.out)} has no examples in a split {quoted(split)}. It has {present}.")

    def shards(self, split: str) -> list[str]:
        self.require_split(split)
        self.verify(names := self.manifest["splits"][split]["files"])
        return [self.path(name) for name in names]

    @property
    def graph(self) -> str:
        folder = self.manifest["transform_graph"]
        self.verify(name for name in self.manifest["checksums"] if name.startswith(f"{folder}/"))
        return self.path(folder)

    @functools.cached_property
    def vocabularies(self) -> dict[str, dict[str, int]]:
        """For each category and text, its values in the order of their ids, with their counts."""
        return self._read(self.manifest["vocabularies"])

    @functools.cached_property
    def distributions(self) -> dict[str, Distribution]:
        """By each column's `job_key`."""
        return {job_key: Distribution.from_json(each) for job_key, each in self._read(self.manifest["profile"]).items()}

    @functools.cached_property
    def row_samples(self) -> dict[str, RowSample]:
        """By split. Empty for data that was stored without them."""
        if name := self.manifest.get("row_samples"):
            self.verify([name])
        return load_samples(self.path(name)) if name else {}

    def check_rows(self) -> Any:
        """A few raw rows, as an Arrow batch of fields."""
        import pyarrow as pa

        self.verify([name := self.manifest["check"]["rows"]])
        return pa.ipc.open_file(storage.read_bytes(self.path(name))).get_batch(0)

    def id_names(self, column: Column) -> Sequence[str]:
        vocabulary = self.vocabularies.get(column.name, ()) if column.section == "features" else ()
        return column.id_names(self.stats(column), list(vocabulary))

    def _file_beside(self, name: str) -> str:
        self.verify([relative := f"{self.manifest['id']}/{name}"])
        return self.path(relative)

    def _read(self, name: str) -> Any:
        self.verify([name])
        return storage.read_json(self.path(name))

    def verify(self, names: Iterable[str] | None = None, in_full: bool = False) -> None:
        if found := self.damage(names, in_full):
            raise DataError(f"{found}. Copy it again, or run `fullpass prepare` with --force.")

    def damage(self, names: Iterable[str] | None = None, in_full: bool = False) -> str | None:
        """Which of these files, or of all, is not as it was written: by size, and by content where that is quick."""
        sums = self.manifest["checksums"]
        names = [name for name in (sums if names is None else names) if in_full or name not in self._verified]
        is_quick = not storage.is_url(self.out) and sum(sums[name]["bytes"] for name in names) <= _COMPARED_BYTES

        def damage(name: str) -> str | None:
            return damage_to(self.path(name), Checksum(**sums[name]), by_content=in_full or is_quick)

        for name, found in zip(names, storage.for_each(damage, names), strict=True):
            if found:
                return f"{storage.shown(self.path(name))} {found}"
        self._verified.update(names)
        return None


def data_behind(out: str) -> Prepared:
    """The data in a folder; or, for a --job-dir, the data that its model was trained on."""
    training = f"{out}/model/training.json"
    is_job_dir = not storage.exists(manifest_path(out)) and storage.exists(training)
    return Prepared(read_versioned(training)["data"] if is_job_dir else out)


def read_versioned(path: str) -> dict[str, Any]:
    """A JSON file of ours, in a format version that this release reads."""
    try:
        content = storage.read_json(path)
        is_newer = (version := content["format_version"]) > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{storage.shown(path)} is damaged, or was not written by fullpass.") from None
    if is_newer:
        cause = f"has format version {version}, and this fullpass reads version {FORMAT_VERSION}"
        raise DataError(f"{storage.shown(path)} {cause}. Upgrade fullpass.")
    return dict(content)
