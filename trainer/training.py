"""`train`: build, fit, score, export and save."""

import os

import keras
import tensorflow as tf

from trainer.checkpoints import Checkpoints
from trainer.devices import find_devices
from trainer.evaluation import Metrics, evaluate
from trainer.exporting import publish_export
from trainer.fitting import fit
from trainer.inputs import Arrangement
from trainer.job_choice import training_job
from trainer.model import build_model
from trainer.predictor import Predictor
from trainer.saving import clear_model_folder, saving_model
from transforms import storage
from transforms.exports import export_numbers
from transforms.interruptions import exhaustion_explained
from transforms.job import Job
from transforms.locks import no_writer, sole_writer
from transforms.prepared import Prepared


def train(
    out: str | os.PathLike[str], job: Job | None = None, *, job_dir: str | os.PathLike[str] | None = None
) -> Metrics:
    """Train on the data prepared in `out`, write `model/` and the next `export/`, and return the metrics.

    `job` may differ from the prepared one in `model`, `train` and the heads' losses, weights and metrics. With
    `job_dir`, the results go there and `out` is only read. In a `TF_CONFIG` cluster the chief alone writes, and the
    other workers return no metrics. A training that was cut short goes on from its last checkpoint.
    """
    out = storage.absolute(out)
    target = storage.absolute(job_dir) if job_dir else out
    with no_writer(f"{out}/data"), exhaustion_explained(target):
        prepared = Prepared(out)
        job = training_job(prepared, job)
        prepared.verify()
        try:
            return _train(prepared, job, target)
        except tf.errors.OpError:
            # TensorFlow does not say which file it found damaged.
            prepared.verify(in_full=True)
            raise


def _train(prepared: Prepared, job: Job, target: str) -> Metrics:
    devices, folder = find_devices(), f"{target}/model"
    keras.utils.set_random_seed(job.train.seed)
    model = build_model(prepared, job)
    checkpoints = Checkpoints(f"{folder}/checkpoints", prepared, job)
    if not devices.role.is_chief:
        fit(model, prepared, job, devices, checkpoints, None)
        devices.wait_for_all()
        return {}
    with sole_writer(folder) as confirm:
        clear_model_folder(folder)
        # Each training logs under its export's number, so that TensorBoard shows them side by side.
        logs = f"{folder}/logs/{max(export_numbers(target), default=0) + 1}"
        fitted = fit(model, prepared, job, devices, checkpoints, logs)
        metrics = evaluate(model, prepared, job)
        confirm()
        with saving_model(model, prepared, job, fitted, metrics, folder):
            publish_export(Predictor(model, prepared, Arrangement()), target)
        checkpoints.forget()
    devices.wait_for_all()
    return metrics
