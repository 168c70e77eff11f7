"""Which job a training follows: the one that the data was prepared by, or another that fits the same data."""

from typing import Any

from transforms import storage
from transforms.errors import JobError
from transforms.heads import Head, Regression
from transforms.job import Job
from transforms.prepared import Prepared

_SET_IN_TRAINING = {"weight", "loss", "metrics", "class_weight", "reconstruct"}


def training_job(prepared: Prepared, job: Job | None) -> Job:
    """A job may change how the model is built and trained, and may leave heads out. It may not change the data."""
    stored, job = prepared.job, job or prepared.job
    require_heads(job)
    changed = [f"features.{name}" for name in _differing(_dumped(job.features), _dumped(stored.features))]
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


def _dumped(columns: dict[str, Any]) -> dict[str, Any]:
    return {name: column.model_dump(exclude={"augment", "decode"}) for name, column in columns.items()}


def _settings(section: Any) -> Any:
    return section and section.model_dump()


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


def _stored_as(head: Head | None) -> dict[str, Any] | None:
    """The options that shape a head's stored labels."""
    if head is None:
        return None
    return head.model_dump(exclude=_SET_IN_TRAINING) | ({"scale": head.scaling} if isinstance(head, Regression) else {})
