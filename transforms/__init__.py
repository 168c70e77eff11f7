"""What a job means: the job file, the kinds of features and heads, and the prepared folder."""

from fullpass_common.errors import DataError, FullpassError, JobError
from transforms.job.definition import Job
from transforms.job.job_file import load_job

__all__ = ["DataError", "FullpassError", "Job", "JobError", "load_job"]
