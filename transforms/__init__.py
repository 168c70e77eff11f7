"""What a job means: the job file, the kinds of features and heads, and the prepared folder."""

from typing import TYPE_CHECKING

from fullpass_common.errors import DataError, FullpassError, JobError
from fullpass_common.lazy_names import lazy_names

if TYPE_CHECKING:
    from transforms.job.definition import Job
    from transforms.job.job_file import load_job

__all__ = ["DataError", "FullpassError", "Job", "JobError", "load_job"]

__getattr__, __dir__ = lazy_names(__name__, Job="job.definition", load_job="job.job_file")
