"""`train`: build, fit, score, export and save."""

import os

import keras

from trainer.devices import find_devices
from trainer.evaluation import Metrics, evaluate
from trainer.exporting import publish_export
from trainer.fitting import Records, fit
from trainer.inputs import Arrangement
from trainer.job_choice import training_job
from trainer.model import build_model
from trainer.predictor import Predictor
from trainer.saving import save_model
from transforms import storage
from transforms.exports import export_numbers
from transforms.job import Job
from transforms.locks import sole_writer
from transforms.prepared import Prepared


def train(
    out: str | os.PathLike[str], job: Job | None = None, *, job_dir: str | os.PathLike[str] | None = None
) -> Metrics:
    """Train on the data prepared in `out`, write `model/` and the next `export/`, and return the metrics.

    `job` may differ from the prepared one in `model`, `train` and the heads' losses, weights and metrics. With
    `job_dir`, the results go there and `out` is only read. In a `TF_CONFIG` cluster the chief alone writes, and the
    other workers return no metrics.
    """
    prepared = Prepared(out)
    job = training_job(prepared, job)
    target = storage.absolute(job_dir) if job_dir else prepared.out
    devices = find_devices()
    keras.utils.set_random_seed(job.train.seed)
    model = build_model(prepared, job)
    if not devices.role.is_chief:
        fit(model, prepared, job, devices, None)
        devices.wait_for_all()
        return {}
    with sole_writer(folder := f"{target}/model") as confirm:
        storage.remove_partial(folder)
        # Each training logs under its export's number, so that TensorBoard shows them side by side.
        logs = f"{folder}/logs/{max(export_numbers(target), default=0) + 1}"
        fitted = fit(model, prepared, job, devices, Records(f"{folder}/checkpoints", logs))
        metrics = evaluate(model, prepared, job)
        confirm()
        publish_export(Predictor(model, prepared, Arrangement()), target)
        save_model(model, prepared, job, fitted, metrics, folder)
    devices.wait_for_all()
    return metrics
