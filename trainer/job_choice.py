"""Which job a training follows: the one that the data was prepared by, or another that fits the same data."""

from typing import Any

from transforms.column import Column
from transforms.errors import JobError
from transforms.files import storage
from transforms.job import Job
from transforms.prepared import Prepared


def training_job(prepared: Prepared, job: Job | None) -> Job:
    """A job may change how the model is built and trained, and may leave heads out. It may not change the data."""
    stored, job = prepared.job, job or prepared.job
    require_heads(job)
    changed = [
        f"features.{name}"
        for name in job.features | stored.features
        if _stored_as(job.features.get(name)) != _stored_as(stored.features.get(name))
    ]
    changed += [
        f"heads.{name}" for name in job.heads if _stored_as(job.heads[name]) != _stored_as(stored.heads.get(name))
    ]
    changed += [key for key in ("split", "window") if _settings(getattr(job, key)) != _settings(getattr(stored, key))]
    if changed:
        cause = f"{', '.join(changed[:5])}: not as when {storage.shown(prepared.out)} was prepared"
        raise JobError(f"{cause}. Run `fullpass prepare` again, or change only model, train and the heads' losses.")
    return job


def require_heads(job: Job) -> None:
    if not job.heads:
        raise JobError(
            "heads: the job has none, so there is nothing to train. Add what to predict, such as `price: regression`."
        )


def _settings(section: Any) -> Any:
    return section and section.model_dump()


def _stored_as(column: Column | None) -> dict[str, Any] | None:
    """Without `decode`, whose file may have been edited for the sake of the model that it also holds."""
    return column.stored_options() | {"decode": None} if column else None
