"""`train`: build, fit, score, export and save."""

import functools
import os

import keras
import tensorflow as tf

from fullpass_common.errors import DataError, JobError, listed
from fullpass_common.files import storage
from fullpass_common.files.locks import no_writer, sole_writer
from fullpass_common.terminal.interruptions import exhaustion_explained
from fullpass_common.terminal.progress import log, tell
from fullpass_common.terminal.text import plain
from trainer.backend import require_tensorflow_backend
from trainer.exporting.fresh_process import fresh_process
from trainer.exporting.other_outputs import embedding_of
from trainer.exporting.predictor import Predictor
from trainer.exporting.publishing import write_export
from trainer.exporting.thresholds import with_chosen_thresholds
from trainer.exporting.versions import add_version
from trainer.feeding.inputs import Arrangement
from trainer.fit.bands import calibrate_bands
from trainer.fit.calibration import calibrate, uncalibrate
from trainer.fit.checkpoints import Checkpoints
from trainer.fit.devices import find_devices
from trainer.fit.fitting import Fitting
from trainer.folders import check_training_folders
from trainer.gate import Outcome, judge
from trainer.held_back import held_back_note, worse_than
from trainer.job_choice import note_other_files, training_job
from trainer.models.building import build_model
from trainer.saving import clear_model_folder, open_model, saving_model
from trainer.scoring.evaluation import Metrics, evaluate, traced, warn_of_losses
from trainer.scoring.pairs import Contender
from transforms.artifacts.exports import HELD_BACK, PUBLISHED, export_numbers, export_of, last_training
from transforms.artifacts.exposure import Exposure
from transforms.artifacts.prepared import Prepared, data_behind
from transforms.features.image import ImageFeature
from transforms.heads.thresholds import OutOfReachError
from transforms.job.definition import Job


def train(
    out: str | os.PathLike[str],
    job: Job | None = None,
    *,
    job_dir: str | os.PathLike[str] | None = None,
    start_from: str | os.PathLike[str] | None = None,
    publish: bool = False,
) -> Metrics:
    """Train on the data prepared in `out`, write `model/` and the next `export/`, and return the metrics.

    `job` may differ from the prepared one in `model`, `train` and the heads' losses, weights, metrics and thresholds.
    With `job_dir`, the results go there and `out` is only read. In a `TF_CONFIG` cluster the chief alone writes, and
    the other workers return no metrics. A training that was cut short goes on from its last checkpoint.
    `start_from` is a folder whose model is trained further, on data that has the same transform. A model that is
    clearly worse than the newest export is held back, unless `publish` is true.
    """
    require_tensorflow_backend("trainer.train")
    out = storage.absolute(out)
    target = storage.absolute(job_dir) if job_dir else out
    with no_writer(f"{out}/data"), exhaustion_explained(target):
        prepared = Prepared(out)
        job = training_job(prepared, job)
        note_other_files(prepared, job)
        check_training_folders(target)
        prepared.verify()
        try:
            return _train(prepared, job, target, storage.absolute(start_from) if start_from else None, publish)
        except tf.errors.OpError:
            # TensorFlow does not say which file it found damaged.
            prepared.verify(in_full=True)
            raise


def _train(prepared: Prepared, job: Job, target: str, start_from: str | None, publish: bool) -> Metrics:
    devices, folder = find_devices(), f"{target}/model"
    keras.utils.set_random_seed(job.train.seed)
    if start_from:
        model, job = _earlier_model(start_from, prepared, job)
        if last_training(start_from).get("held_back"):
            log.warning(plain(f"--start-from {storage.shown(start_from)}: its model is the one that was held back"))
    else:
        model = build_model(prepared, job)
    exposure = Exposure.after_training(prepared, start_from)

    def build() -> keras.Model:
        return _earlier_model(start_from, prepared, job)[0] if start_from else build_model(prepared, job)

    checkpoints = Checkpoints(f"{folder}/checkpoints", prepared, job, start_from)
    if not devices.role.is_chief:
        Fitting(model, build, prepared, job, devices).run(checkpoints, None, is_new=not start_from)
        devices.wait_for_all()
        return {}
    with sole_writer(folder) as confirm, fresh_process() as process:
        clear_model_folder(folder)
        # Each training logs under its export's number, so that TensorBoard shows them side by side.
        logs = f"{folder}/logs/{max(export_numbers(target), default=0) + 1}"
        fitted = Fitting(model, build, prepared, job, devices).run(checkpoints, logs, is_new=not start_from)
        calibrate(model, prepared, job)
        calibrate_bands(model, prepared, job)
        checkpoints.save_best(model)
        predict = traced(model, prepared, job)

        def judged(data: Prepared) -> Outcome | None:
            new = Contender("the new model", data, predict, list(job.heads), exposure)
            return None if publish else judge(new, data, job.source, target)

        try:
            prepared = with_chosen_thresholds(predict, prepared, job.heads)
        except DataError as error:
            outcome = judged(prepared) if isinstance(error, OutOfReachError) else None
            raise _without_threshold(error, outcome, target) from None
        metrics, outcome = evaluate(predict, prepared, job), judged(prepared)
        confirm()
        with saving_model(model, prepared, job, fitted, metrics, folder) as record:
            predictor = Predictor(model, prepared, Arrangement(), embedding_of(model, prepared.job))
            write = functools.partial(write_export, predictor, process, exposure, not job.model.build)
            key, among = ("held_back", HELD_BACK) if outcome and outcome["holds_back"] else ("export", PUBLISHED)
            record |= {"export": None, key: add_version(target, among, write), "gate": outcome}
        checkpoints.forget()
    if record.get("held_back"):
        log.warning(plain(held_back_note(target, record)))
    else:
        tell(plain(f"Trained on {fitted.device}, and exported to {storage.shown(export_of(target, record))}"))
    if prepared.pasts:
        warn_of_losses(job.heads, metrics[split := list(metrics)[-1]], f"the {split} split")
    devices.wait_for_all()
    return metrics


def _without_threshold(error: DataError, outcome: Outcome | None, target: str) -> DataError:
    """A lower goal is no cure for a training that has gone wrong."""
    if outcome and outcome["holds_back"]:
        cure = "Look for the cause in what has changed since, in the settings or the data"
        return DataError(f"{error.args[0]}. The new model is {worse_than(target, outcome)}. {cure}.")
    return DataError(f"{error} Training then goes on from its last checkpoint.")


def _earlier_model(folder: str, prepared: Prepared, job: Job) -> tuple[keras.Model, Job]:
    """With the job that trains it further, whose `model` and encoders can only be those that built it."""
    name = storage.shown(folder)
    if (data := data_behind(folder)).transform_id != prepared.transform_id:
        cause = f"--start-from {name}: its model suits another transform than {storage.shown(prepared.out)} has"
        raise JobError(f"{cause}. Prepare the data with --transform-from {storage.shown(data.out)}.")
    model, _, earlier = open_model(folder, prepared)
    if job.heads.keys() != earlier.heads.keys():
        raise JobError(f"--start-from {name}: its model has the heads {listed(earlier.heads)}. Train just those.")
    uncalibrate(model)
    encoders = {
        name: {"encoder": each.encoder} for name, each in earlier.features.items() if isinstance(each, ImageFeature)
    }
    features = {name: feature.model_copy(update=encoders.get(name)) for name, feature in job.features.items()}
    return model, job.model_copy(update={"model": earlier.model, "features": features})
