"""Which job a training follows: the one that the data was prepared by, or another that fits the same data."""

from collections.abc import Iterable

from fullpass_common.errors import JobError
from fullpass_common.files import storage
from fullpass_common.terminal.progress import log
from fullpass_common.terminal.text import plain
from transforms.artifacts.prepared import Prepared
from transforms.heads.base import Head
from transforms.job.changes import changes_to_data
from transforms.job.definition import Job


def training_job(prepared: Prepared, job: Job | None) -> Job:
    """A job may change how the model is built and trained, and may leave heads out. It may not change the data."""
    stored, job = prepared.job, job or prepared.job
    require_heads(job)
    left_out = {head.job_key for name, head in stored.heads.items() if name not in job.heads}
    if changed := [key for key in changes_to_data(job, stored) if key not in left_out]:
        cause = f"{', '.join(changed[:5])}: not as when {storage.shown(prepared.out)} was prepared"
        raise JobError(
            f"{cause}. Run `fullpass prepare` again, or change only model, train and the heads' losses and thresholds."
        )
    require_validation_rows(prepared, job.heads.values())
    return job


def require_validation_rows(prepared: Prepared, heads: Iterable[Head]) -> None:
    labels = prepared.manifest["splits"].get("validation", {}).get("labels", {})
    for head in (head for head in heads if head.has_goal and not labels.get(head.name, {}).get("present")):
        cause = f"it is chosen on the validation split, and {storage.shown(prepared.out)} has no such labels"
        raise JobError(f"{head.job_key}.threshold: {cause}. Give a number, or a share to `split.validation`.")


def note_other_files(prepared: Prepared, job: Job) -> None:
    """Not an error, since a job and its files may have been moved."""
    if job.source.all_paths() != prepared.job.source.all_paths():
        cause = f"source.path is not as when {storage.shown(prepared.out)} was prepared"
        log.warning(plain(f"{cause}. Training reads the prepared data; `fullpass run` reads the source anew"))


def require_heads(job: Job) -> None:
    if not job.heads:
        raise JobError(
            "heads: the job has none, so there is nothing to train. Add what to predict, such as `price: regression`."
        )
