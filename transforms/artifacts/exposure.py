"""Which rows a model has been trained on, so that no score on them passes for a held-out one."""

import dataclasses

import numpy as np

from fullpass_common.errors import DataError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import percent, plain
from transforms.artifacts.exports import NOTES_FOLDER, Export, export_of
from transforms.artifacts.prepared import Prepared, read_versioned
from transforms.job.sections import SPLITS
from transforms.statistics.row_samples import RowSample, load_samples, save_samples

Seen = float | None
"""The share of some rows that a model was trained on. None where that is not known."""

_FILE = "trained_rows.npz"
_ENOUGH_TO_TELL = 200
_FEW = 0.01  # published test sets have a few copies of training rows


@dataclasses.dataclass(frozen=True)
class Exposure:
    trained: RowSample | None = None
    """Of every training that the model has had. None where one of them left no record."""
    data_id: str | None = None
    """Of the data of its last training."""
    seen: dict[str, Seen] = dataclasses.field(default_factory=dict)
    """For those of that data's held-out splits that are not wholly so."""

    @classmethod
    def of(cls, export: Export) -> "Exposure":
        path = f"{export.folder}/{NOTES_FOLDER}/{_FILE}"
        trained = load_samples(path)["train"] if storage.exists(path) else None
        return cls(trained, export.manifest["data_id"], export.manifest.get("seen", {}))

    @classmethod
    def after_training(cls, prepared: Prepared, start_from: str | None = None) -> "Exposure":
        """Of a model that is trained on this data: a new one, or the one in a run's folder."""
        samples, data_id = prepared.row_samples, prepared.manifest["id"]
        trained = samples.get("train")
        held_out = [split for split in SPLITS[1:] if prepared.examples(split)]
        if start_from:
            earlier = cls._of_model(start_from)
            if earlier.data_id == data_id:
                return earlier
            if not (trained and earlier.trained):
                log.warning(plain(f"--start-from {storage.shown(start_from)}: {caveat('this data', None)}"))
                return cls(None, data_id, dict.fromkeys(held_out))
            for split in held_out:
                _refuse_if_seen(samples[split].without(trained).share_in(earlier.trained), split, start_from)
            trained = RowSample.merge([trained, earlier.trained.without(trained)])
        shares = {split: samples[split].share_in(trained) for split in held_out} if trained else {}
        return cls(trained, data_id, {split: share for split, share in shares.items() if share})

    @classmethod
    def _of_model(cls, out: str) -> "Exposure":
        training = read_versioned(f"{out}/model/training.json")
        try:
            return cls.of(Export(export_of(out, training)))
        except DataError:
            return cls(data_id=training["data_id"])

    def store(self, folder: str) -> dict[str, dict[str, Seen]]:
        """In an export's notes. Returns its part of `export.json`."""
        if self.trained:
            save_samples(f"{folder}/{_FILE}", {"train": self.trained})
        return {"seen": self.seen}

    def seen_of(self, rows: RowSample | None) -> Seen:
        return rows.share_in(self.trained) if rows and self.trained else None

    def surely_unseen(self, hashes: np.ndarray, is_likely_seen: bool) -> np.ndarray:
        """Which of these rows may judge the model. Where it was trained on some, those that its sample cannot vouch
        for are left out too. Unless that is likely, as many rows as chance explains may equal its own."""
        assert self.trained
        is_checked, is_seen = hashes <= np.uint64(self.trained.limit), np.isin(hashes, self.trained.hashes)
        if is_likely_seen:
            is_apart = not is_seen.any() and len(np.unique(hashes[is_checked])) >= _ENOUGH_TO_TELL
        else:
            is_apart = not self.seen_of(RowSample.of(hashes, self.trained.limit).each_once())
        return (is_checked & ~is_seen) | is_apart

    def seen_in(self, prepared: Prepared, splits: list[str]) -> Seen:
        if prepared.manifest["id"] == self.data_id and len(splits) == 1:
            return 1.0 if splits == ["train"] else self.seen.get(splits[0], 0.0)
        samples = prepared.row_samples
        return self.seen_of(RowSample.merge([samples[split] for split in splits]) if samples else None)

    def may_know(self, prepared: Prepared) -> bool:
        """Whether any of this data may be among the model's training rows."""
        if prepared.manifest["id"] == self.data_id:
            return True
        samples = list(prepared.row_samples.values())
        return bool(self.trained and samples and not RowSample.merge(samples).is_apart_from(self.trained))


def caveat(rows: str, seen: Seen) -> str:
    """For scores that are not held out. `rows` says what was scored."""
    if seen is None:
        return f"it is not known whether the model was trained on {rows}, so scores on it may not be held out"
    return f"{percent(seen)} of the rows in {rows} are training rows too, so scores on it are not held out"


def _refuse_if_seen(share: float, split: str, start_from: str) -> None:
    if share > _FEW:
        cause = f"its model was trained on {percent(share)} of the rows that are now in the {split} split"
        cure = "Prepare the data with the `split` that the model had, or from rows that are new to it"
        raise DataError(f"--start-from {storage.shown(start_from)}: {cause}, so they cannot judge it. {cure}.")
