"""The data, the export and the training that belong to one folder."""

import functools
from typing import Any

from fullpass_common.errors import DataError, JobError
from fullpass_common.files import storage
from trainer.exporting.exported import ExportedModel
from transforms.artifacts.exports import Export, export_numbers, export_of, last_training
from transforms.artifacts.prepared import Prepared, data_behind, manifest_path
from transforms.artifacts.wrong_folders import is_export, run_around
from transforms.heads.base import Head
from transforms.job.job_file import load_job


class Results:
    """Of a run's folder, of a --job-dir, or of an export alone."""

    def __init__(self, out: str) -> None:
        self.out = storage.absolute(out)

    def of_newest_model(self) -> "Results":
        """Published or not."""
        if not self.held_back or export_numbers(self.out)[-1:] > [last_training(self.out)["gate"]["against"]]:
            return self
        (own := Results(self.out)).export = Export(self.held_back)
        return own

    @functools.cached_property
    def held_back(self) -> str | None:
        """The export of the last training, if that is not published."""
        training = last_training(self.out)
        return export_of(self.out, training) if training.get("held_back") else None

    def described(self) -> dict[str, Any]:
        """Which model this is, for a command's result."""
        held_back = self.held_back and storage.shown(self.held_back)
        return {
            "export": storage.shown(self.export.folder),
            "thresholds": self.export.thresholds,
            "held_back": held_back,
        }

    @functools.cached_property
    def prepared(self) -> Prepared:
        return data_behind(self.out)

    @functools.cached_property
    def data_of_export(self) -> Prepared:
        """An export that is given alone goes with the data of the run that it lies in."""
        if not is_export(self.out):
            return self.prepared
        if run := run_around(self.out):
            return data_behind(run)
        name = storage.shown(self.out)
        raise JobError(f"{name} is an export, which has no data. Give labelled rows: `fullpass evaluate {name} INPUT`.")

    def data_for_export(self, other: Prepared | None = None) -> Prepared:
        """Its own or this other, which must have the export's transform."""
        prepared, export = other or self.data_of_export, self.export
        if export.transform_id != prepared.transform_id:
            out = storage.shown(prepared.out)
            cause = f"{storage.shown(export.folder)} was trained with another transform than {out} was prepared with"
            cure = f"Run `fullpass train {out}`"
            if self.held_back and Export(self.held_back).transform_id == prepared.transform_id:
                cure = f"The model of this data is held back. Give {storage.shown(self.held_back)} as DIR"
            raise DataError(f"{cause}. {cure}, or give a labelled file as INPUT.")
        return prepared

    @functools.cached_property
    def export(self) -> Export:
        """The newest. Data that has none of its own goes with that of the run whose transform it has."""
        is_data_alone = not export_numbers(self.out) and storage.exists(manifest_path(self.out))
        earlier_run = is_data_alone and self.prepared.manifest["transform_from"]
        return Export(earlier_run if earlier_run and export_numbers(earlier_run) else self.out)

    @functools.cached_property
    def model(self) -> ExportedModel:
        return ExportedModel(self.export)

    @property
    def has_own_model(self) -> bool:
        """Whether the folder's newest export was trained on the data as it is now."""
        return (
            bool(export_numbers(self.out) or self.held_back)
            and self.export.manifest["data_id"] == self.prepared.manifest["id"]
        )

    @functools.cached_property
    def training(self) -> dict[str, Any] | None:
        """What `train` has recorded, unless the export is of a model that the user has fitted."""
        training = last_training(self.out)
        return training if training and self.export.folder == export_of(self.out, training) else None

    @functools.cached_property
    def heads(self) -> dict[str, Head]:
        """With the metrics that they were trained with."""
        return load_job(f"{self.out}/model/job.yaml").heads if self.training else self.export.job.heads
